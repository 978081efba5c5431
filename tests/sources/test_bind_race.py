import asyncio

import pytest

from tests.builders import node, pod
from tests.inprocess import Clock, eventually

PODS = [pod(f"p-{number}", cpu=1) for number in range(3)]


@pytest.fixture
async def extender(api, start):
    api.put(node("a"), node("b"), *PODS)
    return await start({"scores": [{"type": "Resources", "strategy": "MostAllocated"}]}, clock=Clock(stopped=True))


async def scores(extender, pod):
    return [each["Score"] for each in await extender.call("prioritize", {"Pod": pod, "NodeNames": ["a", "b"]})]


def times_scored(extender):
    return sum(extender.service.extender.stats.rules["score", "Resources"].counts)


async def test_packing_follows_a_bind_that_the_next_pod_has_overtaken(extender):
    assert await scores(extender, PODS[0]) == [0, 0]
    second = asyncio.create_task(scores(extender, PODS[1]))
    await eventually(lambda: times_scored(extender) == 2)
    assert await extender.bind(PODS[0], "b") == ""
    assert await second == [0, 10]


async def test_a_scheduler_that_sends_no_binds_is_waited_for_once(extender):
    assert await scores(extender, PODS[0]) == [0, 0]
    second = asyncio.create_task(scores(extender, PODS[1]))
    await eventually(lambda: times_scored(extender) == 2)
    extender.cluster.clock.skip(0.1)
    assert await second == [0, 0]
    assert await asyncio.wait_for(scores(extender, PODS[2]), 20) == [0, 0]


async def test_a_shortlist_follows_a_bind_that_the_next_pod_has_overtaken(api, start):
    api.put(node("a"), node("b"), *PODS)
    policy = {"shortlist": "Best", "scores": [{"type": "Resources", "strategy": "MostAllocated"}]}
    extender = await start(policy, clock=Clock(stopped=True))
    assert await extender.fits(PODS[0], "ab") == ["a", "b"]
    second = asyncio.create_task(extender.fits(PODS[1], "ab"))
    assert not (await asyncio.wait([second], timeout=0.05))[0]
    assert await extender.bind(PODS[0], "b") == ""
    assert await second == ["b"]

    # One node brings no prioritize call, and here no bind call either: that is waited for once.
    third = asyncio.create_task(extender.fits(PODS[2], "ab"))
    assert not (await asyncio.wait([third], timeout=0.05))[0]
    extender.cluster.clock.skip(1)
    await eventually(third.done)
    assert await asyncio.wait_for(extender.fits(PODS[1], "ab"), 20) == ["b"]


@pytest.mark.parametrize("shortlist", [{}, {"shortlist": "Best"}])
async def test_a_call_about_other_nodes_waits_for_no_bind(api, start, shortlist):
    api.put(*map(node, "abcd"), *PODS)
    policy = {"scores": [{"type": "Resources", "strategy": "MostAllocated"}]} | shortlist
    extender = await start(policy, clock=Clock(stopped=True))  # So a wait would never end.
    for each, sample in zip(PODS, (["a", "b"], ["c", "d"]), strict=False):
        assert await asyncio.wait_for(extender.fits(each, sample), 20) == sample
        assert await asyncio.wait_for(extender.call("prioritize", {"Pod": each, "NodeNames": sample}), 20)
