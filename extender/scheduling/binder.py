"""The bind verb: filter again, reserve, and only then write."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from extender.apiserver.errors import ApiError
from extender.cache.tally import REQUESTS
from extender.cache.view import View
from extender.kube.meta import identify
from extender.kube.pod import Pod
from extender.protocol.calls import Binding
from extender.scheduling.annotations import binding_annotations
from extender.scheduling.bind_race import BindRace
from extender.scheduling.extender import Extender
from extender.scheduling.gangs.barrier import Barrier
from extender.scheduling.reservations import Reservation, State
from extender.scheduling.siblings import BINDING_WAIT, Siblings
from extender.scheduling.takeover import Takeover
from extender.sources.base import Source

if TYPE_CHECKING:
    from extender.apiserver.client import Api

log = logging.getLogger(__name__)

_HAND_OVER_TIMEOUT = 0.5
RESULTS = ("success", "duplicate", "refused", "error")


class Outcome(NamedTuple):
    result: str
    error: str = ""


_HUNG_UP = Outcome("error", "the scheduler had hung up, so the bind was not begun")
_NOT_CAUGHT_UP = Outcome("error", "the extender has just started or taken over, and its cache has not caught up")


def _no_longer_passes(node: str, reason: str) -> Outcome:
    return Outcome("refused", f"{node} no longer passes: {reason}")


class Binder:
    """Owns the bind calls under way, and reports what becomes of each write to the ledger."""

    def __init__(self, extender: Extender, source: Source) -> None:
        self._extender, self._source, self._cluster = extender, source, extender.cluster
        self._reservations = extender.reservations
        self._under_way: dict[str, tuple[Binding, asyncio.Task[Outcome]]] = {}
        self.race = BindRace(extender.cluster.clock)
        self.siblings = Siblings(extender)
        self._barrier = Barrier(extender)
        self.takeover = Takeover(extender, source)
        self.results: Counter[str] = Counter()

    async def bind(self, binding: Binding, hung_up: Callable[[], bool] = lambda: False) -> str:
        """The error, or nothing. Once the write has begun, it goes on even if the caller hangs up."""
        earlier, task = self._under_way.get(binding.uid, (None, None))
        if task is None:
            task = asyncio.create_task(self._bind(binding, hung_up), name=f"bind {binding.name}")
            self._under_way[binding.uid] = (binding, task)
            return (await asyncio.shield(task)).error
        if earlier != binding:
            return self._record(binding, Outcome("error", "the pod is already being bound to another node")).error
        error = (await asyncio.shield(task)).error
        return self._record(binding, Outcome("error", error) if error else Outcome("duplicate")).error

    async def finish(self) -> None:
        await asyncio.gather(*(task for _, task in self._under_way.values()), return_exceptions=True)

    async def settle(self, reservation: Reservation, *, may_yet_land: bool = False) -> bool:
        """Read the pod to learn what became of a bind. True if it is bound as reserved."""
        reserved = reservation.pod
        try:
            pod = await self._source.fetch_pod(reserved.namespace, reserved.name)
        except ApiError:
            self._reservations.unread(reservation, may_yet_land=may_yet_land)
            return False
        self._reservations.read(reservation, pod, may_yet_land=may_yet_land)
        return pod is not None and (pod.uid, pod.node_name) == (reserved.uid, reserved.node_name) and not pod.finished

    async def _bind(self, binding: Binding, hung_up: Callable[[], bool]) -> Outcome:
        self.race.bind_came(binding.uid)  # As a rule, the room is taken before the loop next runs.
        self.siblings.bind_came(binding.uid)
        self.takeover.bind_came()
        try:
            return self._record(binding, await self._attempt(binding, hung_up))
        except ApiError as error:
            return self._record(binding, Outcome("error", str(error)))
        finally:
            del self._under_way[binding.uid]

    async def _attempt(self, binding: Binding, hung_up: Callable[[], bool]) -> Outcome:
        came = monotonic()
        if not self._source.has_cluster:
            return Outcome("error", "the extender runs with --no-cluster and cannot bind: leave out bindVerb")
        pod = self._at_hand(binding) or await self._source.fetch_pod(binding.namespace, binding.name)
        if pod is None:
            return Outcome("error", "the pod was not found")
        if pod.uid != binding.uid:
            return Outcome("error", "the pod has been replaced by another of the same name")
        if not self._extender.policy.gangs:
            return await self._reserve_and_write(pod, binding, hung_up, came)
        # Its plan already holds its room, and a refusal after the barrier would split its gang.
        if self._extender.gangs.plan_of(pod) and self.takeover.holds_up(pod) and not await self.takeover.catch_up():
            return _NOT_CAUGHT_UP
        # The wait at the barrier does not count, as the scheduler's timeout allows for it.
        spent = monotonic() - came
        async with self._barrier.passed(pod, binding.node, hung_up) as reason:
            if reason:
                return Outcome("refused", reason)
            return await self._reserve_and_write(pod, binding, hung_up, monotonic() - spent)

    async def _reserve_and_write(self, pod: Pod, binding: Binding, hung_up: Callable[[], bool], came: float) -> Outcome:
        """The room is taken before any wait. The scheduler goes on placing pods, and they must count this one."""
        # From here to the reservation there is no await, so no other bind can take the same room.
        if outcome := self._obstacle(pod, binding.node):
            return outcome
        # A scheduler that has given up on a bind forgets the pod, and may put one that repels it on the same node.
        # That happens while this process is paused, and the call is still in the socket when it resumes.
        if hung_up():
            return _HUNG_UP
        held = self._reservations.held_node(pod.uid) == binding.node
        if reason := self._extender.reserve(pod, binding.node):
            return _no_longer_passes(binding.node, reason)
        reservation = self._reservations[pod.uid]
        # A member of a plan has waited before the barrier.
        behind = self.takeover.holds_up(pod) and not self._extender.gangs.plan_of(pod)
        if behind and (outcome := await self._obstacle_once_caught_up(pod, binding.node, hung_up, held=held)):
            self._reservations.rejected(reservation)
            return outcome
        if not await self._has_its_siblings(pod, binding.node, hung_up, held=held):
            self._reservations.rejected(reservation)
            return Outcome("refused", f"{binding.node} passes only once other pods of the same controller are bound")
        await self._write(reservation, hung_up, came)
        self._extender.filtered.pop(pod.uid, None)
        return Outcome("success")

    async def _obstacle_once_caught_up(
        self, pod: Pod, node: str, hung_up: Callable[[], bool], *, held: bool
    ) -> Outcome | None:
        if not await self.takeover.catch_up():
            return _NOT_CAUGHT_UP
        if hung_up():
            return _HUNG_UP
        if outcome := self._obstacle(pod, node):
            return outcome
        reason = self._extender.refusal_at_bind(pod, node, held=held)
        return _no_longer_passes(node, reason) if reason else None

    async def _has_its_siblings(self, pod: Pod, node: str, hung_up: Callable[[], bool], *, held: bool) -> bool:
        """Whether the pods of its controller that open the node to it are bound, or are being bound with it."""
        if self._extender.policy.relying_on_siblings and (plan := self._extender.gangs.plan_of(pod)):
            to_come = (uid for uid in plan.members if uid not in self._under_way and self._reservations.held_node(uid))
            if plan.quorum and not any(to_come):
                return True  # The barrier has let them all through together.
            # Now that this member is no longer held, the filters leave out those that still are. If it needs one of
            # them, the scheduler will send it again.
            if self._extender.refusal_at_bind(pod, node, held=held):
                return False
        relied_on = self.siblings.relied_on(pod, node)
        return not relied_on or (await self._all_succeed(relied_on) and not hung_up())

    async def _all_succeed(self, uids: set[str]) -> bool:
        """Whether the bind calls under way for these pods do, within a short wait."""
        done, late = await asyncio.wait([self._under_way[uid][1] for uid in uids], timeout=BINDING_WAIT)
        return not late and not any(task.exception() or task.result().error for task in done)

    def _obstacle(self, pod: Pod, node: str) -> Outcome | None:
        placed, reservation = self._cluster.placement(pod), self._reservations.get(pod.uid)
        if placed and (not reservation or reservation.state is State.BOUND):
            same = placed.node_name == node
            return Outcome("duplicate") if same else Outcome("error", f"the pod is already bound to {placed.node_name}")
        if not placed and pod.uid in self._cluster.tallies[REQUESTS].members:
            return Outcome("error", "another pod has the same UID")
        return None

    async def _write(self, reservation: Reservation, hung_up: Callable[[], bool], came: float) -> None:
        if not (api := self._source.api):
            self._cluster.set_pod(reservation.pod)  # A snapshot is all the cluster there is.
            return
        from extender.apiserver.bindings import create_binding  # The client is slow to import.

        try:
            pod, view = reservation.pod, View.of(self._cluster, [reservation.node])
            annotations = binding_annotations(self._extender, pod, view)
            await self._hand_over(api, pod)
            await create_binding(api, pod, self._version(pod), annotations, hung_up, spent=monotonic() - came)
        except ApiError as error:
            # A conflict may be with this very binding, made by an earlier call.
            if error.definite and error.status != 409:
                self._reservations.rejected(reservation)
                raise
            if not await self.settle(reservation, may_yet_land=error.status in (0, 504)):
                raise
        except Exception:
            self._reservations.unread(reservation, may_yet_land=True)
            raise
        else:
            self._reservations.accepted(reservation)

    def _version(self, pod: Pod) -> str:
        """The later of the scheduler's copy and the cache's. A wrong guess costs a read."""
        copies = pod, self._cluster.pending.get(pod.uid, pod)
        return max((identify(each.raw).metadata.resource_version for each in copies), key=lambda each: each.zfill(20))

    async def _hand_over(self, api: "Api", pod: Pod) -> None:
        from extender.apiserver.stand_ins import delete_stand_in

        if key := self._extender.scale_ups.hand_over(self._extender.policy, pod, pod.node_name):
            with suppress(ApiError):  # The controller tries again.
                await delete_stand_in(api, key.namespace, key.name, _HAND_OVER_TIMEOUT)

    def _at_hand(self, binding: Binding) -> Pod | None:
        """The copy that was filtered comes first, since the watch may be behind the scheduler."""
        cached = self._cluster.pod(binding.namespace, binding.name)
        for pod in (self._extender.filtered.get(binding.uid), cached, self._cluster.assumed.get(binding.uid)):
            if pod and (pod.namespace, pod.name, pod.uid) == binding[:3]:
                return pod
        return None

    def _record(self, binding: Binding, outcome: Outcome) -> Outcome:
        self.results[outcome.result] += 1
        fields = {"pod": f"{binding.namespace}/{binding.name}", "node": binding.node}
        if outcome.error:
            log.warning("bind failed", extra=fields | {"cause": outcome.error})
        else:
            log.info("bound" if outcome.result == "success" else "already bound", extra=fields)
        return outcome
