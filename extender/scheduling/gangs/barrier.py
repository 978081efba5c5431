"""Holding each member's bind call until those of the whole gang have come."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager

from extender.kube.pod import Pod
from extender.scheduling.extender import Extender
from extender.scheduling.gangs.gang import Gang, Plan, State
from extender.support.clock import wait_until
from extender.support.pacing import paced

_POLL = 0.5
_WRITES_AT_ONCE = 32  # Hundreds of binds that all went on in one turn of the event loop would stall other calls.


class Barrier:
    """Owns the bind calls that wait. The scheduler keeps a pod's room for as long as its bind call is open."""

    def __init__(self, extender: Extender) -> None:
        self._extender, self._cluster, self._gangs = extender, extender.cluster, extender.gangs
        self._plans = extender.gangs.plans
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)

    @asynccontextmanager
    async def passed(self, pod: Pod, node: str, hung_up: Callable[[], bool]) -> AsyncIterator[str]:
        """Gives the reason against binding the pod, or nothing. The bind is to be made within the block."""
        gang = self._gangs.asked_about(pod)
        if not gang or not (plan := gang.plan) or pod.uid not in plan.members:
            # An earlier leader's plan may have sent it here. That is safe only if the gang has already started.
            yield "" if not gang or gang.lacks_plan_for_rest else gang.status.sentence(gang.key)
        elif node != plan.members[pod.uid].node_name:
            yield f"the plan of its gang has it on {plan.members[pod.uid].node_name}"
        elif error := await self._wait(gang, plan, pod, hung_up):
            yield error
        else:
            try:
                async with self._writes:
                    yield ""
            finally:
                # The scheduler tries a failed bind again after a pause, in which no other pod may take the room.
                if gang.plan is plan and pod.uid in plan.members:
                    self._plans.hold(gang, pod, node)

    async def _wait(self, gang: Gang, plan: Plan, pod: Pod, hung_up: Callable[[], bool]) -> str:
        clock = self._cluster.clock
        if gang.state is not State.STEERING:
            return "" if gang.state is State.COMMITTED else gang.status.sentence(gang.key)
        if not plan.first_bind_came:
            plan.first_bind_came, plan.deadline = True, clock() + self._gangs.settings.barrier_timeout
        plan.arrived[pod.uid] = hung_up
        plan.wake_at.pop(pod.uid, None)
        try:
            if len(plan.arrived) >= plan.quorum:
                await paced(self._open(gang, plan))
            while not await wait_until(clock, clock() + _POLL, plan.decided):
                # The scheduler fails a bind that it has given up on, and frees its room. It will send the pod again.
                if hung_up():
                    return "the scheduler hung up while the rest of the gang was awaited: raise its httpTimeout"
        finally:
            del plan.arrived[pod.uid]
        return plan.failure

    def _open(self, gang: Gang, plan: Plan) -> Iterator[None]:
        """Each bind filters its pod once more. A refusal then would split the gang, so all are filtered first."""
        for uid in list(plan.arrived):
            if plan.decided.is_set():
                return
            if not self._plans.still_passes(plan.members[uid]):
                self._plans.end(gang, "refused", "had a member whose node no longer passed")
            yield
        if not plan.decided.is_set() and sum(not hung_up() for hung_up in plan.arrived.values()) >= plan.quorum:
            self._plans.commit(gang)
