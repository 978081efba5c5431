"""Planning gangs in the background, and for the calls that wait on a plan."""

import asyncio
import logging
from typing import TypeVar

from extender.engine.gangs.search import Steps
from extender.kube.pod import Pod
from extender.scheduling.extender import Extender
from extender.scheduling.gangs.outlook import Outlook, outlook
from extender.scheduling.gangs.planning import Planning
from extender.scheduling.takeover import Takeover
from extender.support.clock import wait_until

log = logging.getLogger(__name__)
T = TypeVar("T")

_ROUND = 0.1
_BETWEEN_ROUNDS = 0.01  # A job's pods come in a burst, and one round will do for several.
_PAUSE = 0.001  # A call takes several turns of the event loop, and all of them should fit into one pause.
_CALL_WAITS = 0.05
_SCRIPTED_CALL_WAITS = 8
_AFTER_FAILURE = 1


class GangPlanner:
    """Runs the rounds of planning. It sleeps for as long as the policy has no gangs."""

    def __init__(self, extender: Extender, takeover: Takeover) -> None:
        self._extender, self._cluster, self._gangs = extender, extender.cluster, extender.gangs
        self._takeover = takeover
        self._planning = False

    async def run(self) -> None:
        gangs, planning = self._gangs, Planning(self._extender)
        gangs.gathered = False  # Pods may have been listed before their namespaces.
        try:
            while not self._extender.policy.gangs:
                await self._until_needed()
            # Bindings of the last leader that the watch has yet to show would make a gang look unstarted.
            await self._takeover.begin_to_lead()
            self._planning = True
            while True:
                try:
                    if self._extender.policy.gangs:
                        await _in_slices(planning.round())
                except Exception:
                    log.exception("internal error", extra={"controller": "gangs"})
                    await asyncio.sleep(_AFTER_FAILURE)
                await asyncio.sleep(_BETWEEN_ROUNDS)
                await self._until_needed()
        finally:
            self._planning = False
            gangs.stand_down("was being placed by an extender that stopped, or no longer leads")

    async def await_plan(self, pod: Pod) -> bool:
        """Give a member's gang a moment to be planned, which spares the pod a refusal. True if it has waited."""
        gang, clock = self._gangs.asked_about(pod), self._cluster.clock
        if not (self._planning and gang and gang.request) or gang.judged.is_set() or pod.uid not in gang.members:
            return False
        if self._cluster.freshness.live and clock() < gang.backoff.not_before:
            return False
        self._gangs.signals.to_plan.set()
        seconds = _CALL_WAITS if self._cluster.freshness.live else _SCRIPTED_CALL_WAITS
        await wait_until(clock, clock() + seconds, gang.judged)
        return True

    async def outlook(self, pod: Pod) -> Outlook | None:
        return await _in_slices(outlook(self._extender, pod))

    async def _until_needed(self) -> None:
        gangs, clock = self._gangs, self._cluster.clock
        settings = self._extender.policy.gangs
        if gangs.by_key or (settings and settings.count.reads_namespace):
            await wait_until(clock, clock() + _ROUND, gangs.signals.to_plan)
        else:
            await gangs.signals.to_plan.wait()
        gangs.signals.to_plan.clear()


async def _in_slices(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
            await asyncio.sleep(_PAUSE)
    except StopIteration as done:
        result: T = done.value
        return result
    finally:
        steps.close()
