"""A plan gives its room only to a pod that goes on to use it. Otherwise the gang would evict a second time."""

from unittest.mock import Mock

import pytest

from extender.scheduling.gangs.planning import find_plan
from tests.gangs.jobs import ZONE, filler, job, member, rack, repelling, single
from tests.gangs.stage import Stage
from tests.preemption.asking import shown


@pytest.fixture
def clearing():
    """The gang's one member has evicted the one pod of a full node, which is still ending."""
    stage = Stage({"preempt": True}, *rack("a", 1), filler("a0"), *job("g", 1, priority=50))
    assert stage.plan() == {"g-0": "a0"}
    assert stage.preempt(member("g", 0, 1, priority=50)) == {"a0": ["on-a0"]}
    stage.put(filler("a0", terminating=True))
    return stage


def test_it_yields_to_a_preemptor_whose_reply_names_its_node(clearing):
    assert clearing.preempt(single(priority=100), a0=["on-a0"]) == {"a0": ["on-a0"]}
    assert not clearing.held()


def test_it_does_not_yield_while_evictions_are_deferred_and_the_pod_is_woken_afterwards(clearing):
    clearing.put(higher := single(priority=100))
    clearing.cluster.freshness.behind = {"Pod"}
    assert not clearing.preempt(higher, a0=["on-a0"])
    assert clearing.held() == {"g-0": "a0"}
    assert not clearing.could_be_woken_for(higher)
    clearing.cluster.freshness.behind = set()
    assert clearing.could_be_woken_for(higher) == {"a0"}


def test_it_does_not_yield_to_a_preemptor_whose_earlier_victims_are_not_accounted_for(clearing):
    clearing.put(*rack("b", 1), filler("b0"), higher := single(priority=100))
    assert clearing.preempt(higher, b0=["on-b0"])
    assert not clearing.preempt(higher, a0=["on-a0"])
    assert clearing.held() == {"g-0": "a0"}


def test_it_does_not_yield_to_a_preemptor_that_fits_beside_it():
    stage = Stage({}, *rack("a", 1, gpus=3), filler("a0", gpus=2), *job("g", 1))
    assert stage.plan() == {"g-0": "a0"}
    assert stage.preempt(single(priority=100, gpus=2), a0=["on-a0"]) == {"a0": ["on-a0"]}
    assert stage.held() == {"g-0": "a0"}


@pytest.mark.parametrize("verb", ["filter", "preempt"])
def test_only_the_plans_that_are_in_the_way_yield(verb):
    running = [filler("a0")] if verb == "preempt" else []
    stage = Stage({}, *rack("a", 1, gpus=2 + len(running)), *running, *job("g", 1), *job("h", 1))
    stage.plan()
    stage.put(*rack("b", 1), *job("elsewhere", 1))
    assert stage.plan() == {"g-0": "a0", "h-0": "a0", "elsewhere-0": "b0"}
    higher = single(priority=100, gpus=2 + len(running))
    assert stage.preempt(higher, a0=["on-a0"]) if running else stage.fits(higher)
    assert stage.held() == {"elsewhere-0": "b0"}


@pytest.mark.parametrize("nominated", ["b0", ""], ids=["nominated", "its nomination cleared"])
def test_it_does_not_yield_to_a_preemptor_whose_victim_the_watch_has_yet_to_show_ending(nominated):
    stage = Stage({}, *rack("a", 1), *rack("b", 1), filler("b0"), *job("g", 1), higher := single(priority=100))
    assert stage.plan() == {"g-0": "a0"}
    assert stage.preempt(higher, b0=["on-b0"])
    assert not stage.fits(shown(higher, nominated), ["a0"])
    assert stage.held() == {"g-0": "a0"}


@pytest.mark.parametrize("limited", [False, True], ids=["unrelated", "under the same limit"])
def test_it_yields_to_a_gang_that_preempts_on_other_nodes_only_if_that_needs_it(limited):
    limit = {"type": "PodLimit", "max": 1, "match": {"podSelector": "job"}, "topologyKey": ZONE}
    stage = Stage({"preempt": True}, *rack("a", 1), *job("g", 1, priority=50), filters=[limit] * limited)
    assert stage.plan() == {"g-0": "a0"}
    stage.put(*rack("b", 1, gpus=2), filler("b0"), *job("higher", 1, gpus=2, priority=100))
    assert stage.plan() == {"higher-0": "b0"} | ({} if limited else {"g-0": "a0"})


def test_it_yields_to_a_pod_that_only_the_scheduler_keeps_from_its_member():
    stage = Stage({}, *rack("a", 1, gpus=3), *job("g", 1), *job("h", 1))
    stage.plan()
    assert not stage.preempt(single(priority=100, affinity=repelling("g")), a0=["g-0"])
    assert stage.held() == {"h-0": "a0"}


def test_a_member_at_the_barrier_stays_while_the_preemptor_awaits_its_own_victim():
    stage = Stage({}, *rack("a", 1), *rack("b", 1), filler("b0"), *job("g", 1), higher := single(priority=100))
    stage.plan()
    assert stage.preempt(higher, b0=["on-b0"])
    stage.put(filler("b0", terminating=True), shown(higher, "b0"))
    stage.put(shown(higher, "", "SchedulerError"))
    assert stage.preempt(higher, a0=["g-0"], b0=["on-b0"]) == {"b0": ["on-b0"]}
    assert stage.held() == {"g-0": "a0"}


def test_of_many_plans_the_newest_yields_and_is_found_in_few_tries(monkeypatch):
    stage = Stage({}, *rack("a", 64), *(member(f"g{index:02}", 0, 1) for index in range(64)))
    before = stage.plan()
    monkeypatch.setattr(stage.extender, "feasible_as_offered", tries := Mock(wraps=stage.extender.feasible_as_offered))
    assert stage.fits(single(priority=100)) == {before.pop("g63-0")}
    assert stage.held() == before
    assert tries.call_count < 20


def test_none_yields_to_a_gang_that_lost_its_room_during_the_search(monkeypatch):
    stage = Stage({}, *rack("a", 1, gpus=2), *job("g", 1, gpus=2))
    stage.plan()
    stage.put(*rack("b", 1), *job("elsewhere", 1))
    before = stage.plan()

    def overtaken(*arguments, **options):
        answer = yield from find_plan(*arguments, **options)
        stage.put(filler("a0", priority=1000))
        return answer

    monkeypatch.setattr("extender.scheduling.gangs.planning.find_plan", overtaken)
    stage.put(*job("higher", 1, gpus=2, priority=100))
    assert stage.plan() == before == {"g-0": "a0", "elsewhere-0": "b0"}
