"""The pods that the extender has left without a node.

    filter leaves no node ------------> REFUSED ----------+
    preempt leaves no node -----------> VETOED -----------+--> a node opens --> WOKEN
    found Unschedulable at start --+--> ADOPTED ----------+                       ^
                                   +--> MAYBE_VETOED -----------------------------+
    only Audit would leave no node ---> AUDITED

Each call about a pod sets its state afresh. It is forgotten when a call gives it a node, or it is bound or gone.
"""

import math
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import islice

import msgspec
import numpy as np

from extender.cache.cluster import Cluster
from extender.cache.columns import Array
from extender.engine.preemption.decision import Preemption, Proposal
from extender.kube.pod import Pod, parse_pod
from extender.support.caching import MIB, SizedCache, parsed_size

MAX_PODS = 20_000
_MAX_PROPOSALS = 100
WAKES_PER_CHANGE = 3
_FIRST_PAUSE, _MAX_PAUSE = 2.0, 120.0
# The scheduler asks again within 330 s about a pod that still exists.
_UNSEEN_FOR = 400
_UNSEEN_BYTES = 8 * MIB

RowSet = int  # A bit for each row, so that 10,000 pods can be held against a round's changes in a millisecond.
ALL_ROWS: RowSet = -1


def row_set(rows: Array) -> RowSet:
    return int.from_bytes(np.packbits(np.bincount(rows) > 0, bitorder="little").tobytes(), "little")


class State(Enum):
    REFUSED = "refused"
    VETOED = "vetoed"
    ADOPTED = "adopted"  # An earlier process may have refused it.
    MAYBE_VETOED = "maybe vetoed"  # The same, for a pod that can preempt. Only a new try shows whether it was.
    AUDITED = "audited"  # It has a node, and is kept only to be counted.
    WOKEN = "woken"  # If no call follows, it is the scheduler's own filters that hold it.


@dataclass(slots=True)
class Backoff:
    pause: float = _FIRST_PAUSE
    not_before: float = 0.0

    def back_off(self, now: float) -> None:
        self.not_before = now + self.pause
        self.pause = min(2 * self.pause, _MAX_PAUSE)


@dataclass(slots=True)
class WakeBackoff(Backoff):
    """Keeps a pod that the scheduler cannot place, for reasons of its own, from being woken in a loop."""

    feasible: int = 0  # A hash of the nodes that it could last have had, and of the policy that said so.
    wakes: int = WAKES_PER_CHANGE

    def found(self, feasible: int, now: float, *, any_node: bool) -> None:
        if feasible != self.feasible:
            self.feasible, self.wakes = feasible, WAKES_PER_CHANGE
            if not any_node:
                # In a busy cluster the nodes change all the time, so the pause starts over only when none is left.
                self.pause = _FIRST_PAUSE
                self.not_before = min(self.not_before, now + _FIRST_PAUSE)


@dataclass(eq=False, slots=True)
class UnschedulablePod:
    pod: Pod
    state: State
    asked: float  # When the scheduler last asked about it.
    nominated_then: str = ""  # The node to which it was nominated at that time.
    blockers: list[tuple[str, str]] = field(default_factory=list)  # Rule and mode.
    offered: RowSet | None = None  # In the last filter call, if there was one.
    out_of_time: bool = False  # Some nodes were refused unchecked. One may have room, so nobody is evicted.
    proposals: Mapping[str, Proposal] = field(default_factory=dict)  # Of the vetoed call.
    logged: set[str] = field(default_factory=set)  # What the log already says about it.

    # What the waker has found and done.
    looked: float = 0.0
    look_at: float = 0.0  # When to look again, if nothing that it depends on changes before.
    depends_on: RowSet = ALL_ROWS  # The nodes on which a change of pods could help it.
    reads_metrics: bool = False
    backoff: WakeBackoff = field(default_factory=WakeBackoff)
    nominations: deque[str] | None = None  # The last few nodes to which the waker has nominated it.
    nominated_at: float = -math.inf
    withdrawals: Backoff = field(default_factory=Backoff)


