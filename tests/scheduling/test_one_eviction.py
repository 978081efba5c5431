"""Races in which a preemptor lost its place to a pod of no higher priority, and so evicted a second time."""

from collections import Counter

import pytest

from extender.apiserver.wakes import NOWHERE
from extender.controllers.waker import Waker
from extender.scheduling.gangs.planning import Planning
from extender.support.pacing import at_once
from tests.builders import node, pod, uid
from tests.controllers.patches import Patches
from tests.engines import World, record
from tests.gangs.jobs import filler, job, member, rack, single
from tests.gangs.stage import Stage
from tests.preemption.asking import evicts, scheduler_did_nothing, shown, urgent, world

WEB = {"app": "web"}
ONE_PER_ZONE = [{"type": "PodLimit", "max": 1, "match": {"podSelector": "app=web"}, "topologyKey": "zone"}]


def fails_on(scene, waiting, name):
    scene.put(shown(waiting, name))
    scene.put(shown(waiting, "", "SchedulerError"))


async def written(scene, status=200):
    """The nominations that a round of the waker writes."""
    api = Patches()
    api.status = status
    await Waker(scene.extender, api, (), Counter(), work_per_round=60).round()
    return [body["status"]["nominatedNodeName"] for _, body in api.sent if "status" in body]


@pytest.fixture
def emptied():
    """The pod `urgent` has emptied node a, and is nominated to it."""
    victim = pod("victim", node="a", cpu=4)
    scene = world({}, victim, urgent(), live=True)
    assert evicts(scene, urgent(), victim)
    scene.put(shown(urgent(), "a"))
    scene.remove(victim)
    return scene


@pytest.mark.parametrize("adopted", [False, True], ids=["vetoed before a handover", "found at the start"])
async def test_the_waker_leaves_a_nomination_alone_that_is_newer_than_what_it_knows_of_the_pod(adopted):
    scene = world({}, victim := pod("victim", node="a", cpu=4), shown(urgent()), live=True)
    if adopted:
        at_once(Waker(scene.extender, Patches(), (), Counter()).adopt())
    else:
        scene.cluster.freshness.behind = {"Pod"}
        assert not evicts(scene, urgent(), victim)
        scene.cluster.freshness.behind = set()
    scene.put(shown(urgent(), "a"))  # By the other replica's scheduler, which is about to evict the victim.
    assert await written(scene) == []


@pytest.mark.parametrize(
    "statuses",
    [[(NOWHERE,), ()], [("", "SchedulerError"), (NOWHERE, "SchedulerError"), ("", "SchedulerError")]],
    ids=["while it is nominated", "after a failed bind"],
)
def test_a_place_outlasts_a_wake(emptied, statuses):
    for status in statuses:
        emptied.put(shown(urgent(), *status))
        assert not emptied.fits(urgent("equal"))


def test_a_late_event_does_not_move_a_place_back_to_the_pods_earlier_node():
    victim = pod("victim", node="a", cpu=4)
    scene = world({}, victim, pod("higher", node="b", cpu=4, priority=2000), shown(urgent(), "b"), live=True)
    assert evicts(scene, urgent(), victim)
    scene.put(shown(urgent(), "", "SchedulerError"))
    scene.remove(victim)
    assert not scene.fits(urgent("equal"))


def test_a_place_moves_to_the_node_on_which_a_bind_has_failed(emptied):
    emptied.put(node("b"))
    assert emptied.reserve(urgent(), "b") is None
    emptied.put(pod("lower", node="a", cpu=4))
    emptied.extender.reservations.rejected(emptied.extender.reservations[uid("urgent")])
    emptied.put(shown(urgent(), "", "SchedulerError"))
    assert not emptied.fits(urgent("equal"))


def test_a_preemptor_whose_nomination_was_cleared_is_given_its_own_place_and_no_other_pods(emptied):
    emptied.put(node("b"), shown(urgent("lower", priority=500), "b"), shown(urgent(), "", "SchedulerError"))
    assert emptied.fits(urgent()) == {"a"}
    assert emptied.fits(urgent(), ["b"]) == {"b"}


