"""Each check of gangs can fail, and passes what is right."""

import pytest

from tests.chaos.checks import judge
from tests.chaos.test_checks import Script


def gang(script, members, size, **fields):
    for index in range(members):
        script.add(f"g{index}", gang="g", gang_size=size, **fields)


def test_a_gang_is_broken_by_an_early_start_or_a_second_zone():
    script = Script()
    script.delete("a1-x", "a2-x", "b1-x")
    gang(script, 2, size=3)
    script.bind("g0", "a1")
    script.add("g2", gang="g", gang_size=3)
    script.bind("g1", "a2")
    script.bind("g2", "b1")
    assert script.found("broken_gangs") == [
        "g0 was bound when only 2 of its gang's 3 members had existed",
        "g2 was bound to b1, outside the zone of its gang",
    ]


def test_a_gang_that_could_never_fit_must_neither_start_nor_evict():
    script = Script()
    gang(script, 3, size=3, cpu=2)
    script.preempt("g0", "a1-x", "a1-y")
    script.bind("g0", "a1")
    assert len(script.found("broken_gangs")) == 3


def test_a_gang_is_stranded_only_if_one_zone_has_room_for_all_of_it():
    script = Script()
    gang(script, 2, size=2, priority=0)
    script.delete("a1-x", "b1-x")
    assert not script.found("stranded_pods")
    script.delete("a2-x")
    assert script.found("stranded_pods") == ["the gang g is pending, and has room in the zone a"]


MEANWHILE = {
    "a lower pod takes the room": (False, lambda s: s.add_and_bind("rival", "a1", priority=0)),
    "a higher pod is nominated elsewhere": (
        False,
        lambda s: s.add("rival", priority=200) or s.set("rival", nominated="b1"),
    ),
    "a higher pod takes the room": (True, lambda s: s.add_and_bind("rival", "a1", priority=200)),
    "a member goes": (True, lambda s: s.delete("g0")),
    "the node is cordoned": (True, lambda s: s.set("a1", cordoned=True)),
}


@pytest.mark.parametrize("victims", [["b1-x"], ["a2-x", "a2-y"]], ids=["in another zone", "more than it needs"])
@pytest.mark.parametrize(("justified", "meanwhile"), MEANWHILE.values(), ids=MEANWHILE)
def test_a_gang_may_evict_for_a_further_plan_only_if_it_has_rightly_lost_the_last(victims, justified, meanwhile):
    script = Script()
    gang(script, 2, size=2)
    script.preempt("g0", "a1-x")
    meanwhile(script)
    script.preempt("g1", *victims)
    text = f"g evicted {victims[-1]} on {victims[-1][:2]}, after a plan that evicted a1-x"
    assert script.found("repeat_evictions") == ([] if justified else [text])
    assert judge(script.record)[0]["justified_gang_repeats"] == justified


@pytest.mark.parametrize("has_own_victim", [False, True])
def test_a_plan_may_also_clear_the_room_of_another_pod_that_is_nominated_to_its_node(has_own_victim):
    script = Script()
    gang(script, 1, size=1)
    script.add("a1-z", priority=0, node="a1")
    script.add("other")
    if has_own_victim:
        script.preempt("other", "a1-z")
    script.set("other", nominated="a1")
    script.set("other", nominated=None)
    script.preempt("g0", "a1-x", "a1-y")
    assert len(script.found("repeat_evictions")) == has_own_victim


@pytest.mark.parametrize(
    ("other_gang", "node", "after", "repeats"),
    [("h", "a1", 1, 0), ("h", "a1", 5, 1), ("h", "b1", 1, 1), ("", "a1", 1, 1)],
    ids=["soon", "too late", "elsewhere", "in no gang"],
)
def test_a_plan_may_clear_room_that_another_plan_holds_and_has_yet_to_nominate(other_gang, node, after, repeats):
    script = Script()
    gang(script, 2, size=2)
    script.add("other", gang=other_gang, gang_size=1)
    script.preempt("g0", "a1-x", "a1-y")
    script.preempt("g1", "a2-x")
    script.now += after
    script.set("other", nominated=node)
    assert len(script.found("repeat_evictions")) == repeats


def test_a_plan_has_its_nodes_from_when_its_first_victim_is_marked():
    script = Script()
    gang(script, 2, size=2)
    script.set("g1", nominated="a2")
    script.set("a1-x", preempted=True)
    script.set("g1", nominated=None)
    script.preempt("g0", "a1-x")
    script.add_and_bind("rival", "a2", priority=200)
    script.preempt("g1", "b1-x")
    assert not script.found("repeat_evictions")
