"""Nobody is evicted on the word of a cache that is behind."""

import pytest

from extender.sources.kinds import KINDS
from tests.builders import node, pod, uid
from tests.inprocess import eventually
from tests.sources.scripted import Gate, answer

VICTIMS = {name: pod(f"on-{name}", node=name, cpu=4) for name in "abc"}
URGENT = pod("urgent", cpu=4, priority=9)
WAKE = "patch pods/status"


@pytest.fixture
async def extender(api, start):
    api.put(*map(node, VICTIMS), *VICTIMS.values(), URGENT)
    extender = await start()
    await eventually(lambda: all(map(api.is_watched, ("Pod", "Node", "PodDisruptionBudget"))))
    await eventually(lambda: not extender.cluster.freshness.behind)
    api.requests[WAKE].clear()
    return extender


async def evicts_on(extender, nodes, preemptor=URGENT):
    victims = {name: {"Pods": [{"UID": uid(f"on-{name}")}]} for name in nodes}
    reply = await extender.call("preempt", {"Pod": preemptor, "NodeNameToMetaVictims": victims})
    return "".join(reply["NodeNameToMetaVictims"])


@pytest.mark.parametrize("first", ["a", "ab"], ids=["one node", "a tie"])
async def test_no_second_victim_until_the_watch_shows_the_first_gone(api, extender, first):
    api.delivering.clear()
    assert await evicts_on(extender, first) == first
    api.put(URGENT | {"status": {"nominatedNodeName": "a"}})
    api.delete(VICTIMS["a"])
    for _ in range(2):
        assert await extender.fits(URGENT, "a") == []
        assert await evicts_on(extender, "bc") == ""
        extender.cluster.clock.skip(400)
        await eventually(lambda: not extender.service.extender.evictions.overdue())

    api.delivering.set()
    await eventually(lambda: api.requests[WAKE])
    assert await extender.fits(URGENT, "a") == ["a"]


@pytest.mark.parametrize("first", ["a", "ab"], ids=["one node", "a tie"])
async def test_a_pod_whose_victims_were_not_evicted_is_woken_to_try_again(api, extender, first):
    assert await evicts_on(extender, first) == first
    assert await evicts_on(extender, "c") == ""
    await eventually(lambda: api.requests[WAKE])
    assert await evicts_on(extender, "c") == "c"


async def test_the_same_victims_may_be_named_again_at_once(extender):
    assert await evicts_on(extender, "a") == "a"
    assert await evicts_on(extender, "abc") == "a"


async def test_a_scheduler_that_still_sees_the_first_victim_gets_no_second(api, extender):
    assert await evicts_on(extender, "a") == "a"
    api.delete(VICTIMS["a"])
    await eventually(lambda: not extender.cluster.pods_on("a"))
    extender.cluster.clock.skip(60)
    assert await evicts_on(extender, "abc") == ""


async def test_a_preemptor_whose_room_was_taken_may_preempt_again(api, extender):
    assert await evicts_on(extender, "a") == "a"
    api.put(pod("on-a", node="a", cpu=4, terminating=True), pod("usurper", node="a", cpu=4, priority=99))
    await eventually(lambda: extender.cluster.pod("default", "usurper"))
    assert await evicts_on(extender, "b") == "b"


@pytest.mark.parametrize("kind", ["Pod", "Node", "PodDisruptionBudget"])
@pytest.mark.parametrize("fault", ["relist", "revoked"])
async def test_nobody_is_evicted_while_a_kind_is_behind_and_the_pod_is_woken_after(api, extender, kind, fault):
    resource, listing = KINDS[kind].resource, Gate()
    if fault == "relist":
        api.once[f"list {resource}"].append(listing)
        api.expire(kind)
    else:
        api.always[f"watch {resource}"] = answer(403)
        api.send(kind, None)
    await eventually(lambda: extender.metric("extender_cache_behind", kind=kind))
    assert await evicts_on(extender, "a") == ""

    listing.open()
    api.always.clear()
    await eventually(lambda: api.requests[WAKE])
    assert await evicts_on(extender, "a") == "a"


async def test_a_silent_watch_is_replaced_when_the_scheduler_sees_room(api, extender):
    api.silence("Pod")
    api.delete(VICTIMS["a"])
    assert await extender.fits(URGENT, "a") == []
    assert await evicts_on(extender, "bc") == ""
    await eventually(lambda: api.requests[WAKE], timeout=15)  # The silent watch had at least 20 s to run.
    assert await extender.fits(URGENT, "a") == ["a"]


async def test_a_replica_that_takes_over_catches_up_before_it_binds_under_a_limit(api, start):
    api.put(node("a"), node("b"), pod("first"), pod("second"), third := pod("third"))
    extender = await start({"filters": [{"type": "PodLimit", "max": 1}]})
    api.put(pod("first", node="a"))
    await eventually(lambda: extender.cluster.pods_on("a"))
    api.silence("Pod")
    api.put(pod("second", node="b"))
    assert await extender.bind(third, "b")
    assert api.node_of("third") is None


async def test_a_hold_ends_when_the_scheduler_has_stopped_waiting_for_volumes(api, start):
    held = pod("held", volumes=[{"name": "data", "ephemeral": {"volumeClaimTemplate": {}}}])
    api.put(node("a"), held)
    extender = await start({"filters": [{"type": "PodLimit", "max": 1}]})
    assert await extender.fits(held, "a") == ["a"]
    extender.cluster.clock.skip(590)
    assert not extender.service.extender.reservations.overdue()
    assert await extender.fits(pod("next"), "a") == []
    assert await extender.metric("extender_pods_held") == 1
    extender.cluster.clock.skip(10)
    await eventually(lambda: extender.fits(pod("next"), "a"))


async def test_nobody_is_evicted_until_the_watch_has_passed_a_takeover(api, extender):
    api.put(pod("theirs"), ours := pod("ours"))
    api.put(pod("theirs", node="a"))
    await eventually(lambda: len(extender.cluster.pods_on("a")) == 2)
    api.always["watch pods"] = held = Gate()
    assert await extender.bind(ours, "b") == ""
    assert await evicts_on(extender, "c") == ""
    held.open()
    await eventually(lambda: api.requests[WAKE])
    assert await evicts_on(extender, "c") == "c"


async def test_a_preemption_can_be_the_first_call_after_a_takeover(api, extender):
    extender.service.binder.takeover.stand_by()
    api.always["watch pods"] = held = Gate()
    assert await evicts_on(extender, "c") == ""
    held.open()
    await eventually(lambda: api.requests[WAKE])
    assert await evicts_on(extender, "c") == "c"
