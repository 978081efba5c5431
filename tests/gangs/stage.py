"""A World in which the test runs the rounds of planning, and plays the scheduler."""

import asyncio
from collections import Counter

from msgspec.structs import replace

from extender.apiserver.errors import ApiError
from extender.controllers.gang_waker import GangWaker
from extender.engine.preemption.decision import Proposal
from extender.protocol.calls import Binding
from extender.scheduling.binder import Binder
from extender.scheduling.gangs.planning import Planning
from extender.sources.base import Source
from extender.support.pacing import at_once
from tests.builders import uid
from tests.engines import World, record
from tests.gangs.jobs import name_of


class ApiServer(Source):
    """Takes Bindings and nominations, and its watch shows them at once."""

    has_cluster = True

    def __init__(self, cluster):
        super().__init__(cluster)
        self.api = self
        self.failing = {}  # By pod: the status with which its Binding fails.

    async def fetch_pod(self, namespace, name):
        return self.cluster.pod(namespace, name)

    async def call(self, method, path, *, body, **_):
        pod = self.cluster.pod("default", path.split("/")[-2])
        if method == "PATCH":
            if "status" in body:
                self.cluster.set_pod(replace(pod, nominated_node=body["status"]["nominatedNodeName"] or ""))
        elif pod.name in self.failing:
            raise ApiError("the Binding failed", self.failing[pod.name])
        else:
            self.cluster.set_pod(replace(pod, node_name=body["target"]["name"]))
        return pod.raw


class Stage(World):
    def __init__(self, gangs, *objects, **policy):
        super().__init__({"gangs": gangs, **policy}, *objects, live=True)
        self.gangs = self.extender.gangs
        self.api = ApiServer(self.cluster)
        self.binder = Binder(self.extender, self.api)

    def plan(self, after=0):
        """Returns the node of each pod that has a reservation."""
        self.catch_up(after + 0.5)
        self.gangs.signals.room_freed = True
        for gang in self.gangs.by_key.values():
            gang.rests_until = 0  # How long the last round took on this machine must not put this one off.
        at_once(Planning(self.extender).round())
        return self.held()

    async def wake(self):
        """Runs a round of the writes to members, and returns the nominated node of each pod that then has one."""
        waker = GangWaker(self.extender, self.api, Counter())
        await waker.wake_planned()
        await waker.tend_waiting()
        return {each.name: each.nominated_node for each in self.cluster.nominated.values()}

    def held(self):
        return {each.name: each.node_name for each in self.cluster.assumed.values()}

    def bound(self):
        return {name: each.node_name for name, each in self.cluster.pods["default"].items() if each.node_name}

    def victims(self, gang):
        plan = self.gangs.by_key["default", gang].plan
        return plan and sorted(each.name for each in plan.victims.values())

    def reason(self, pod):
        (reason,) = set(self.refusals(pod).values())
        return reason

    def preempt(self, pod, **victims):
        """Takes the scheduler's victims by node, and returns those of the reply."""
        proposals = {node: Proposal([uid(name) for name in names]) for node, names in victims.items()}
        chosen = self.extender.preempt(record(pod), proposals).chosen
        return {each.node: sorted(victim.name for victim in each.victims) for each in chosen}

    async def send(self, pod, hung_up=lambda: False):
        """Filters the pod, and returns its bind call once that has got as far as it can."""
        (node,) = self.fits(pod)
        binding = Binding(namespace="default", name=name_of(pod), uid=pod["metadata"]["uid"], node=node)
        call = asyncio.create_task(self.binder.bind(binding, hung_up))
        for _ in range(10):
            await asyncio.sleep(0)
        return call
