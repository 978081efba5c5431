import pytest

from tests.builders import node, pod
from tests.engines import World

RULE = {"type": "Locality", "podSelector": "app=cache"}
KEYS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone", "topology.istio.io/subzone")


def at(name, *place):
    return node(name, labels=dict(zip(KEYS, place, strict=False)))


def cache(on, **fields):
    return pod(f"cache-{on}", **{"node": on, "labels": {"app": "cache"}, **fields})


def scores(*objects, **rule):
    return World({"scores": [{**RULE, **rule}]}, *objects).scores(pod("p"), "Locality")


def test_nearer_is_better():
    nodes = {
        "same": ("eu", "a", "rack-1"),
        "subzone": ("eu", "a", "rack-1"),
        "zone": ("eu", "a", "rack-2"),
        "region": ("eu", "b", "rack-1"),
        "namesake": ("us", "a", "rack-1"),
        "unlabelled": (),
    }
    found = scores(*(at(name, *place) for name, place in nodes.items()), cache("same"))
    assert found == {"same": 100, "subzone": 75, "zone": 50, "region": 25, "namesake": 0, "unlabelled": 0}


def test_the_nearest_pod_decides():
    nodes = at("a1", "eu", "a"), at("a2", "eu", "a"), at("b1", "eu", "b")
    assert scores(*nodes, cache("a1"), cache("b1")) == {"a1": 100, "a2": 50, "b1": 100}


def test_nodes_without_labels_are_not_near_each_other():
    assert scores(at("x"), at("y"), cache("x")) == {"x": 100, "y": 0}


def test_the_deprecated_zone_label_is_read():
    old = node("old", labels={"failure-domain.beta.kubernetes.io/zone": "a"})
    assert scores(old, node("new", labels={KEYS[1]: "a"}), cache("new")) == {"old": 50, "new": 100}


def test_a_pod_on_a_node_that_is_not_offered_still_attracts():
    world = World({"scores": [RULE]}, at("a1", "eu", "a"), at("a2", "eu", "a"), at("b1", "eu", "b"), cache("a1"))
    assert world.priorities(pod("p"), ["a2", "b1"]) == {"a2": 10, "b1": 0}


TARGETS = {
    "not one that is not Ready": ({}, {"ready": False}, 0),
    "not one that is being deleted": ({}, {"terminating": True}, 0),
    "by default, not one in another namespace": ({}, {"namespace": "infra"}, 0),
    "with a namespace, those in it": ({"namespace": "infra"}, {"namespace": "infra"}, 100),
    "and no longer the pod's own": ({"namespace": "infra"}, {}, 0),
}


@pytest.mark.parametrize(("rule", "fields", "score"), TARGETS.values(), ids=TARGETS)
def test_which_pods_attract(rule, fields, score):
    assert scores(at("n"), cache("n", **fields), **rule) == {"n": score}
