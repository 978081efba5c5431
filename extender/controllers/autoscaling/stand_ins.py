"""Keeping the stand-ins that the waiting pods call for, and no others."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from itertools import count, islice, takewhile

from extender.apiserver.client import Api, pod_path
from extender.apiserver.errors import ApiError
from extender.apiserver.patcher import Patcher
from extender.apiserver.stand_ins import create_stand_in, delete_stand_in, mark_unschedulable, read_owner
from extender.apiserver.wakes import Wakes
from extender.controllers.rounds import run_rounds
from extender.kube.pod import Pod
from extender.policy.schema import Policy
from extender.scheduling.autoscaling.changes import Changes
from extender.scheduling.autoscaling.demand import calls_for_a_node
from extender.scheduling.autoscaling.orders import Orders
from extender.scheduling.autoscaling.scale_ups import GAVE_UP, State, Waiter
from extender.scheduling.autoscaling.stand_in import Key, why_unscheduled
from extender.scheduling.extender import Extender
from extender.support.pacing import paced

log = logging.getLogger(__name__)

_ROUND = 0.5
_WRITES_PER_ROUND = 50
_ASKED_AGAIN_WITHIN = 30  # The scheduler tries a parked pod every ten seconds.
_AFTER_REJECTION = 15


class StandInController:
    """Creates and deletes stand-ins as `Orders` plans. With autoscaling off, it deletes any that it finds."""

    def __init__(self, extender: Extender, api: Api, owner: str | None, results: Counter[str]) -> None:
        """`owner` names a ConfigMap beside the stand-ins. When it is deleted, Kubernetes deletes them."""
        self._extender, self._cluster, self._scale_ups = extender, extender.cluster, extender.scale_ups
        self._api, self._owner, self._results = api, owner, results
        self._wakes = Wakes(api, results)
        self._annotator = Patcher(api, "pods/status", "annotate pods", results)
        self._surveyed: Policy | None = None
        self._to_wake: list[str] = []  # UIDs.
        self._last_error = ""

    async def run(self) -> None:
        try:
            await run_rounds("stand-ins", _ROUND, self.round)
        finally:
            self._scale_ups.reset()  # Another replica leads.

    async def round(self) -> None:
        policy, changes, now = self._extender.policy, Changes(), self._cluster.clock()
        if not policy.autoscaling:
            changes.delete = set(self._scale_ups.stand_ins.current())
        else:
            if self._surveyed is not policy:
                await self._while_in_force(policy, self._survey(policy))
            self._scale_ups.unheard = {uid: until for uid, until in self._scale_ups.unheard.items() if until > now}
            orders = Orders(self._extender, policy, policy.autoscaling)
            await self._while_in_force(policy, orders.plan(changes, _WRITES_PER_ROUND))
        # First, since the stand-ins are the only other record of the attempts.
        await asyncio.gather(*(self._annotate(*each) for each in islice(self._misannotated(), _WRITES_PER_ROUND)))
        if self._extender.policy is policy and (changes.create or changes.delete or changes.mark):
            await self._write(changes)
        await asyncio.gather(*(self._wakes.wake(pod, "", now) for pod in islice(self._due(policy), _WRITES_PER_ROUND)))

    async def _while_in_force(self, policy: Policy, steps: Iterator[None]) -> None:
        """After a reload, the cache no longer keeps what the old policy reads."""
        await paced(zip(takewhile(lambda _: self._extender.policy is policy, count()), steps, strict=False))

    def _survey(self, policy: Policy) -> Iterator[None]:
        """Find the pods that were refused before this leader, or before this policy, and may need a node.

        The scheduler must ask about them again. Until it has, the stand-ins that are there may be theirs, and stay.
        """
        schedulers = self._extender.scheduler_names or {"default-scheduler"}
        for uid in list(self._cluster.pending):
            pod = self._cluster.pending.get(uid)
            if pod and uid not in self._scale_ups.waiters and not pod.terminating:
                reason, message = why_unscheduled(pod)
                # Without --scheduler-name, only a rule's name in the message shows that a named scheduler calls us.
                ours = pod.scheduler_name in schedulers or (not self._extender.scheduler_names and "(rule " in message)
                if reason == "Unschedulable" and ours and self._calls_for_a_node(policy, pod):
                    self._to_wake.append(uid)
                    self._scale_ups.unheard[uid] = self._cluster.clock() + _ASKED_AGAIN_WITHIN
                elif reason == "SchedulerError":  # It is parked, or its call failed while no extender answered.
                    self._scale_ups.unheard[uid] = self._cluster.clock() + _ASKED_AGAIN_WITHIN
            yield
        self._surveyed = policy

    def _calls_for_a_node(self, policy: Policy, pod: Pod) -> bool:
        view = self._extender.view_for(pod)
        return calls_for_a_node(policy, pod, view, self._extender.schedulable(pod, view))

    def _due(self, policy: Policy) -> Iterator[Pod]:
        """The pods to wake. Only the answer to a filter call can park one, and the next may be five minutes off."""
        while self._to_wake:
            if pod := self._cluster.pending.get(self._to_wake.pop()):
                yield pod
        for uid, waiter in self._scale_ups.waiters.items():
            if not (waiter.parked or waiter.woken) and self._scale_ups.should_park(policy, waiter):
                waiter.woken = True
                yield self._cluster.pending.get(uid, waiter.pod)

    def _misannotated(self) -> Iterator[tuple[Waiter, str]]:
        """Each with the value of GAVE_UP that it should have."""
        for group in self._scale_ups.groups.values():
            value = group.gave_up(self._extender.policy) if group.state is State.GIVEN_UP else ""
            yield from ((waiter, value) for waiter in group.waiters.values() if waiter.gave_up != value)

    async def _annotate(self, waiter: Waiter, value: str) -> None:
        """A failure shows in the pod's next filter call, and it is tried again then."""
        pod, waiter.gave_up = waiter.pod, value
        patch = {"metadata": {"uid": pod.uid, "annotations": {GAVE_UP: value or None}}}
        await self._annotator.patch(f"{pod_path(pod.namespace, pod.name)}/status", patch, {"pod": str(pod)})

    async def _write(self, changes: Changes) -> None:
        # Surplus stand-ins go from the highest number down. Those that are replaced do not count against the limit.
        surplus = sorted(changes.delete - changes.create.keys(), reverse=True)[:_WRITES_PER_ROUND]
        for key in surplus:
            self._scale_ups.stand_ins.expect(key, None)
        for key, (stand_in, _) in changes.create.items():
            self._scale_ups.stand_ins.expect(key, stand_in)
        keys = {*surplus, *changes.create, *islice(changes.mark, _WRITES_PER_ROUND)}
        await asyncio.gather(*(self._write_one(key, changes) for key in keys))

    async def _write_one(self, key: Key, changes: Changes) -> None:
        try:
            if key in changes.delete:
                await delete_stand_in(self._api, key.namespace, key.name)
            if key in changes.create:
                _, manifest = changes.create[key]
                if self._owner:
                    manifest["metadata"]["ownerReferences"] = [await read_owner(self._api, key.namespace, self._owner)]
                await create_stand_in(self._api, manifest)
            if key in changes.create or key in changes.mark:
                await mark_unschedulable(self._api, key.namespace, key.name)
                self._note_outcome(key, None)
        except ApiError as error:
            self._results["error"] += 1
            if self._last_error != (cause := str(error).replace(key.name, "stand-in")):
                log.warning(
                    "cannot write a stand-in", extra={"pod": f"{key.namespace}/{key.name}", "cause": str(error)}
                )
            self._last_error = cause
            if key in changes.create or key in changes.mark:
                self._note_outcome(key, error)
        else:
            self._results["success"] += 1
            self._last_error = ""

    def _note_outcome(self, key: Key, error: ApiError | None) -> None:
        """Pods whose stand-ins are rejected are not parked, since then nothing at all would ask for their nodes."""
        group, settings = self._scale_ups.groups.get(key.shape), self._extender.policy.autoscaling
        now = self._cluster.clock()
        if not (group and settings):
            return
        if error and error.status >= 400 and error.status != 429:
            group.state, group.rejection, group.retry_at = State.REJECTED, str(error), now + _AFTER_REJECTION
            group.deadline = now + _AFTER_REJECTION + settings.patience  # The autoscaler has not had its chance.
        elif not error and group.state is State.REJECTED and now >= group.retry_at:
            group.state = State.WAITING
