"""Which nodes are held, and what is written on them."""

import random
from collections import Counter

import orjson
import pytest

from extender.kube.node import parse_node
from extender.scheduling.autoscaling.holds import Holds
from extender.scheduling.autoscaling.marker import MARKER, hold_patch, release_patch
from extender.support.pacing import at_once
from tests.autoscaling.model import KEEP
from tests.autoscaling.test_stand_ins import POOL, Scaling, many
from tests.builders import node, pod

ML = {"pool": "ml"}
TWO = {"name": "two", "type": "PodLimit", "max": 2}
SICK = {"type": "NodeConditions", "refuse": ["Sick"]}


def follow(world):
    """Gives a function that returns the nodes that are held by now."""
    holds = Holds(world.extender, ())
    world.cluster.pod_observers.append(holds.pod_changed)

    def held():
        for _ in range(2):
            at_once(holds.decide(1000))
        return set(filter(holds.reason, world.cluster.nodes.rows))

    return held


CASES = {
    "the only node of a pool": ([POOL], [pod("web", node="x")], {"x"}),
    "one of two that rely on each other": ([POOL], [*many(2, node="x"), pod("other", node="y")], {"x"}),
    "both, if neither has room": ([POOL], [pod("web", cpu=3, node="x"), pod("other", cpu=3, node="y")], {"x", "y"}),
    "nodes at a limit": ([TWO], [*many(2, node="x"), pod("other", node="y")], {"x", "y"}),
    "by a field that only the rule reads": (
        [POOL | {"match": {"annotations": {"team": "ml"}}}],
        [pod("web", cpu=1, node="x", annotations={"team": "ml"}), pod("other", cpu=4, node="y")],
        {"x"},
    ),
    "where the autoscaler counts on a refused node": (
        [SICK],
        [pod("web", node="x"), node("a", conditions={"Sick": "True"})],
        {"x"},
    ),
    "not while the rule refuses no node": ([SICK], [pod("web", node="x")], set()),
    "not for a DaemonSet": ([POOL], [pod("agent", node="x", owner="DaemonSet/agent")], set()),
    "not if the pod itself says so": ([POOL], [pod("web", node="x", nodeSelector=ML)], set()),
    "not in Audit": ([POOL | {"mode": "Audit"}], [pod("web", node="x")], set()),
    "not with scaleUp off": ([POOL | {"scaleUp": False}], [pod("web", node="x")], set()),
    "not for starting pods": ([TWO | {"count": "Starting", "scaleUp": True}], [pod("web", node="x")], set()),
}


@pytest.mark.parametrize(("filters", "objects", "expected"), CASES.values(), ids=CASES)
def test_it_holds(filters, objects, expected):
    assert follow(Scaling(filters, node("a"), node("x", labels=ML), node("y", labels=ML), *objects))() == expected


def test_whatever_comes_and_goes_the_held_nodes_have_room_for_all_pods():
    chance, names = random.Random(1), [f"n{number}" for number in range(12)]
    world, running = Scaling([TWO | {"max": 4}], *map(node, names)), []
    held, released = follow(world), 0
    for step in range(150):
        load = Counter(each["spec"]["nodeName"] for each in running)
        if running and chance.random() < len(running) / 40:
            world.remove(running.pop(chance.randrange(len(running))))
        else:
            running.append(pod(f"p{step}", node=chance.choice([name for name in names if load[name] < 4])))
            world.put(running[-1])
        used = {each["spec"]["nodeName"] for each in running}
        now = held()
        assert now <= used
        assert 4 * len(now) >= len(running)
        released += len(used - now)
    assert released > 300


def test_a_node_that_keeps_changing_does_not_keep_a_quiet_one_from_being_held():
    world = Scaling([POOL], node("a"), node("x", labels=ML), pod("web", node="x"))
    holds = Holds(world.extender, ())
    for _ in range(2):
        holds.node_changed("a")
        at_once(holds.decide(1e-9))  # No time for more than the least that a round does.
    assert holds.reason("x")


def test_only_what_carries_the_marker_is_changed():
    def annotated(annotations):
        machine = node("a", annotations=annotations)
        machine["metadata"]["resourceVersion"] = "7"
        return parse_node(orjson.dumps(machine))

    theirs = annotated({KEEP["Karpenter"]: "true"})
    assert (hold_patch(theirs, "us", "Karpenter", "why", 0), release_patch(theirs, "us")) == (None, None)

    ours = annotated(hold_patch(annotated({}), "us", "Karpenter", "why", 0)["metadata"]["annotations"])
    assert (hold_patch(ours, "us", "Karpenter", "why", 99), release_patch(ours, "another install")) == (None, None)
    assert release_patch(ours, "us")["metadata"]["annotations"] == {KEEP["Karpenter"]: None, MARKER: None}
    switched = hold_patch(ours, "us", "ClusterAutoscaler", "why", 99)["metadata"]["annotations"]
    assert [switched[key] for key in KEEP.values()] == ["true", None]
