"""The writes for members of gangs: waking them for a plan, withdrawing nominations, and saying what they wait for."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import islice

from extender.apiserver.client import Api
from extender.apiserver.events import Events
from extender.apiserver.wakes import Wakes
from extender.controllers.rounds import run_rounds
from extender.scheduling.extender import Extender
from extender.scheduling.gangs.gang import UNPLANNED, Gang, Member, Plan, State
from extender.support.clock import wait_until

_ROUND = 0.1
_WRITES_AT_ONCE = 16
_WAKE_AGAIN_AFTER = 3
_AFTER_CONFLICT = 0.1
_SLOW_ROUND = 0.5
_NOTICES_PER_ROUND, _WITHDRAWALS_PER_ROUND = 20, 128
_SETTLES_IN = 1.5  # A cause that lasts no longer than this is not worth an event.

_Write = Callable[[], Awaitable[object]]


class GangWaker:
    """A plan holds room until its last member is placed, so its members are woken all at once, unlike other pods."""

    def __init__(self, extender: Extender, api: Api, results: Counter[str]) -> None:
        self._extender, self._cluster, self._gangs = extender, extender.cluster, extender.gangs
        self._wakes, self._events = Wakes(api, results), Events(api)

    async def run(self) -> None:
        while not self._extender.policy.gangs:
            await self._gangs.signals.enabled.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(run_rounds("gang wakes", 0, self._wake_when_due))
            tasks.create_task(run_rounds("waiting gangs", _SLOW_ROUND, self.tend_waiting))

    async def _wake_when_due(self) -> None:
        to_write, clock = self._gangs.signals.to_write, self._cluster.clock
        await (wait_until(clock, clock() + _ROUND, to_write) if self._gangs.planned else to_write.wait())
        to_write.clear()
        await self.wake_planned()

    async def wake_planned(self) -> None:
        due = [(gang, uid) for gang in self._gangs.planned.values() if gang.plan for uid in self._due(gang.plan)]
        await _write(iter([partial(self._wake, gang, uid) for gang, uid in due]))

    def _due(self, plan: Plan) -> list[str]:
        now = self._cluster.clock()
        return [uid for uid, when in plan.wake_at.items() if when <= now]

    async def _wake(self, gang: Gang, uid: str) -> None:
        """It is nominated too. The scheduler then tries that node first, and counts members against each other."""
        if not ((plan := gang.plan) and uid in plan.wake_at):
            return
        pod, node, clock = gang.members[uid].pod, plan.members[uid].node_name, self._cluster.clock
        must_preempt = gang.state is State.CLEARING and self._has_running_victims(plan, uid)
        plan.wake_at[uid] = again = clock() + _WAKE_AGAIN_AFTER
        if gang.state is State.CLEARING and pod.nominated_node == node and not must_preempt:
            return
        done = await self._wakes.wake(pod, node, clock(), refused_by_scheduler=must_preempt)
        if not done and plan.wake_at.get(uid) == again:
            plan.wake_at[uid] = clock() + _AFTER_CONFLICT * (1 + 2 * (clock() - gang.status_since))

    def _has_running_victims(self, plan: Plan, uid: str) -> bool:
        node = plan.members[uid].node_name
        running = self._cluster.pods_on(node)
        return any(each in plan.victims and not pod.terminating for each, pod in running.items())

    async def tend_waiting(self) -> None:
        """For the members that are in no plan."""
        if not (settings := self._extender.policy.gangs) or settings.audit:
            return
        names = self._extender.scheduler_names or {"default-scheduler"}
        waiting = [
            (gang, member)
            for gang in self._gangs.by_key.values()
            if gang.state is not State.WHOLE and gang.status is not UNPLANNED
            for member in gang.members.values()
            if member.pod.scheduler_name in names and not _is_planned(gang, member)
        ]
        # A nomination holds room in the scheduler. It is left from a plan that has ended, here or in another process.
        nominated = (partial(self._withdraw, gang, each) for gang, each in waiting if each.pod.nominated_node)
        await _write(islice(nominated, _WITHDRAWALS_PER_ROUND))
        notices = (partial(self._tell, gang, each) for gang, each in waiting if self._is_uninformed(gang, each))
        await _write(islice(notices, _NOTICES_PER_ROUND))

    async def _withdraw(self, gang: Gang, member: Member) -> None:
        if not _is_planned(gang, member):
            await self._wakes.withdraw_nomination(member.pod)

    def _is_uninformed(self, gang: Gang, member: Member) -> bool:
        settled = self._cluster.clock() >= max(gang.status_since + _SETTLES_IN, member.quiet_until)
        return settled and not gang.plan and member.told != gang.status.cause and member.pod.uid in gang.members

    async def _tell(self, gang: Gang, member: Member) -> None:
        """On a full cluster the scheduler calls no filter, and its own event says nothing of the gang."""
        now = self._cluster.clock()
        if member.told_by_filter:  # Its condition has an old cause, which only the scheduler can replace.
            member.told_by_filter, member.quiet_until = False, now + _SETTLES_IN
            await self._wakes.wake(member.pod, "", now)
        else:
            member.told = gang.status.cause
            await self._events.warn(member.pod, "GangWaiting", gang.status.sentence(gang.key), now)


def _is_planned(gang: Gang, member: Member) -> bool:
    return gang.plan is not None and member.pod.uid in gang.plan.members


async def _write(writes: Iterator[_Write]) -> None:
    async def work() -> None:
        for write in writes:
            await write()

    await asyncio.gather(*(work() for _ in range(_WRITES_AT_ONCE)))
