"""How attempts are counted, and what a new leader makes of the last one's."""

import asyncio
from collections import Counter

import pytest

from extender.controllers.autoscaling.stand_ins import StandInController
from tests.autoscaling.test_stand_ins import LISTED, NEVER, POOL, Scaling, many, terms
from tests.builders import namespace, node, pod
from tests.harness import wait_until

RULES = [NEVER | {"scaleUp": True}]
GOOD = {"v6": ""}


class Leader(Scaling):
    """Runs the real controller, and is its API server too."""

    def __init__(self, *objects, **settings):
        self.pods = {}
        super().__init__(RULES, node("a"), namespace("other"), *objects, **{"patience": "1m", "attempts": 1} | settings)
        self._controller = StandInController(self.extender, self, None, Counter())

    def put(self, *objects):
        self.pods |= {each["metadata"]["name"]: each for each in objects if each["kind"] == "Pod"}
        super().put(*objects)

    async def call(self, method, path, *, body=None, **_):
        name = path.removesuffix("/status").rpartition("/")[2]
        if method == "POST":
            self.put(body)
        elif method == "DELETE":
            self.remove(self.pods.pop(name))
        else:
            patched = self.pods[name]
            annotations = patched["metadata"].get("annotations", {}) | body.get("metadata", {}).get("annotations", {})
            patched["metadata"]["annotations"] = {key: value for key, value in annotations.items() if value}
            patched["status"] = body.get("status") or patched["status"]
            self.put(patched)
        return b"{}"

    def round(self, after=5):
        self.now += after
        asyncio.run(self._controller.round())
        return [each for name, each in sorted(self.pods.items()) if name.startswith("stand-in-")]

    def fail_over(self, *objects, **settings):
        successor = Leader(*self.pods.values(), *objects, **settings)
        successor.now = self.now
        return successor


def given_up_on(*pods):
    world = Leader()
    world.ask(*pods)
    assert world.round()
    assert not world.round(after=60)
    return world


def test_a_new_leader_does_not_ask_again_for_pods_that_were_given_up_on():
    world = given_up_on(web := pod("web")).fail_over()
    assert world.ask(web, pod("newer")) == [False, False]
    assert world.round() == world.round(after=600) == []
    assert "given up" in world.explain(web)["notes"][-1]


def test_the_api_server_keeps_that_over_a_restart(cluster):
    def policy(patience):
        settings = {"autoscaler": "Karpenter", "namespace": "default", "park": True, "holdNodes": False}
        return {"filters": RULES, "autoscaling": settings | {"patience": patience, "attempts": 1}}

    def is_annotated():
        return "scheduler-extender/gave-up" in cluster.pod("web")["metadata"].get("annotations", {})

    cluster.create(node("a"), pod("web"))
    extender = cluster.start(policy("1s"))
    wait_until(is_annotated, "the annotation")
    wait_until(lambda: not extender.metric("extender_stand_ins"), "the stand-in to go")
    asked = extender.logs().count("asking for a new node")
    extender.restart()
    wait_until(lambda: extender.metric("extender_pods_waiting_for_node", state="given_up"), "the scheduler to ask")
    assert extender.logs().count("asking for a new node") == asked == 1
    extender.reload(policy("1h"))
    wait_until(lambda: not is_annotated(), "the annotation to go")


def test_it_does_under_another_policy():
    world = given_up_on(web := pod("web")).fail_over(attempts=2)
    assert world.ask(web) == [True]
    assert len(world.round()) == 1
    assert not web["metadata"]["annotations"]


def test_it_does_once_a_new_node_takes_such_a_pod_and_so_does_the_leader_after_it():
    world = given_up_on(*(pods := many(2))).fail_over()
    world.ask(*pods)
    world.put(node("good", labels=GOOD, allocatable={"pods": "1"}))
    world.bind(pods[0], "good")
    assert list(map(terms, world.round())) == [[[f"{LISTED} good"]]]
    world.remove(world.pods.pop(world.round()[0]["metadata"]["name"]))
    assert world.fail_over(node("good", allocatable={"pods": "1"})).ask(pods[1]) == [True]


@pytest.mark.parametrize("order", [1, -1])
def test_one_namespace_cannot_claim_that_another_was_given_up_on(order):
    world = given_up_on(web := pod("web")).fail_over()
    world.ask(*[web, pod("theirs", namespace="other")][::order])
    assert world.round()


def test_stand_ins_outlast_an_outage_in_which_the_filter_calls_failed():
    world = Leader()
    world.ask(web := pod("web"))
    before = world.round()
    failure = {"type": "PodScheduled", "status": "False", "reason": "SchedulerError", "message": "connection refused"}
    web["status"]["conditions"] = [failure]
    world = world.fail_over(node("useless"))
    assert world.round() == before
    world.ask(web)
    assert world.round() == before


def test_an_attempt_is_carried_on_from_whichever_stand_in_is_left():
    world = Leader()
    world.ask(*(pods := many(2)))
    del world.pods[world.round()[0]["metadata"]["name"]]
    world = world.fail_over(node("useless"))
    world.ask(*pods)
    assert list(map(terms, world.round())) == [[[LISTED]]] * 2


def test_a_shape_spends_no_attempt_while_others_have_all_the_stand_ins():
    world = Scaling([POOL], node("a"), maxStandIns=1, patience="1m", attempts=1)
    world.ask(pod("web", cpu=1))
    world.round()
    world.ask(urgent := pod("urgent", cpu=2, priority=1))
    world.round(after=10)
    world.round(after=45)
    world.remove(urgent)
    (stand_in,) = world.round(after=10)
    assert stand_in["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "1000m"}


def test_a_useless_node_is_not_bought_again_for_each_pod_that_then_gets_an_old_one():
    world = Scaling([{"type": "PodLimit", "max": 1}, *RULES], node("a", labels=GOOD), old := pod("old", node="a"))
    world.ask(first := pod("first"))
    world.round()
    world.put(node("useless"))
    world.remove(old)
    world.bind(first, "a")
    world.ask(pod("second"))
    assert list(map(terms, world.round())) == [[[LISTED]]]


def test_a_pod_that_comes_at_the_end_of_an_abandoned_attempt_gets_a_whole_one():
    world = Scaling(RULES, node("a"), patience="1m", attempts=1)
    world.ask(first := pod("first"))
    world.round()
    world.remove(first)
    assert not world.round(after=55)
    world.ask(pod("second"))
    assert world.round(after=1)
    assert world.round(after=55)
    assert not world.round(after=10)


def test_but_not_if_that_attempt_has_brought_a_useless_node():
    world = Scaling(RULES, node("a"), patience="1m", attempts=1)
    world.ask(first := pod("first"))
    world.round()
    world.put(node("useless"))
    world.remove(first)
    assert not world.round(after=55)
    world.ask(pod("second"))
    assert list(map(terms, world.round(after=1))) == [[[LISTED]]]
    assert not world.round(after=10)
