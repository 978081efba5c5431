"""Gathering, the barrier, yielding and closing nodes, on a clock that the test moves."""

import asyncio

import pytest

from extender.support.pacing import at_once
from extender.support.yamlfile import FileError
from tests.builders import namespace, pod
from tests.engines import World, policy, record
from tests.gangs.jobs import GPU, IN_ONE_RACK, RACK, filler, job, member, rack, single
from tests.gangs.stage import Stage

NAME, SIZE = "scheduler-extender/gang", "scheduler-extender/gang-size"
HALF_ON_A1 = {"type": "Share", "names": ["a1"], "max": "50%"}
ALL_SOURCES = {"sources": ["Annotations", "Coscheduling", "Volcano", "Kueue"], "groupByLabels": ["jobset"]}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"annotations": {NAME: "g", SIZE: " 02 "}}, "gang g is waiting until its 2 members exist"),
        ({"labels": {"jobset": "j"}, "annotations": {SIZE: "2"}}, "gang j is waiting until its 2 members exist"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "c"}, "annotations": {SIZE: "2"}}, "until its 2 members exist"),
        ({"annotations": {"scheduling.k8s.io/group-name": "v"}}, "a kind that the extender cannot read here"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "k"}}, "without the annotation kueue.x-k8s.io/pod-group-total"),
        ({"annotations": {NAME: "g"}}, f"has a member without the annotation {SIZE}"),
        ({"annotations": {SIZE: "2"}}, f"pod has the annotation {SIZE}, but no {NAME}"),
        *(
            ({"annotations": {NAME: "g", SIZE: size}}, "not a whole number")
            for size in ("0", "-1", "2.5", "", "9" * 5000)
        ),
        ({"annotations": {NAME: "g", SIZE: "513"}}, "has a size of 513, and the policy's maxSize is 512"),
        ({"annotations": {NAME: "g" * 9000, SIZE: "1"}}, f"gang {'g' * 63} has a name of more than 253 characters"),
        ({"annotations": {NAME: "5%\n", SIZE: "2"}}, "gang 5 percent \\n is waiting"),
        ({"annotations": {NAME: "g", SIZE: "1", "kueue.x-k8s.io/podset-required-topology": "a b"}}, "not the key of"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_member_is_told_what_is_wrong_or_missing(fields, expected):
    stage = Stage(ALL_SOURCES, *rack("a", 2), single(**fields))
    assert not stage.plan()
    assert expected in stage.reason(single(**fields))
    assert stage.fits(single("other")) == {"a0", "a1"}


def test_members_must_agree_and_be_ungated():
    stage = Stage({}, *rack("a", 3), member("g", 0, 2), member("g", 1, 3))
    assert "has members that give different sizes" in stage.reason(member("g", 0, 2))
    stage.put(member("g", 1, 2, schedulingGates=[{"name": "wait"}]))
    assert not stage.plan()
    assert "until its 2 members have no schedulingGates" in stage.reason(member("g", 0, 2))
    stage.put(member("g", 1, 2))
    assert len(stage.plan()) == 2


@pytest.mark.parametrize(
    ("gangs", "fields"),
    [
        pytest.param({"mode": "Audit"}, {}, id="Audit"),
        pytest.param({"sources": ["Kueue"]}, {}, id="another source"),
        pytest.param({"match": {"namespaces": ["ml-*"]}}, {}, id="not matched"),
        pytest.param({}, {"namespace": "kube-system"}, id="exempt"),
        pytest.param({}, {"schedulingGroup": {"podGroupName": "g"}}, id="Kubernetes' own"),
    ],
)
def test_other_pods_are_placed_alone(gangs, fields):
    pods = job("g", 3, **fields)
    stage = Stage(gangs, *rack("a", 3), *pods)
    assert not stage.plan()
    assert not stage.extender.is_gang_member(record(pods[0]))
    assert len(stage.fits(pods[0])) == 3


def test_gangs_span_no_namespaces_and_take_in_no_other_schedulers_pods():
    others = [member("g", 1, 2, namespace="other"), *job("volcano", 2, schedulerName="volcano")]
    assert not Stage({}, *rack("a", 4), member("g", 0, 2), *others).plan()


def test_a_namespace_that_is_listed_after_its_pods_still_makes_them_members():
    stage = Stage({"match": {"namespaceSelector": "team=ml"}}, *rack("a", 2), *job("g", 2))
    stage.put(namespace("default", labels={"team": "ml"}))
    assert len(stage.plan()) == 2


async def test_binds_wait_for_each_other_and_later_members_join_in_the_domain():
    pods = job("g", 3)
    stage = Stage(IN_ONE_RACK, *rack("a", 4), *rack("b", 9), *pods)
    held = stage.plan()
    assert not stage.fits(single(), held.values())
    calls = [await stage.send(each) for each in pods[:2]]
    assert not stage.bound()
    calls.append(await stage.send(pods[2]))
    assert await asyncio.gather(*calls) == ["", "", ""]
    assert stage.bound() == held
    assert not stage.gangs.by_key

    stage.put(surplus := member("g", 3, 3))
    assert stage.fits(surplus) == {"a3"}
    assert f"not in the {RACK} of the pod's gang" in stage.refusals(surplus)["b0"]
    stage.remove(surplus, pods[0])
    stage.put(replacement := member("g", 4, 3))
    stage.plan()
    assert await (await stage.send(replacement)) == ""
    assert stage.bound()["g-4"].startswith("a")


@pytest.mark.parametrize(
    ("mishap", "expected"),
    [
        (lambda stage, pods: stage.remove(pods[2]), "lost a member"),
        (lambda stage, pods: stage.put(member("g", 0, 3, terminating=True)), "lost a member"),
        (lambda stage, pods: stage.plan(after=20), "was not sent whole by the scheduler within barrierTimeout"),
        (lambda stage, pods: stage.gangs.stand_down("stopped"), "stopped"),
        (lambda stage, pods: at_once(stage.extender.switch_to(policy({}))), "is no longer placed as a gang"),
        (lambda stage, pods: stage.fits(single(priority=1), ["a2"]), "yielded its room to a pod of higher priority"),
        (lambda stage, pods: stage.preempt(single(priority=1), a0=["g-0"]) == {}, "yielded its room"),
    ],
)
async def test_a_plan_that_ends_fails_its_binds_and_holds_nothing(mishap, expected):
    pods = job("g", 3)
    stage = Stage({}, *rack("a", 3), *pods)
    stage.plan()
    calls = [await stage.send(each) for each in pods[:2]]
    assert mishap(stage, pods) not in (False, set())
    assert all(expected in error for error in await asyncio.gather(*calls))
    assert not stage.held()
    assert not stage.bound()


async def test_no_member_is_bound_if_one_no_longer_passes_or_has_been_given_up_on():
    pods, gone = job("g", 2), [False]
    stage = Stage({}, *rack("a", 2), *pods)
    stage.plan()
    calls = [await stage.send(pods[0], lambda: gone[0])]
    gone[0] = True
    calls.append(await stage.send(pods[1]))
    stage.now += 1
    assert "the scheduler hung up" in await calls[0]
    stage.put(*rack("a", 2, unschedulable=True)[1:])
    assert "no longer passed" in await (await stage.send(pods[0]))
    assert "no longer passed" in await calls[1]
    assert not stage.bound()


def test_a_member_moves_alone_and_failing_that_the_gang_tries_another_domain():
    pods = job("g", 2)
    stage = Stage(IN_ONE_RACK, *rack("a", 3), *rack("b", 4), *pods)
    assert stage.plan() == {"g-0": "a0", "g-1": "a1"}
    assert stage.fits(pods[0], ["a1", "a2", "b0"]) == {"a2"}
    assert not stage.fits(pods[1], ["b0", "b1"])
    assert stage.held() == {"g-0": "a2", "g-1": "a1"}
    stage.now += 3
    assert not stage.fits(pods[1], ["b0", "b1"])
    assert not stage.plan()
    assert stage.plan(after=2) == {"g-0": "b0", "g-1": "b1"}


def test_a_plan_yields_to_a_gang_of_higher_priority_only():
    stage = Stage({}, *rack("a", 2), *job("first", 2))
    stage.plan()
    stage.put(*job("equal", 2))
    assert set(stage.plan()) == {"first-0", "first-1"}
    stage.put(*job("higher", 2, priority=1))
    assert set(stage.plan()) == {"higher-0", "higher-1"}


def test_a_member_at_the_barrier_is_no_victim_where_another_node_will_do():
    stage = Stage({}, *rack("a", 1, gpus=2), filler("a0"), *job("g", 1))
    stage.plan()
    stage.put(*rack("b", 1, gpus=2), filler("b0", gpus=2, priority=1))
    assert stage.preempt(pod("p", requests={GPU: 2}, priority=2), a0=["g-0", "on-a0"], b0=["on-b0"]) == {
        "b0": ["on-b0"]
    }
    assert stage.held() == {"g-0": "a0"}


def test_all_plans_on_a_node_yield_before_a_member_is_evicted():
    stage = Stage({}, *rack("a", 1, gpus=3), filler("a0"), *job("g", 1), *job("h", 1))
    stage.plan()
    assert stage.preempt(pod("p", requests={GPU: 3}, priority=1), a0=["g-0", "h-0", "on-a0"]) == {"a0": ["on-a0"]}
    assert not stage.held()


def test_a_refused_member_is_woken_when_the_policy_no_longer_matches_it():
    stage = Stage({}, *rack("a", 1), lone := member("g", 0, 2))
    assert not stage.fits(lone)
    at_once(stage.extender.switch_to(policy({"gangs": {"match": {"namespaces": ["ml"]}}})))
    stage.plan()
    assert stage.could_be_woken_for(lone) == {"a0"}


def test_nodes_are_closed_for_a_while_and_only_for_a_gang_that_could_fit():
    nodes, running = [*rack("a", 2), *rack("b", 2), *rack("c", 1)], [filler("a0"), filler("a1"), filler("b0")]
    stage = Stage(IN_ONE_RACK, *nodes, *running, *job("hopeless", 3), *job("large", 2))
    stage.plan(after=290)
    assert stage.fits(single()) == {"b1", "c0"}
    stage.plan(after=10)
    assert stage.fits(single()) == {"c0"}
    assert stage.fits(single(priority=1)) == stage.fits(single(namespace="kube-system")) == {"b1", "c0"}
    stage.plan(after=1800)
    stage.plan(after=1700)
    assert stage.fits(single()) == {"b1", "c0"}
    stage.plan(after=100)
    assert stage.fits(single()) == {"c0"}
    stage.remove(member("large", 0, 2))
    stage.plan()
    stage.plan()
    assert stage.fits(single()) == {"b1", "c0"}


def test_without_a_topology_only_some_nodes_are_closed():
    stage = Stage({}, *rack("a", 9), *(filler(f"a{index}") for index in range(8)), *job("g", 2))
    stage.plan(after=300)
    assert len(stage.cluster.closure.nodes) == 4
    assert "a8" in stage.cluster.closure.nodes


def test_explain_plans_and_changes_nothing():
    pods = job("g", 2, priority=1)
    world = World({"gangs": {**IN_ONE_RACK, "preempt": True}}, *rack("a", 2), *rack("b", 1), pods[0])
    assert world.explain(pods[0])["notes"][0] == (
        "Its gang g is waiting until its 2 members exist: 1 of 2 exist. "
        f"With 2 like this one, it can start: 2 members on 2 nodes in {RACK}=a."
    )
    world.put(pods[1])
    explained = world.explain(pods[1])
    assert (explained["fits"], explained["gang"]["members"]) == (["a1"], {"g-0": "a0", "g-1": "a1"})
    world.put(filler("a0"))
    assert world.explain(pods[1])["gang"]["victims"] == ["default/on-a0"]
    assert not world.cluster.assumed


def test_a_policy_without_gangs_keeps_and_watches_nothing_for_them():
    world = World({}, *rack("a", 1), *job("g", 2), *job("running", 1, on=["a0"]))
    assert not world.extender.gangs.by_key
    assert world.cluster.pod("default", "running-0").raw == b"{}"
    assert not [kind for kind in world.cluster.optional.wanted if "PodGroup" in kind]


@pytest.mark.parametrize(
    ("gangs", "expected"),
    [
        ({"source": ["Kueue"]}, "did you mean sources"),
        ({"sources": ["volcano"]}, "Volcano"),
        ({"barrierTimeout": "0s"}, "barrierTimeout"),
        ({"topology": {"levels": ["a", "b"], "required": "a", "preferred": "b"}}, "must not be wider than required"),
        ({"topology": {"levels": ["a", "a"]}}, "names a label twice"),
    ],
)
def test_mistakes_in_the_policy(gangs, expected):
    with pytest.raises(FileError, match=expected):
        policy({"gangs": gangs})


async def test_under_a_share_the_members_of_one_plan_count_on_each_other():
    pods = job("g", 2, owner="Job/g")
    stage = Stage({}, *rack("a", 2), *pods, filters=[HALF_ON_A1])
    held = stage.plan()
    assert sorted(held.values()) == ["a0", "a1"]
    assert await asyncio.gather(*[await stage.send(each) for each in pods]) == ["", ""]
    assert stage.bound() == held


async def test_under_a_share_the_rest_of_a_started_gang_is_bound_outside_the_set_first():
    started, rest = job("g", 4, owner="Job/g", on=["a0", "a1"] * 2)[:2], job("g", 4, owner="Job/g")[2:]
    stage = Stage({}, *rack("a", 2, gpus=2), *started, *rest, filters=[HALF_ON_A1])
    held = stage.plan()
    outside, inside = sorted(rest, key=lambda each: held[each["metadata"]["name"]])
    assert "passes only once other pods" in await (await stage.send(inside))
    assert [await (await stage.send(each)) for each in (outside, inside)] == ["", ""]
    assert sorted(stage.bound().values()) == ["a0", "a0", "a1", "a1"]


@pytest.mark.parametrize("size", [1, 2], ids=["its sibling is beyond the gang's size", "both Bindings have failed"])
async def test_under_a_share_a_member_is_not_bound_alone_inside_the_set(size):
    pods = [member("g", index, size, owner="Job/g") for index in range(2)]
    stage = Stage({}, *rack("a", 2), *pods, filters=[HALF_ON_A1])
    held = stage.plan()
    outside, inside = sorted(pods, key=lambda each: held[each["metadata"]["name"]])
    if size == 2:
        stage.api.failing = dict.fromkeys(held, 403)
        assert all(await asyncio.gather(*[await stage.send(each) for each in pods]))
        stage.api.failing = {}
    assert "passes only once other pods" in await (await stage.send(inside))
    assert [await (await stage.send(each)) for each in (outside, inside)] == ["", ""]


def test_under_a_share_no_other_pod_counts_on_the_members_of_a_plan():
    nodes = [*rack("a", 1, gpus=2), rack("a", 2, gpus=0)[1]]
    stage = Stage({}, *nodes, *job("g", 2, owner="Job/g"), filters=[HALF_ON_A1])
    assert set(stage.plan().values()) == {"a0"}
    assert stage.fits(pod("sibling", owner="Job/g")) == {"a0"}
