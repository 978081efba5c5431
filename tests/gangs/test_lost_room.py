"""A gang evicts nobody more once a node of its plan no longer takes its member."""

import pytest

from tests.builders import pod
from tests.gangs.jobs import GPU, PREEMPTING, filler, job, name_of, rack
from tests.gangs.stage import Stage

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def planned(size):
    """Every node has a victim but the last. Returns the stage, and the member on each node."""
    pods = job("g", size, priority=1)
    stage = Stage(PREEMPTING, *rack("a", size), *(filler(f"a{i}") for i in range(size - 1)), *pods)
    held = stage.plan()
    return stage, {held[name_of(each)]: each for each in pods}


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda stage, size: stage.put(filler(f"a{size - 1}", priority=9)), id="filled by another"),
        pytest.param(lambda stage, size: stage.put(rack("a", size, unschedulable=True)[-1]), id="cordoned"),
        pytest.param(lambda stage, size: stage.put(rack("a", size, taints=["x:NoSchedule"])[-1]), id="tainted"),
        pytest.param(lambda stage, size: stage.remove(rack("a", size)[-1]), id="deleted"),
    ],
)
def test_nobody_is_evicted_once_another_member_has_lost_its_node(size, change):
    stage, on = planned(size)
    change(stage, size)
    assert stage.preempt(on["a0"], a0=["on-a0"]) == {}
    assert not stage.held()


def test_a_gang_that_has_evicted_in_vain_does_not_start_over_at_once():
    stage, on = planned(3)
    assert stage.preempt(on["a0"], a0=["on-a0"]) == {"a0": ["on-a0"]}
    stage.remove(filler("a0"))
    stage.put(filler("a2", name="newcomer"))
    assert stage.preempt(on["a1"], a1=["on-a1"]) == {}
    assert not stage.plan(after=290)
    assert set(stage.plan(after=10).values()) == {"a0", "a1", "a2"}
    assert stage.victims("g") == ["newcomer", "on-a1"]


def test_a_change_that_leaves_the_room_does_not_end_the_plan():
    stage, on = planned(3)
    stage.put(*rack("a", 3, labels={"new": "label"}), *(pod(f"agent-{i}", node=f"a{i}", cpu=1) for i in range(3)))
    assert stage.preempt(on["a0"], a0=["on-a0"]) == {"a0": ["on-a0"]}


def test_a_lost_node_is_found_among_more_changed_ones_than_one_call_looks_at():
    stage, on = planned(40)
    stage.put(*rack("a", 40, labels={"new": "label"}), filler("a39", priority=9))
    replies = [stage.preempt(on[f"a{i}"], a0=["on-a0"]) for i in range(3)]
    assert replies[-1] == {}
    assert not stage.held()


@pytest.mark.parametrize("priority", [1, 2], ids=["lower", "equal"])
def test_a_second_gang_that_evicts_on_the_same_node_does_not_end_the_plan(priority):
    (first,), (second,) = job("g", 1, priority=2), job("h", 1, priority=priority)
    running = [pod(name, node="a0", requests={GPU: 1}) for name in "xy"]
    stage = Stage(PREEMPTING, *rack("a", 1, gpus=2), *running, first)
    stage.plan()
    stage.put(second)
    assert stage.plan() == {"g-0": "a0", "h-0": "a0"}
    (victim,) = stage.victims("g")
    assert stage.preempt(first, a0=["x"]) == {"a0": [victim]}
    assert stage.preempt(second, a0=["x"]) == {"a0": ["x", "y"]}
    stage.remove(*running)
    assert stage.fits(first) == stage.fits(second) == {"a0"}


def test_one_call_looks_at_every_changed_node_before_a_second_member_on_any():
    pods = job("g", 24, priority=1)
    stage = Stage(PREEMPTING, *rack("a", 3, gpus=8), *(filler(f"a{i}", gpus=8) for i in range(3)), *pods)
    held = stage.plan()
    first, *_, last = held.values()
    stage.put(*rack("a", 3, gpus=8, labels={"new": "label"}), filler(last, name="newcomer", priority=9))
    member = next(each for each in pods if held[name_of(each)] == first)
    assert stage.preempt(member, **{first: [f"on-{first}"]}) == {}


def test_a_member_may_go_on_needing_a_pod_whose_binding_is_under_way():
    term = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": "kubernetes.io/hostname"}
    (member,) = job("g", 1, priority=1, affinity={"podAffinity": {REQUIRED: [term]}})
    cache = pod("cache", labels={"app": "cache"}, priority=5)
    stage = Stage(PREEMPTING, *rack("a", 1), filler("a0"), cache, member)
    stage.reserve(cache, "a0")
    stage.plan()
    stage.put(*rack("a", 1, labels={"new": "label"}))
    assert stage.preempt(member, a0=["on-a0"]) == {"a0": ["on-a0"]}
