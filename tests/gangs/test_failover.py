"""A new leader knows only what the last one left in the cluster: Bindings, nominations and terminating victims."""

import asyncio

from extender.protocol.calls import Binding
from tests.builders import uid
from tests.gangs.jobs import IN_ONE_RACK, filler, job, member, rack, racks_of, single
from tests.gangs.stage import Stage


def nominated(pod, node):
    return pod | {"status": pod["status"] | {"nominatedNodeName": node}}


async def test_a_half_bound_gang_is_finished_first_in_its_own_rack():
    bound, rest = job("half", 4, on=["b0", "b1", "", ""])[:2], job("half", 4)[2:]
    stage = Stage(
        IN_ONE_RACK, *rack("a", 2), *rack("b", 4), *job("older", 2, priority=1), *job("oldest", 2, priority=2)
    )
    stage.now += 5
    stage.put(*bound, *rest)
    assert stage.plan() == {"half-2": "b2", "half-3": "b3", "oldest-0": "a0", "oldest-1": "a1"}
    assert await (await stage.send(rest[0])) == ""  # It waits for no other bind.
    assert await (await stage.send(rest[1])) == ""
    assert racks_of(stage.bound().values()) == {"b": 4}


async def test_a_half_bound_gangs_member_gets_its_nominated_node_before_any_planning():
    """A refusal would make the scheduler clear the nomination, which is all that keeps the room."""
    last, other = nominated(member("g", 1, 2), "a2"), nominated(member("whole", 0, 1), "a1")
    stage = Stage(IN_ONE_RACK, *rack("a", 4), member("g", 0, 2, node="a0"), last, other)
    assert not stage.fits(other)
    assert await (await stage.send(last)) == ""
    assert stage.bound() == {"g-0": "a0", "g-1": "a2"}


def test_a_nominated_node_must_still_pass():
    stray = nominated(member("g", 1, 2), "b0")
    stage = Stage(IN_ONE_RACK, *rack("a", 2), *rack("b", 1), member("g", 0, 2, node="a0"), stray)
    assert not stage.fits(stray)
    assert stage.plan() == {"g-1": "a1"}


async def test_a_bind_that_the_last_process_steered_goes_ahead_only_if_the_gang_has_started():
    stage = Stage({}, *rack("a", 4), member("half", 0, 2, node="a0"), member("half", 1, 2), *job("new", 2))
    assert await stage.binder.bind(Binding("default", "half-1", uid("half-1"), "a1")) == ""
    assert "waiting to be planned" in await stage.binder.bind(Binding("default", "new-0", uid("new-0"), "a2"))


def test_a_binding_of_the_last_leader_that_shows_late_moves_the_plan_to_its_rack():
    stage = Stage(IN_ONE_RACK, *rack("a", 3), *rack("b", 4), *job("g", 3))
    assert racks_of(stage.plan().values()) == {"a": 3}
    stage.put(member("g", 0, 3, node="b3"))
    assert stage.plan() == {"g-1": "b0", "g-2": "b1"}


async def test_a_half_nominated_gang_keeps_its_room_against_an_older_one_and_starts_whole():
    stage = Stage({}, *rack("a", 3), *job("older", 2))
    stage.now += 5
    first, second, third = job("g", 3)
    stage.put(*(pods := [nominated(first, "a2"), nominated(second, "a0"), third]))
    held = stage.plan()
    assert set(held) == {"g-0", "g-1", "g-2"}
    assert await stage.wake() == held
    assert await asyncio.gather(*[await stage.send(each) for each in pods]) == ["", "", ""]


async def test_a_half_nominated_gang_that_no_longer_fits_gives_up_its_nominations():
    first, second = job("g", 2)
    stage = Stage({}, *rack("a", 2), filler("a1"), nominated(first, "a0"), second)
    assert not stage.plan()
    assert not stage.fits(single())
    assert await stage.wake() == {}
    assert stage.fits(single()) == {"a0"}


async def test_a_nominated_member_that_the_new_plan_leaves_out_does_not_block_it():
    stage = Stage({}, *rack("a", 1), member("g", 0, 1), nominated(member("g", 1, 1), "a0"))
    assert stage.plan() == await stage.wake() == {"g-0": "a0"}


def test_a_half_evicted_set_of_victims_is_finished_and_no_other_is_begun():
    nodes, running = [*rack("a", 2), *rack("b", 2)], [filler("a0"), filler("a1"), filler("b1")]
    first, second = job("g", 2, priority=1)
    objects = *nodes, *running, filler("b0", terminating=True), nominated(first, "b0"), second
    stage = Stage({**IN_ONE_RACK, "preempt": True}, *objects)
    assert stage.plan() == {"g-0": "b0", "g-1": "b1"}
    assert stage.preempt(first, a0=["on-a0"]) == {}
    assert stage.preempt(second, a0=["on-a0"]) == {"b1": ["on-b1"]}
