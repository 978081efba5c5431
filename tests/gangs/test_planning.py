"""Where a gang is planned, and whom it evicts."""

import itertools
from collections import Counter
from random import Random

import pytest

from extender.engine.gangs import search
from extender.scheduling.gangs.planning import Planning
from extender.support.cpu_limit import OutOfTime
from tests.builders import budget, node, pod
from tests.gangs.jobs import GPU, IN_ONE_RACK, PREEMPTING, RACK, ZONE, filler, job, member, rack, racks_of, repelling
from tests.gangs.stage import Stage

LEVELS = {"levels": [RACK, ZONE]}
REQUIRED, PREFERRED = (f"kueue.x-k8s.io/podset-{kind}-topology" for kind in ("required", "preferred"))


def fleet():
    return [*rack("a", 2), *rack("b", 4), *rack("c", 3), *rack("d", 5, zone="y"), *rack("e", 1, zone="y")]


@pytest.mark.parametrize(
    ("topology", "size", "annotations", "expected"),
    [
        pytest.param({"required": RACK}, 3, {}, {"c": 3}, id="the fullest rack that fits"),
        pytest.param({"required": RACK}, 6, {}, {}, id="no rack, no plan"),
        pytest.param(LEVELS, 5, {}, {"d": 5}, id="the narrowest level first"),
        pytest.param(LEVELS, 6, {}, {"d": 5, "e": 1}, id="then the next"),
        pytest.param(LEVELS, 7, {}, {"b": 4, "c": 3}, id="in the fewest racks there"),
        pytest.param(LEVELS, 14, {}, {"b": 4, "c": 3, "a": 2, "d": 5}, id="and at last anywhere"),
        pytest.param({**LEVELS, "required": ZONE}, 10, {}, {}, id="but never beyond the required level"),
        pytest.param({**LEVELS, "preferred": ZONE}, 2, {}, {"d": 2}, id="starting at the preferred one"),
        pytest.param({}, 6, {REQUIRED: RACK}, {}, id="a pod may require"),
        pytest.param({"required": RACK}, 9, {PREFERRED: RACK}, {"d": 5, "b": 4}, id="or only prefer"),
        pytest.param({}, 1, {REQUIRED: "example.com/nowhere"}, {}, id="a label that no node has"),
    ],
)
def test_topology(topology, size, annotations, expected):
    stage = Stage({"topology": topology}, *fleet(), *job("g", size, annotations=annotations))
    assert racks_of(stage.plan().values()) == expected


def test_required_becomes_preferred_after_a_while():
    stage = Stage({"topology": {**LEVELS, "required": RACK, "relaxAfter": "1m"}}, *fleet(), *job("g", 6))
    assert not stage.plan(after=50)
    assert racks_of(stage.plan(after=10).values()) == {"d": 5, "e": 1}


def test_pods_that_kueue_has_pinned_stay_where_it_put_them():
    pinned = {"annotations": {"kueue.x-k8s.io/workload": "w", REQUIRED: RACK}}
    pods = [member("g", index, 2, nodeSelector={RACK: name}, **pinned) for index, name in enumerate("ab")]
    assert racks_of(Stage(IN_ONE_RACK, *fleet(), *pods).plan().values()) == {"a": 1, "b": 1}


def test_the_best_tier_and_the_policys_scores_are_heeded():
    nodes = [
        *rack("a", 2),
        *rack("b", 1),
        *rack("c", 2),
        node("c9", allocatable={GPU: "1"}, labels={RACK: "c", "x": ""}),
    ]
    tiers = {"type": "Tiers", "tiers": [{"nodeSelector": f"{RACK} in (b,c)"}, {"nodeSelector": RACK}]}
    scores = [{"type": "CEL", "expression": "'x' in node.metadata.labels ? 100 : 0"}]
    held = Stage(IN_ONE_RACK, *nodes, *job("g", 2), filters=[tiers], scores=scores).plan()
    assert sorted(held.values()) == ["c0", "c9"]


def test_members_of_different_kinds_find_their_places():
    near = {"labelSelector": {"matchLabels": {"role": "leader"}}, "topologyKey": "kubernetes.io/hostname"}
    attracted = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}
    pods = [
        member("g", 0, 4, gpus=4),
        member("g", 1, 4, gpus=2, nodeSelector={"kubernetes.io/hostname": "a0"}),
        member("g", 2, 4, gpus=1, labels={"role": "leader"}, nodeSelector={"kubernetes.io/hostname": "a2"}),
        member("g", 3, 4, gpus=3, affinity=attracted),
    ]
    assert Stage({}, *rack("a", 3, gpus=4), *pods).plan() == {"g-0": "a1", "g-1": "a0", "g-2": "a2", "g-3": "a2"}