@pytest.mark.parametrize("filters", [ONE_PER_ZONE, []], ids=["held", "not held"])
@pytest.mark.parametrize("evicted", [False, True])
def test_a_pod_is_not_sent_back_for_ever_to_a_node_where_its_volume_cannot_be_made(filters, evicted):
    """From Kubernetes 1.35, the scheduler nominates any pod to its node while it waits for a volume."""
    waiting = urgent(labels=WEB, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    scene = World({"filters": filters}, *(node(name, labels={"zone": name}) for name in "ab"), waiting, live=True)
    if evicted:
        scene.put(victim := pod("victim", node="a", cpu=4))
        assert evicts(scene, waiting, victim)
        scene.remove(victim)
    passed = [scene.fits(waiting, ["a"])]
    for _ in range(40 if evicted else 3):
        fails_on(scene, waiting, "a")
        scene.catch_up(after=10)
        passed.append(scene.fits(waiting))
    assert "b" in set().union(*passed)
    assert not evicted or passed[1] == {"a"}


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    ],
    ids=["for a plugin", "for a device", "for a volume"],
)
def test_a_waiting_pod_that_may_have_evicted_through_another_replica_is_sent_back_once(spec):
    waiting = urgent(**spec)
    scene = World({}, node("a"), node("b"), waiting, live=True)
    fails_on(scene, waiting, "a")
    assert scene.fits(waiting) == {"a"}
    for _ in range(2):
        fails_on(scene, waiting, "a")
        assert scene.fits(waiting) == {"a", "b"}
        assert scene.fits(urgent("equal")) == {"b"}


def test_it_is_sent_back_again_if_it_got_as_far_as_bind():
    scene = World({}, node("a"), node("b"), urgent(), live=True)
    fails_on(scene, urgent(), "a")
    assert scene.reserve(shown(urgent(), "a"), "a") is None
    scene.extender.reservations.rejected(scene.extender.reservations[uid("urgent")])
    fails_on(scene, urgent(), "a")
    assert scene.fits(urgent()) == {"a"}


@pytest.mark.parametrize("lands", [True, False])
def test_a_place_is_lost_to_a_higher_pod_only_once_its_bind_has_succeeded(emptied, lands):
    reservations = emptied.extender.reservations
    emptied.put(node("b"), elsewhere := pod("elsewhere", node="b", cpu=4))
    assert emptied.reserve(urgent("higher", priority=2000), "a") is None
    emptied.catch_up(after=5)
    assert not emptied.fits(urgent("equal"))
    assert not evicts(emptied, urgent(), elsewhere)
    (reservations.accepted if lands else reservations.rejected)(reservations[uid("higher")])
    assert not emptied.fits(urgent("equal"))
    assert evicts(emptied, urgent(), elsewhere) if lands else emptied.fits(urgent()) == {"a"}


def test_a_preemptor_that_was_deferred_on_its_own_node_is_woken_for_that_node():
    first, higher = urgent(cpu=2), urgent("higher", cpu=2, priority=2000)
    victims, kept = [pod(f"victim-{i}", node="a", cpu=2) for i in range(2)], pod("kept", node="b", cpu=4, labels=WEB)
    scene = world({"protect": [{"match": {"podSelector": "app=web"}}]}, *victims, kept, first, higher, live=True)
    assert evicts(scene, first, victims[0])
    scene.put(shown(first, "a"))
    scene.remove(victims[0])
    scene.catch_up(after=5)
    scene.extender.nominations.expect(record(higher), "a")
    assert not evicts(scene, first, victims[1], kept)
    scene.put(urgent("higher", cpu=2, priority=2000, node="a"))
    assert scene.could_be_woken_for(first) == {"a"}


def test_a_preemptor_is_woken_for_victims_that_the_scheduler_did_not_evict_after_all():
    victim, kept = pod("victim", node="a", cpu=4), pod("kept", node="b", cpu=4, labels=WEB)
    scene = world({"protect": [{"match": {"podSelector": "app=web"}}]}, victim, kept, urgent(), live=True)
    assert evicts(scene, urgent(), victim, kept)
    scene.cluster.freshness.behind = {"Pod"}
    assert not evicts(scene, urgent(), victim, kept)
    scene.cluster.freshness.behind = set()
    scheduler_did_nothing(scene)
    assert scene.could_be_woken_for(urgent()) == {"a"}


