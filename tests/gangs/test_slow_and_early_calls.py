"""A scheduler that is slow to evict, or that calls before the extender knows of it or of its pod."""

from tests.gangs.jobs import filler, job, member, rack
from tests.gangs.stage import Stage


def test_a_plan_lasts_for_as_long_as_its_victims_keep_being_evicted():
    victims = [filler(f"a{index}") for index in range(3)]
    stage = Stage({"preempt": True}, *rack("a", 3), *victims, *job("g", 3, priority=1))
    held = stage.plan()
    for victim in victims[:2]:
        stage.remove(victim)
        stage.plan(after=20)
        assert stage.held() == held
    assert not stage.gangs.plans.results
    stage.plan(after=20)
    assert stage.gangs.plans.results == {"timeout": 1}
    assert not stage.held()


async def test_surplus_members_that_were_refused_are_woken_once_the_gang_has_started():
    first, early, vetoed = member("g", 0, 1), member("g", 1, 1), member("g", 2, 1, priority=1)
    stage = Stage({"preempt": True}, *rack("a", 2), filler("a1"), first)
    stage.plan()
    assert not stage.fits(early)
    stage.put(early, vetoed)
    assert stage.preempt(vetoed, a1=["on-a1"]) == {}
    assert await (await stage.send(first)) == ""
    assert {each.pod.name for each in stage.extender.unschedulable.by_uid.values()} == {"g-1", "g-2"}


def test_a_gang_that_cannot_fit_evicts_nobody_when_preempt_is_its_schedulers_first_call():
    pods = job("g", 3, priority=1, schedulerName="packing")
    stage = Stage({"preempt": True}, *rack("a", 2), filler("a0"), filler("a1"), *pods)
    stage.plan()
    assert stage.preempt(pods[0], a0=["on-a0"]) == {}
    assert not stage.plan()
