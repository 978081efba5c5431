"""A plan gives its room only to a pod that goes on to use it. Otherwise the gang would evict a second time."""

from unittest.mock import Mock

import pytest

from extender.scheduling.gangs.planning import find_plan
from tests.gangs.jobs import RACK, ZONE, filler, job, member, rack, repelling, single
from tests.gangs.stage import Stage
from tests.preemption.asking import evicts, shown

ONE_JOB_PER_ZONE = {"type": "PodLimit", "max": 1, "match": {"podSelector": "job"}, "topologyKey": ZONE}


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
    filters = [ONE_JOB_PER_ZONE] * limited
    stage = Stage({"preempt": True}, *rack("a", 1), *job("g", 1, priority=50), filters=filters)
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


@pytest.mark.parametrize("verb", ["filter", "preempt"])
def test_it_does_not_yield_to_a_preemptor_whose_victim_the_scheduler_has_yet_to_see_go(verb):
    stage = Stage({}, *rack("a", 1), *rack("b", 1), filler("b0"), *job("g", 1), higher := single(priority=100))
    stage.plan()
    assert stage.preempt(higher, b0=["on-b0"])
    stage.put(higher := shown(higher, "b0"))
    stage.remove(filler("b0"))
    assert not (stage.fits(higher, ["a0"]) if verb == "filter" else stage.preempt(higher, a0=["g-0"], b0=["on-b0"]))
    assert stage.held() == {"g-0": "a0"}
    assert stage.could_be_woken_for(higher) == {"b0"}


def test_it_yields_its_place_under_a_limit_to_a_pod_that_preempts_on_another_node():
    stage = Stage({}, *rack("a", 1), *job("g", 1), filters=[ONE_JOB_PER_ZONE])
    assert stage.plan() == {"g-0": "a0"}
    stage.put(*rack("b", 1, gpus=2), filler("b0"))
    assert stage.preempt(single(priority=100, gpus=2, labels={"job": "other"}), b0=["on-b0"]) == {"b0": ["on-b0"]}
    assert not stage.held()


def test_a_pod_that_is_short_of_time_ends_only_the_plans_on_one_node(monkeypatch):
    stage = Stage({}, *rack("a", 8), *(member(f"g{index}", 0, 1) for index in range(8)))
    stage.plan()
    monkeypatch.setattr("extender.support.cpu_limit.is_half_over", lambda: True)
    assert stage.fits(single(priority=100))
    assert len(stage.held()) == 7


def test_a_higher_gang_leaves_the_plans_that_it_fits_beside():
    stage = Stage({"preempt": True}, *rack("a", 1, gpus=4), filler("a0", gpus=3), *job("g", 1, priority=50))
    assert stage.plan() == {"g-0": "a0"}
    stage.put(*job("higher", 1, gpus=3, priority=100))
    assert stage.plan() == {"higher-0": "a0", "g-0": "a0"}


def test_it_yields_to_a_gang_whose_members_pass_only_in_the_order_of_the_search():
    stage = Stage({}, *rack("a", 1, gpus=3), *rack("b", 1, gpus=0), *job("g", 1))
    assert stage.plan() == {"g-0": "a0"}
    higher = job("higher", 3, priority=100)
    spread = {"maxSkew": 1, "topologyKey": RACK, "whenUnsatisfiable": "DoNotSchedule"}
    higher[0]["spec"]["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": {"job": "higher"}}}]
    stage.put(*higher)
    assert set(stage.plan()) == {"higher-0", "higher-1", "higher-2"}


def test_a_member_is_no_victim_while_the_scheduler_still_counts_it_after_its_plan_has_yielded():
    stage = Stage({}, *rack("a", 2), *job("g", 2))
    held = stage.plan()
    for index in range(2):
        assumed = member("g", index, 2, node=held[f"g-{index}"])
        assert not evicts(stage, single(f"higher-{index}", priority=100), assumed, whole=True)
        assert not stage.held()