class TestAHigherPodsReply:
    """It names the emptied node, or one under the same limit. The scheduler may reject it, or never get it."""

    @pytest.fixture(params=["a", "b"], ids=["on its node", "under its limit"])
    def scene(self, request):
        self.first, self.higher = urgent(cpu=2, labels=WEB), urgent("higher", priority=2000, labels=WEB)
        self.elsewhere, self.node = pod("elsewhere", node="c", cpu=4), request.param
        running = {name: pod(f"on-{name}", node=name, cpu=cpu) for name, cpu in (("a", 2), ("b", 4))}
        nodes = [node(name, labels={"zone": zone}) for name, zone in ("a1", "b1", "c2")]
        pods = [victim := pod("victim", node="a", cpu=2), *running.values(), self.elsewhere, self.first, self.higher]
        scene = World({"filters": ONE_PER_ZONE}, *nodes, *pods, live=True)
        assert evicts(scene, self.first, victim)
        scene.put(shown(self.first, "a"))
        scene.remove(victim)
        scene.catch_up(after=5)
        assert evicts(scene, self.higher, running[self.node])
        assert not scene.fits(self.first, ["a"])
        scene.catch_up(after=2)
        assert not evicts(scene, self.first, self.elsewhere)
        return scene

    async def test_the_place_is_still_there_if_the_scheduler_does_not_act_on_it(self, scene):
        assert await written(scene) == []
        scene.fits(pod("other"))  # Any call reviews the nominations.
        scheduler_did_nothing(scene)
        assert scene.fits(self.first) == {"a"}

    def test_no_lower_pod_gets_the_place_meanwhile(self, scene):
        scene.catch_up(after=8)
        scene.fits(pod("other"))
        scheduler_did_nothing(scene, after=0)
        assert not scene.fits(pod("lower", cpu=2), ["a"])

    def test_the_place_is_lost_once_the_watch_shows_the_nomination(self, scene):
        scene.put(shown(self.higher, self.node))
        assert scene.could_be_woken_for(self.first) == {"c"}
        assert evicts(scene, self.first, self.elsewhere)


@pytest.mark.parametrize("status", [200, 409])
async def test_the_waker_nominates_a_preemptor_only_to_its_own_place_and_never_gives_that_up(emptied, status):
    emptied.put(shown(urgent()), node("roomy", cpu=64), node("full", cpu=1))
    assert not emptied.fits(urgent(), ["full"])
    assert await written(emptied, status) == ["a"] * (status == 200)
    emptied.catch_up(after=15)
    assert not emptied.fits(urgent("equal"), ["a"])


def test_a_pod_that_is_nominated_to_a_preemptors_room_does_not_oust_it(emptied):
    emptied.put(newcomer := shown(urgent("equal"), "a"))
    emptied.catch_up(after=2)
    assert not emptied.fits(newcomer)
    assert emptied.fits(urgent()) == {"a"}


class TestTwoPreemptorsOnOneNode:
    """The first one's victim has gone, and the scheduler has yet to evict the second one's."""

    @pytest.fixture
    def scene(self):
        victims = [pod(f"victim-{i}", node="a", cpu=2) for i in range(2)]
        self.first, self.elsewhere = urgent("first", cpu=2, labels=WEB), pod("elsewhere", node="c", cpu=4)
        nodes = [node(name, labels={"zone": zone}) for name, zone in ("a1", "b1", "c2")]
        scene = World({"filters": ONE_PER_ZONE}, *nodes, *victims, self.elsewhere, live=True)
        assert evicts(scene, self.first, victims[0])
        scene.put(shown(self.first, "a"))
        scene.remove(victims[0])
        scene.catch_up(after=5)
        assert evicts(scene, urgent("second", cpu=2), victims[1])
        scene.catch_up(after=1)
        return scene

    def test_the_first_keeps_its_place_under_a_limit(self, scene):
        assert not scene.fits(pod("lower", labels=WEB), ["b"])

    def test_the_first_waits_for_the_seconds_victim(self, scene):
        assert not evicts(scene, self.first, self.elsewhere)


def test_nobody_is_evicted_if_the_cache_catches_up_between_filter_and_preempt():
    first, second = pod("first", node="a", cpu=4), pod("second", node="b", cpu=4)
    scene = world({}, first, second, urgent(), live=True)
    assert evicts(scene, urgent(), first)
    scene.put(shown(urgent(), "a"))
    assert not scene.fits(urgent(), ["a"])  # The scheduler has seen the victim go, and the cache has not.
    scene.remove(first)
    scene.catch_up(after=4)
    assert not evicts(scene, urgent(), second)
    assert evicts(scene, urgent(), second)  # With no filter call before it, so the scheduler no longer offers a.


