"""The first binds of a replica, whose cache may lack those of the last leader."""

import asyncio
import time

import pytest

from extender.apiserver.bindings import TIMEOUT
from tests.builders import node, pod
from tests.gangs.jobs import member
from tests.inprocess import eventually
from tests.sources.scripted import Gate, status

ONE_PER_NODE = {"filters": [{"type": "PodLimit", "max": 1}]}
OURS, NEXT = pod("ours"), pod("next")


async def hold_watch(api):
    await eventually(lambda: api.is_watched("Pod"))
    api.silence("Pod")
    api.always["watch pods"] = Gate()


@pytest.fixture(params=[{}, {"gangs": {}}], ids=["no gangs", "gangs"])
async def behind(api, start, request):
    """An extender that has seen no bind yet. Its watch has yet to show that another replica has filled node `a`."""
    api.put(node("a"), node("b"), pod("theirs"), OURS, NEXT)
    extender = await start(ONE_PER_NODE | request.param)
    await hold_watch(api)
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


async def test_the_wait_for_the_watch_comes_off_the_time_of_the_write(api, behind):
    timeouts = []

    async def noted(request, proceed):
        timeouts.append(float(request.query["timeout"].removesuffix("s")))
        return await proceed()

    api.always["create pods/binding"] = noted
    call = asyncio.create_task(behind.bind(OURS, "b"))
    await eventually(lambda: behind.cluster.assumed)
    waiting_since = time.monotonic()
    await eventually(lambda: time.monotonic() > waiting_since + 0.3)
    api.always["watch pods"].open()
    assert await call == ""
    assert timeouts[0] <= TIMEOUT - 0.3


async def test_a_member_beyond_its_gangs_size_also_counts_while_it_waits(api, start):
    surplus = member("g", 1, 1, gpus=0)
    api.put(node("a"), node("b"), member("g", 0, 1, gpus=0, node="a"), surplus, NEXT)
    extender = await start(ONE_PER_NODE | {"gangs": {}})
    await hold_watch(api)
    call = asyncio.create_task(extender.bind(surplus, "b"))
    await eventually(lambda: extender.cluster.assumed)
    assert not api.node_of("g-1")
    assert await extender.fits(NEXT, "b") == []
    api.always["watch pods"].open()
    assert await call == ""


async def test_a_pod_waits_for_a_sibling_that_it_needs_only_because_of_the_last_leaders_binds(api, start):
    def web(name, **fields):
        return pod(name, owner="ReplicaSet/web", **fields)

    api.put(node("spot"), node("steady"), web("old", node="steady"), web("theirs"), web("inside"), web("outside"))
    extender = await start({"filters": [{"type": "Share", "names": ["spot"], "max": "50%"}]})
    await hold_watch(api)
    api.put(web("theirs", node="spot"))
    gate = Gate()

    async def rejected():
        return status(403)

    async def fails_for_outside(request, proceed):
        return await (gate(request, rejected) if "/outside/" in request.path else proceed())

    api.always["create pods/binding"] = fails_for_outside
    inside = asyncio.create_task(extender.bind(web("inside"), "spot"))
    outside = asyncio.create_task(extender.bind(web("outside"), "steady"))
    await eventually(lambda: len(extender.cluster.assumed) == 2)
    api.always["watch pods"].open()
    assert "passes only once other pods" in await inside
    gate.open()
    assert await outside
    assert not api.node_of("inside")
