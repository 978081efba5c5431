"""A gang that is bound in part keeps the room for the rest."""

import asyncio

import pytest

from extender.server import gang_metrics
from tests.builders import uid
from tests.gangs.jobs import IN_ONE_RACK, job, member, rack, single
from tests.gangs.stage import Stage

PODS = job("g", 3)


async def after_a_failed_binding(status=403, nodes=3):
    stage = Stage(IN_ONE_RACK, *rack("a", nodes), *PODS)
    stage.plan()
    stage.api.failing["g-2"] = status
    assert await asyncio.gather(*[await stage.send(each) for each in PODS]) == ["", "", "the Binding failed"]
    stage.api.failing.clear()
    return stage


async def test_it_keeps_the_room_past_the_barriers_timeout_and_wakes_the_member_again():
    stage = await after_a_failed_binding()
    for _ in range(3):
        assert stage.plan(after=20) == {"g-2": "a2"}
        assert not stage.fits(single())
    assert await stage.wake() == {"g-2": "a2"}
    assert gang_metrics.partial(stage.extender) == 1
    assert await (await stage.send(PODS[2])) == ""
    assert stage.gangs.plans.results == {"started": 1}


async def test_it_keeps_the_room_of_a_binding_that_was_in_doubt():
    stage = await after_a_failed_binding(504)
    stage.plan(after=20)
    assert not await stage.binder.settle(stage.extender.reservations[uid("g-2")])
    assert stage.plan() == {"g-2": "a2"}
    assert not stage.gangs.plans.results


async def test_it_keeps_the_room_for_five_minutes_at_most():
    stage = await after_a_failed_binding()
    assert stage.plan(after=280)
    assert not stage.plan(after=20)
    assert stage.gangs.plans.results == {"timeout": 1}


async def test_past_the_barriers_timeout_it_yields_to_higher_priority():
    stage = await after_a_failed_binding()
    assert not stage.fits(single(priority=1))
    assert stage.plan(after=20)
    assert stage.fits(single(priority=1)) == {"a2"}


@pytest.mark.parametrize("cordoned", [True, False], ids=["cordoned", "deleted"])
async def test_it_is_planned_again_at_once_if_its_node_is_lost(cordoned):
    stage = await after_a_failed_binding(nodes=4)
    (stage.put if cordoned else stage.remove)(rack("a", 3, unschedulable=True)[2])
    assert stage.plan(after=20) == {"g-2": "a3"}


async def test_no_room_is_kept_if_no_member_is_bound_or_only_a_surplus_one_is_not():
    for pods, failing in (PODS, ["g-0", "g-1", "g-2"]), ([member("g", index, 2) for index in range(3)], ["g-2"]):
        stage = Stage({}, *rack("a", 3), *pods)
        stage.plan()
        stage.api.failing = dict.fromkeys(failing, 403)
        await asyncio.gather(*[await stage.send(each) for each in pods])
        assert sorted(stage.held()) == failing
        assert not stage.plan(after=20)


def test_a_replacement_keeps_its_room_while_the_scheduler_does_not_offer_it():
    stage = Stage(IN_ONE_RACK, *rack("a", 2), *rack("b", 1), member("g", 0, 2, node="a0"), late := member("g", 1, 2))
    for _ in range(3):
        assert stage.plan(after=20) == {"g-1": "a1"}
        assert not stage.fits(late, ["b0"])
        assert stage.held()


async def test_a_replica_that_no_longer_leads_stops_reporting_it():
    stage = await after_a_failed_binding()
    stage.remove(PODS[2])
    stage.plan()
    stage.plan(after=20)
    assert gang_metrics.partial(stage.extender) == 1
    stage.gangs.stand_down("no longer leads")
    assert not stage.gangs.by_key