def test_a_domain_for_the_surplus_too_comes_first_but_is_not_needed():
    pods = [member("g", index, 2) for index in range(6)]
    assert racks_of(Stage(IN_ONE_RACK, *fleet(), *pods[:4]).plan().values()) == {"b": 4}
    assert len(racks_of(Stage(IN_ONE_RACK, *fleet(), *pods).plan().values())) == 1


def test_gangs_go_by_priority_and_then_by_age():
    stage = Stage({}, *rack("a", 4), *job("z-old", 2))
    stage.now += 5
    stage.put(*job("a-young", 2), *job("m-urgent", 2, priority=1))
    assert {name[:-2] for name in stage.plan()} == {"z-old", "m-urgent"}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda stage, nodes, pods: stage.remove(nodes[0]), id="a node goes"),
        pytest.param(lambda stage, nodes, pods: stage.put(filler("a0")), id="a pod takes the room"),
        pytest.param(lambda stage, nodes, pods: stage.remove(pods[0]), id="a member goes"),
    ],
)
def test_the_cluster_may_change_in_a_pause(monkeypatch, change):
    monkeypatch.setattr(search, "_SLICE", -1)  # A pause at every step.
    for steps in range(1, 14):
        pods, nodes = job("g", 4), rack("a", 4)
        stage = Stage({}, *nodes, *pods)
        planning = Planning(stage.extender).round()
        list(itertools.islice(planning, steps))
        if stage.held():
            break
        change(stage, nodes, pods)
        list(planning)
        assert not stage.held()
    assert steps > 4


@pytest.mark.parametrize(
    ("error", "expected"), [(OutOfTime(), "take too long to judge"), (TypeError(), "could not be planned")]
)
def test_a_plan_whose_last_check_breaks_off_holds_nothing(monkeypatch, error, expected):
    def break_off(*_, **__):
        assert len(stage.held()) == 4
        raise error

    monkeypatch.setattr(search, "_SLICE", -1)  # After a pause, a plan is reserved and then checked again.
    monkeypatch.setattr("extender.scheduling.gangs.planning._passes", break_off)
    stage = Stage({}, *rack("a", 4), *(pods := job("g", 4)))
    assert not stage.plan()
    assert expected in stage.reason(pods[0])
    monkeypatch.undo()
    assert not stage.plan()
    assert len(stage.plan(after=5)) == 4


def test_the_fewest_and_then_the_cheapest_victims():
    running = [
        *(filler(f"a{index}") for index in range(3)),
        *(filler(f"b{index}", annotations={"cost": "5"}) for index in range(2)),
        *(filler(f"c{index}", annotations={"cost": "4"}) for index in range(2)),
    ]
    objects = [*rack("a", 3), *rack("b", 3), *rack("c", 3), *running, *job("g", 3, priority=1)]
    for costs, expected in ([], "b"), ([{"type": "Annotation", "key": "cost", "default": 9}], "c"):
        stage = Stage(PREEMPTING, *objects, preemption={"costs": costs})
        stage.plan()
        assert stage.victims("g") == [f"on-{expected}0", f"on-{expected}1"]


@pytest.mark.parametrize(
    ("gangs", "fields", "running", "preemption"),
    [
        pytest.param(IN_ONE_RACK, {}, {}, {}, id="preempt is off"),
        pytest.param(PREEMPTING, {"preemptionPolicy": "Never"}, {}, {}, id="the pods never preempt"),
        pytest.param(PREEMPTING, {}, {"priority": 1}, {}, id="equal priority"),
        pytest.param(PREEMPTING, {}, {}, {"protect": [{"match": {"podSelector": "n=0"}}]}, id="one is protected"),
        pytest.param(PREEMPTING, {}, {}, {"disruptionBudgets": "Strict"}, id="the budget has room for only one"),
        pytest.param(PREEMPTING, {"affinity": repelling("g")}, {}, {}, id="room alone would not do"),
    ],
)
def test_nobody_is_evicted_unless_all_members_then_fit(gangs, fields, running, preemption):
    victims = [filler(f"a{i}", gpus=2, labels={"app": "v", "n": str(i)}, **running) for i in range(2)]
    pods = job("g", 3, priority=1, **fields)
    stage = Stage(
        gangs, *rack("a", 2, gpus=2), *victims, budget("v", {"app": "v"}, allowed=1), *pods, preemption=preemption
    )
    assert not stage.plan()
    assert stage.preempt(pods[0], a1=["on-a1"]) == {}


