"""The first binds of a replica, whose cache may lack those of the last leader."""

import asyncio

import pytest

from tests.builders import node, pod
from tests.inprocess import eventually
from tests.sources.scripted import Gate

ONE_PER_NODE = {"filters": [{"type": "PodLimit", "max": 1}]}
OURS, NEXT = pod("ours"), pod("next")


@pytest.fixture(params=[{}, {"gangs": {}}], ids=["no gangs", "gangs"])
async def behind(api, start, request):
    """An extender that has seen no bind yet. Its watch has yet to show that another replica has filled node `a`."""
    api.put(node("a"), node("b"), pod("theirs"), OURS, NEXT)
    extender = await start(ONE_PER_NODE | request.param)
    await eventually(lambda: api.is_watched("Pod"))
    api.silence("Pod")
    api.always["watch pods"] = Gate()
    api.put(pod("theirs", node="a"))
    return extender


async def test_nothing_is_bound_under_a_limit_while_the_watch_stays_silent(api, behind):
    assert "has not caught up" in await behind.bind(OURS, "a")
    assert api.node_of("ours") is None
    assert not behind.cluster.assumed


@pytest.mark.parametrize(("target", "bound"), [("a", None), ("b", "b")])
async def test_a_bind_that_waits_for_the_watch_counts_meanwhile_and_is_filtered_again(api, behind, target, bound):
    call = asyncio.create_task(behind.bind(OURS, target))
    await eventually(lambda: behind.cluster.assumed)
    assert await behind.fits(NEXT, target) == []
    api.always["watch pods"].open()
    assert ("no longer passes" in await call) == (bound is None)
    assert api.node_of("ours") == bound
    await eventually(lambda: not behind.cluster.assumed)
