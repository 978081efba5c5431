"""The scores Resources, Taints and NodeLabel, through the engine."""

import pytest

from tests.builders import node, pod
from tests.engines import World

GPU = "example.com/gpu"
WITH_GPU = {"resources": {"cpu": 1, GPU: 3}}


def scores(rule, made, *objects):
    """Without NodeResourcesFit, so that overfull nodes are scored too."""
    fields = {"builtIn": {"disabled": ["NodeResourcesFit"]}, "scores": [rule]}
    return World(fields, *objects).scores(made, rule["type"])


@pytest.mark.parametrize(
    ("rule", "allocatable", "pending", "used"),
    [
        pytest.param({}, {}, {"cpu": 1, "memory": "100Mi"}, (50 + 20) / 2, id="the pod itself counts"),
        pytest.param({}, {}, {}, (27.5 + 30) / 2, id="no request counts as 100m and 200Mi"),
        pytest.param({}, {}, {"cpu": 0, "memory": 0}, (25 + 10) / 2, id="an explicit zero counts as zero"),
        pytest.param({}, {}, {"cpu": 9, "memory": 0}, (100 + 10) / 2, id="overfull counts as full"),
        pytest.param({}, {"memory": "0"}, {"cpu": 1}, 50, id="a resource that the node lacks is left out"),
        pytest.param(WITH_GPU, {GPU: "4"}, {"cpu": 1, "requests": {GPU: 1}}, (50 + 3 * 25) / 4, id="weights"),
        pytest.param(WITH_GPU, {GPU: "4"}, {"cpu": 1}, 50, id="an extended resource not asked for is left out"),
    ],
)
def test_resources(rule, allocatable, pending, used):
    objects = node("n", cpu=4, memory="1000Mi", allocatable=allocatable), pod("q", node="n", cpu=1, memory="100Mi")
    for strategy, expected in ({"strategy": "MostAllocated"}, used), ({}, 100 - used):
        found = scores({"type": "Resources", **rule, **strategy}, pod("p", **pending), *objects)
        assert found == {"n": pytest.approx(expected)}


def test_a_node_with_none_of_the_resources_scores_zero():
    assert scores({"type": "Resources"}, pod("p"), node("n", cpu=0, memory=0)) == {"n": 0}


def test_one_tiny_pod_on_a_huge_node_decides_where_packing_goes():
    nodes = (node(name, cpu=448, memory="24Ti") for name in ("empty", "used"))
    fields = {"scores": [{"type": "Resources", "strategy": "MostAllocated"}]}
    world = World(fields, *nodes, pod("q", node="used", cpu="1m", memory=0))
    assert world.priorities(pod("p")) == {"empty": 0, "used": 10}


@pytest.mark.parametrize(
    ("tolerations", "expected"),
    [
        pytest.param(["hard"], [100, 67, 0], id="in proportion to the worst node, rounded as the scheduler does"),
        pytest.param(["hard", "b:PreferNoSchedule"], [100, 50, 0], id="a tolerated taint does not count"),
        pytest.param(["hard", "b:NoSchedule"], [100, 67, 0], id="a toleration of another effect is no help"),
        pytest.param([""], [100, 100, 100], id="all tolerated"),
    ],
)
def test_taints(tolerations, expected):
    soft = [f"{key}:PreferNoSchedule" for key in "abc"]
    nodes = node("none", taints=["hard:NoSchedule"]), node("one", taints=soft[:1]), node("three", taints=soft)
    found = scores({"type": "Taints"}, pod("p", tolerations=tolerations), *nodes)
    assert [found[name] for name in ("none", "one", "three")] == expected


@pytest.mark.parametrize(("default", "other"), [({}, 0), ({"default": 40}, 40)])
def test_node_label(default, other):
    rule = {"type": "NodeLabel", "label": "tier", "values": {"gold": 100, "tin": 0, "": 12.5}, **default}
    nodes = [node(f"is-{value}", labels={"tier": value}) for value in ("gold", "tin", "", "lead")]
    expected = {"is-gold": 100, "is-tin": 0, "is-": 12.5, "is-lead": other, "unlabelled": other}
    assert scores(rule, pod("p"), *nodes, node("unlabelled")) == expected