def test_a_replacement_does_not_evict_a_member_of_its_own_gang():
    running = [member("g", 0, 2, node="a0"), filler("a1", priority=1)]
    stage = Stage(PREEMPTING, *rack("a", 2), *running, member("g", 1, 2, priority=2))
    stage.plan()
    assert stage.victims("g") == ["on-a1"]


def test_a_member_names_the_victims_of_all_on_its_own_node():
    running = [filler("a0", name="x"), filler("a0", name="y"), filler("a1", name="z")]
    pods = job("g", 4, priority=1)
    stage = Stage(PREEMPTING, *rack("a", 2, gpus=2), *running, *pods)
    held = stage.plan()
    assert "waiting for its victims to end" in stage.reason(pods[0])
    replies = [stage.preempt(each, a0=["x"]) for each in pods]
    assert replies == [{held[f"g-{i}"]: {"a0": ["x", "y"], "a1": ["z"]}[held[f"g-{i}"]]} for i in range(4)]
    stage.remove(*running[:2])
    assert not stage.fits(pods[0])
    stage.remove(running[2])
    assert stage.fits(pods[0]) == {held["g-0"]}


@pytest.mark.parametrize("seed", range(60))
def test_a_plan_exists_if_one_can_and_has_no_needless_victim(seed):
    random = Random(seed)
    gpus, size = random.choice([1, 2, 3]), random.randint(2, 7)
    nodes, running = [*rack("a", 3, gpus=6), *rack("b", 3, gpus=6)], []
    for name in (each["metadata"]["name"] for each in nodes):
        free = 6
        while (taken := random.randint(1, 4)) <= free:
            free -= taken
            running.append((f"v{len(running)}", name, taken, random.choice([0, 0, 0, 9])))
    pods = [filler(where, name=name, gpus=taken, priority=priority) for name, where, taken, priority in running]
    stage = Stage(PREEMPTING, *nodes, *pods, *job("g", size, gpus=gpus, priority=5))
    held = stage.plan()

    def used(gone):
        return sum((Counter({where: taken}) for name, where, taken, _ in running if name not in gone), Counter())

    def fits(gone):
        return any(sum((6 - used(gone)[f"{each}{i}"]) // gpus for i in range(3)) >= size for each in "ab")

    lower = {name for name, _, _, priority in running if priority < 5}
    assert len(held) == (size if fits(lower) else 0)
    if held:
        victims = set(stage.victims("g"))
        assert victims <= lower
        assert len(racks_of(held.values())) == 1
        assert all(used(victims)[where] + gpus * count <= 6 for where, count in Counter(held.values()).items())
        assert not any(fits(victims - {each}) for each in victims)


def test_per_gang_prices_a_victim_as_its_job():
    running = [*job("big", 3, on=["a0", "a1", "a2"]), *job("small", 2, on=["a3", "a4"]), member("big", 3, 3, node="a5")]
    stage = Stage({}, *rack("a", 6), *running, preemption={"costs": [{"type": "Victims", "per": "Gang"}]})
    first, second, third = (pod(name, requests={GPU: 1}, priority=1) for name in "pqr")
    assert stage.preempt(first, a0=["big-0"], a3=["small-0"]) == {"a0": ["big-0"]}  # It has one to spare.
    # The watch has not shown that eviction, and it counts all the same.
    assert stage.preempt(second, a1=["big-1"], a3=["small-0"]) == {"a3": ["small-0"]}
    stage.put(*rack("b", 1), filler("b0"))
    assert stage.preempt(third, b0=["on-b0"], a1=["big-1"], a4=["small-1"]) == {"a4": ["small-1"]}


def test_a_gang_breaks_one_job_and_not_several():
    running = [*job("x", 2, on=["a0", "a2"]), *job("y", 2, on=["a1", "a3"])]
    costs = [{"type": "Victims", "per": "Gang"}]
    stage = Stage(PREEMPTING, *rack("a", 4), *running, *job("g", 2, priority=1), preemption={"costs": costs})
    stage.plan()
    assert stage.victims("g") == ["x-0", "x-1"]


@pytest.mark.parametrize(("mode", "expected"), [("Enforce", {}), ("Audit", {"a1": ["x-1"]})])
def test_protecting_one_member_protects_all(mode, expected):
    running = [member("x", 0, 2, node="a0", labels={"role": "leader"}), member("x", 1, 2, node="a1")]
    protect = [{"match": {"podSelector": "role=leader"}}]
    stage = Stage({"mode": mode}, *rack("a", 2), *running, preemption={"protect": protect})
    assert stage.preempt(pod("p", requests={GPU: 1}, priority=1), a1=["x-1"]) == expected