class UnschedulablePods:
    """Owns those pods and their states, and knows for which of them something has changed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_uid: dict[str, UnschedulablePod] = {}
        self._unseen: SizedCache[str, bool] = SizedCache(_UNSEEN_BYTES, self._keep_only_name)
        self._query_results: list[object] = []

    def set(self, pod: Pod, state: State) -> UnschedulablePod:
        now = self._cluster.clock()
        entry = self.by_uid.pop(pod.uid, None) or UnschedulablePod(pod, state, now)
        entry.pod, entry.state, entry.asked = self._cluster.pending.get(pod.uid, pod), state, now
        entry.nominated_then, entry.proposals, entry.look_at = pod.nominated_node, {}, 0
        if len(self.by_uid) >= MAX_PODS:
            self.forget(next(iter(self.by_uid)))
        self.by_uid[pod.uid] = entry
        if pod.uid not in self._cluster.pending:
            self._unseen.remember(pod.uid, True, parsed_size(pod.raw))
        return entry

    def vetoed(self, pod: Pod, proposals: Mapping[str, Proposal], result: Preemption) -> UnschedulablePod:
        """Keep some of the proposals, for the waker to try again."""
        entry = self.set(pod, State.VETOED)
        # Prefer those that may come to be allowed. A node that needs no victims is found without any proposal.
        order = sorted(result.candidates, key=lambda each: each.outcome not in ("deferred", "protected", "budget"))
        kept = {each.node: _by_uid(proposals[each.node]) for each in islice(order, _MAX_PROPOSALS)}
        refusing = [(rule.name, "Enforce") for rule, _, _ in result.filtered.enforced]
        entry.proposals, entry.blockers = kept, list(dict.fromkeys([*entry.blockers, *refusing]))
        if result.with_outcome("deferred"):
            entry.backoff.feasible = 0  # The extender put the call off, so the pod gets all its wakes again.
        return entry

    def updated(self, pod: Pod) -> None:
        if pod.terminating:
            self.forget(pod.uid)
        elif entry := self.by_uid.get(pod.uid):
            entry.pod, entry.look_at = pod, 0
            self._unseen.forget(pod.uid)

    def forget(self, uid: str) -> None:
        self.by_uid.pop(uid, None)
        self._unseen.forget(uid)

    def _keep_only_name(self, uid: str) -> None:
        """Free the memory of a pod that the watch has not shown. It may be deleted, and no event would say so."""
        pod = self.by_uid[uid].pod
        metadata = {"uid": uid, "namespace": pod.namespace, "name": pod.name}
        self.by_uid[uid].pod = parse_pod(msgspec.json.encode({"metadata": metadata}))

    def expire(self) -> None:
        """Forget the pods that the watch has never shown. Those asked about longest ago come first."""
        asked_by, unseen = self._cluster.clock() - _UNSEEN_FOR, []
        for uid, entry in self.by_uid.items():
            if entry.asked >= asked_by:
                break
            if uid not in self._cluster.pending:
                unseen.append(uid)
        for uid in unseen:
            self.forget(uid)

    def blocked(self) -> Counter[tuple[str, str]]:
        self.expire()
        return Counter(blocker for entry in self.by_uid.values() for blocker in entry.blockers)

    def due(self) -> list[UnschedulablePod]:
        """Those whose time has come, or for which something has changed since the waker looked."""
        changes, now = self._cluster.take_changes(), self._cluster.clock()
        results: list[object] = list(self._cluster.query_results.values())
        new_metrics, self._query_results = results != self._query_results, results
        rows = row_set(np.fromiter(changes.rows, np.intp)) if self.by_uid else 0
        due = []
        for entry in self.by_uid.values():
            if entry.look_at > now and (
                changes.anything
                or entry.depends_on & rows
                or entry.pod.namespace in changes.namespaces
                or (changes.victims and entry.state is State.VETOED)
                or (new_metrics and entry.reads_metrics)
            ):
                entry.look_at = 0
            if entry.look_at <= now:
                due.append(entry)
        return due


def _by_uid(proposal: Proposal) -> Proposal:
    return proposal._replace(victims=proposal.uids)
