"""Waking pods. The scheduler retries a refused pod only on a cluster event, or after five minutes."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Collection, Iterator
from time import perf_counter

from extender.apiserver.client import Api
from extender.apiserver.wakes import NOWHERE, Wakes
from extender.controllers.rounds import run_rounds
from extender.kube.pod import Pod
from extender.scheduling.autoscaling.scale_ups import is_parked
from extender.scheduling.extender import Extender
from extender.scheduling.feasibility import Feasibility, feasibility
from extender.scheduling.unschedulable import Backoff, State, UnschedulablePod
from extender.support.pacing import paced

log = logging.getLogger(__name__)

WAKES_PER_ROUND = 25
_ROUND = 0.5
_NOMINATION_LASTS = 30
_NOMINATIONS_KEPT = 20
_LOOK_ANYWAY_AFTER = 60  # In case a rule depends on something that it does not declare.

# For each pod to write to: the node to nominate, "" for a plain wake, or None to withdraw its nomination.
_Writes = dict[UnschedulablePod, str | None]


class Waker:
    """Decides which unschedulable pods to wake, and when. What it knows of each is kept with that pod's state."""

    def __init__(
        self,
        extender: Extender,
        api: Api,
        scheduler_names: Collection[str],
        results: Counter[str],
        work_per_round: float = _ROUND / 10,
    ) -> None:
        """`work_per_round` is the seconds of looking in a round, however many pods there are."""
        self._extender, self._cluster, self._pods = extender, extender.cluster, extender.unschedulable
        self._scheduler_names = scheduler_names
        self._wakes = Wakes(api, results)
        self._work_per_round = work_per_round
        self._writes_per_round = WAKES_PER_ROUND

    async def run(self) -> None:
        await paced(self.adopt())
        await run_rounds("waker", _ROUND, self.round)

    def adopt(self) -> Iterator[None]:
        """Take on the pods that an earlier process may have refused."""
        priorities: set[int] = set()
        for name in list(self._cluster.nodes.rows):
            priorities.update(pod.priority for pod in self._cluster.pods_on(name).values())
            yield
        lowest = min(priorities, default=None)
        for uid in list(self._cluster.pending):
            pod = self._cluster.pending.get(uid)
            if pod and uid not in self._pods.by_uid and self._may_be_ours(pod):
                may_preempt = lowest is not None and lowest < pod.priority
                self._pods.set(pod, State.MAYBE_VETOED if may_preempt else State.ADOPTED)
            yield

    async def round(self) -> None:
        writes: _Writes = {}
        await paced(self._look(writes))
        if done := await asyncio.gather(*map(self._write, writes, writes.values())):
            # If all fail, the API server is down or a right is missing. Try one a round until that is over.
            self._writes_per_round = WAKES_PER_ROUND if any(done) else 1

    def _may_be_ours(self, pod: Pod) -> bool:
        if is_parked(pod):
            return not pod.terminating
        try:
            conditions = pod.document["status"]["conditions"]
            (message,) = (each.get("message", "") for each in conditions if each.get("reason") == "Unschedulable")
        except (KeyError, TypeError, ValueError):
            return False
        if pod.terminating or self._scheduler_names:
            return not pod.terminating and pod.scheduler_name in self._scheduler_names
        reasons = ["(rule ", *(rule.reason("") for rule in self._extender.policy.filters if rule.message)]
        known = pod.scheduler_name in ("default-scheduler", *self._extender.scheduler_names)
        return known or any(reason in str(message) for reason in reasons)

    def _is_ours(self, entry: UnschedulablePod) -> bool:
        """Whether the pod is still unschedulable, and may be written to."""
        uid = entry.pod.uid
        ours = not self._scheduler_names or entry.pod.scheduler_name in self._scheduler_names
        return ours and self._pods.by_uid.get(uid) is entry and uid in self._cluster.pending

    def _look(self, writes: _Writes) -> Iterator[None]:
        """Go through the pods for which something has changed, until the round's time or writes are used up."""
        due = self._pods.due()
        yield
        # In a busy cluster the same pods are due in every round, and could starve those of lower priority. So if a
        # pass by priority finds nothing to write, a second goes to the pods that have waited longest for a look.
        longest_ago = sorted(due, key=lambda each: each.looked)
        by_priority = sorted(longest_ago, key=lambda each: -each.pod.priority)
        seen: set[UnschedulablePod] = set()
        for order, share in ((by_priority, 0.7), (longest_ago, 0.3)):
            worked = 0.0
            for entry in order:
                if worked > share * self._work_per_round or len(writes) >= self._writes_per_round:
                    break
                if entry not in seen:
                    seen.add(entry)
                    started = perf_counter()
                    self._look_at(entry, writes)
                    worked += perf_counter() - started
                    yield
            if writes:
                return

    def _look_at(self, entry: UnschedulablePod, writes: _Writes) -> None:
        now, backoff = self._cluster.clock(), entry.backoff
        entry.looked, entry.look_at, entry.depends_on = now, now + _LOOK_ANYWAY_AFTER, 0
        if not self._is_ours(entry):
            return
        if entry.state not in (State.WOKEN, State.AUDITED) and (found := self._wakeable(entry, now)):
            if now < backoff.not_before:
                entry.look_at = min(entry.look_at, backoff.not_before)
            else:
                writes[entry] = self._node_to_nominate(entry, found, writes)
                return
        if self._nominated_by_us(entry) or self._holds_room_in_vain(entry):
            # The scheduler would leave it in place. A pod that has just been woken first gets time to use it.
            wait = _NOMINATION_LASTS if entry.state in (State.WOKEN, State.AUDITED) else 0
            if now >= (when := max(entry.nominated_at + wait, entry.withdrawals.not_before)):
                writes[entry] = None
            else:
                entry.look_at = min(entry.look_at, when)

    def _wakeable(self, entry: UnschedulablePod, now: float) -> Feasibility | None:
        found = feasibility(self._extender, entry)
        entry.depends_on, entry.reads_metrics = found.depends_on, found.reads_metrics
        entry.look_at, entry.out_of_time = min(entry.look_at, found.holds_until), found.out_of_time
        if entry.offered is None and not entry.proposals and not found.nodes:
            entry.blockers = [(name, "Enforce") for name in found.blockers]
        entry.backoff.found(hash((hex(found.nodes), self._extender.policy.hash)), now, any_node=bool(found.nodes))
        return found if (found.nodes or entry.state is State.MAYBE_VETOED) and entry.backoff.wakes > 0 else None

    def _nominated_by_us(self, entry: UnschedulablePod) -> bool:
        return entry.pod.nominated_node in (NOWHERE, *(entry.nominations or ()))

    def _holds_room_in_vain(self, entry: UnschedulablePod) -> bool:
        """The scheduler keeps a nomination through a veto, and the room with it, which strands pods that would fit."""
        if entry.state is not State.VETOED or not entry.pod.nominated_node:
            return False
        if self._cluster.freshness.behind:
            entry.look_at = 0
            return False
        return self._has_void_nomination(entry)

    def _node_to_nominate(self, entry: UnschedulablePod, found: Feasibility, writes: _Writes) -> str:
        """A node, NOWHERE for a wake that ends any nomination, or "" for one that leaves it as it is."""
        pod, vetoed = entry.pod, entry.state in (State.VETOED, State.MAYBE_VETOED)
        by_preemption = pod.nominated_node and not self._nominated_by_us(entry)
        # The scheduler's own nomination stays, unless the pod has since been vetoed and can no longer use it.
        if by_preemption and not (vetoed and self._has_void_nomination(entry)):
            return ""
        # A nomination holds room, so an adopted pod gets none: it may belong to a scheduler that does not call us.
        if not found.to_nominate or entry.offered is None:
            return NOWHERE if vetoed else ""
        # The scheduler may have reasons of its own against a node that was tried before.
        fresh = [name for name in found.to_nominate if name not in (entry.nominations or ())]
        kept, taken = self._extender.nominations.kept_node(pod.uid), Counter(writes.values())
        node = kept if kept in fresh else min(fresh or found.to_nominate, key=taken.__getitem__)
        self._extender.nominations.expect(pod, node)  # So that the next pod is not nominated to the same room.
        return node

    def _has_void_nomination(self, entry: UnschedulablePod) -> bool:
        """Whether the pod cannot have its nominated node, and nothing is under way that would change that.

        The scheduler nominates a pod before it evicts. If it did so through another replica, after our last word on
        the pod, we do not know the victims, and the node looks full until they begin to end.
        """
        pod, node = entry.pod, entry.pod.nominated_node
        if node not in (entry.nominated_then, self._extender.evictions.node(pod)):
            return False
        return not (self._cluster.has_terminating(node) or self._extender.could_have(pod, node))

    async def _write(self, entry: UnschedulablePod, node: str | None) -> bool:
        entry.look_at = 0
        if node is None:
            entry.withdrawals.back_off(self._cluster.clock())
            return self._is_ours(entry) and await self._wakes.withdraw_nomination(entry.pod)
        done = self._is_ours(entry) and await self._wake(entry, node)
        if not done:
            self._extender.nominations.withdraw(entry.pod.uid, node)
        return done

    async def _wake(self, entry: UnschedulablePod, node: str) -> bool:
        now, fields = self._cluster.clock(), {"pod": str(entry.pod)}
        entry.backoff.back_off(now)
        if node not in ("", NOWHERE):
            entry.nominations = entry.nominations or deque(maxlen=_NOMINATIONS_KEPT)
            entry.nominations.append(node)
            entry.withdrawals = Backoff()
            entry.nominated_at, fields["nominated"] = now, node
        # Before the write, since the scheduler's next call can overtake the answer.
        before = entry.state, entry.blockers
        entry.state, entry.blockers = State.WOKEN, []
        if not await self._wakes.wake(entry.pod, node, now):
            if entry.state is State.WOKEN:
                entry.state, entry.blockers = before
            return False
        entry.backoff.wakes -= 1
        log.info("woke pod", extra=fields)
        return True