class TestBesideAGang:
    def start(self, gang_priority):
        nodes = [*rack("a", 1, gpus=2, labels={"zone": "1"}), *rack("b", 1, gpus=0, labels={"zone": "1"})]
        victims = [filler("a0", name=name) for name in ("first", "second")]
        self.preemptor = pod("preemptor", requests={"nvidia.com/gpu": 1}, priority=100, labels=WEB)
        members = job("g", 1, priority=gang_priority)
        return Stage({"preempt": True}, *nodes, *victims, self.preemptor, *members, filters=ONE_PER_ZONE)

    @pytest.mark.parametrize("gang_priority", [50, 100])
    def test_a_plan_whose_victims_still_run_leaves_a_preemptor_its_place(self, gang_priority):
        stage = self.start(gang_priority)
        stage.remove(filler("a0", name="first"))
        stage.put(shown(self.preemptor, "a0"))
        assert stage.plan() == {"g-0": "a0"}
        assert stage.victims("g") == ["second"]
        stage.catch_up(after=1)
        assert not stage.fits(pod("equal", priority=100, labels=WEB), ["b0"])

    @pytest.mark.parametrize(("nominated", "yields"), [("a0", False), ("", True)])
    def test_a_plan_does_not_yield_to_a_preemptor_that_has_only_to_wait_for_its_own_victim(self, nominated, yields):
        preemptor, victim = shown(single("preemptor", priority=100), nominated), filler("a0", terminating=True)
        stage = Stage({"preempt": True}, *rack("a", 1, gpus=2), victim, preemptor, *job("g", 1, priority=50))
        assert stage.plan() == {"g-0": "a0"}
        assert bool(stage.fits(preemptor)) == yields
        assert bool(stage.held()) != yields
        stage.remove(victim)
        assert stage.fits(preemptor) == {"a0"}

    def test_a_plan_counts_a_pod_that_was_nominated_during_its_search(self, monkeypatch):
        monkeypatch.setattr("extender.engine.gangs.search._SLICE", -1)  # A pause at every step.
        stage = self.start(100)
        stage.remove(filler("a0", name="first"))
        steps = Planning(stage.extender).round()
        next(steps)
        assert not stage.held()
        stage.put(shown(self.preemptor, "a0"))
        at_once(steps)
        assert not stage.held()

    @pytest.mark.parametrize(("priority", "kept"), [(100, True), (99, False)])
    def test_nodes_are_not_closed_to_a_pod_of_equal_priority_that_is_nominated_there(self, priority, kept):
        waiting = shown(pod("preemptor", requests={"nvidia.com/gpu": 1}, priority=priority), "a0")
        stage = Stage({"holdAfter": "1s"}, *rack("a", 1, gpus=2), filler("a0"), *job("g", 2, priority=100))
        stage.plan(after=2)
        assert not stage.fits(pod("other", priority=100))
        assert bool(stage.fits(waiting)) == kept

    def test_nor_to_one_whose_nomination_has_since_been_cleared(self):
        preemptor, victim = single("preemptor", priority=100), filler("a0", name="victim")
        objects = [*rack("a", 1, gpus=3), filler("a0", gpus=2), *job("g", 1, gpus=2, priority=100)]
        stage = Stage({"holdAfter": "1s"}, *objects, victim, preemptor)
        assert stage.preempt(preemptor, a0=["victim"])
        stage.put(shown(preemptor, "a0"))
        stage.remove(victim)
        stage.plan(after=3)
        assert stage.cluster.closure.nodes == {"a0"}
        stage.put(*rack("b", 1), filler("b0", name="elsewhere"), shown(preemptor, "", "SchedulerError"))
        stage.catch_up(after=2)
        assert stage.fits(preemptor) == {"a0"}
        assert stage.reserve(preemptor, "a0") is None


@pytest.mark.parametrize("failure", ["call", "bind"])
@pytest.mark.parametrize("mode", ["Audit", "Enforce"], ids=["in Audit", "beyond its gang's size"])
def test_a_member_that_is_placed_as_an_ordinary_pod_keeps_its_place_like_one(mode, failure):
    preemptor, victim = member("g", 1, 1, priority=100), filler("a0")
    started = member("g", 0, 1, priority=100, node="b0")
    stage = Stage({"mode": mode, "preempt": True}, *rack("a", 1), *rack("b", 1), started, victim, preemptor)
    stage.plan()
    assert stage.preempt(preemptor, a0=["on-a0"])
    stage.put(shown(preemptor, "a0"))
    stage.remove(victim)
    if failure == "bind":
        stage.put(*rack("c", 1))
        assert stage.reserve(preemptor, "c0") is None
        stage.put(filler("a0", name="lower"))
        stage.extender.reservations.rejected(stage.extender.reservations[uid("g-1")])
    stage.put(shown(preemptor, "", "SchedulerError"))
    assert not stage.fits(single("equal", priority=100))
