"""The evictions that replies to preempt have asked for, until the watch shows what became of them."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.cache.cluster import Cluster
from extender.engine.preemption.budgets import Charges
from extender.engine.preemption.decision import Deferral, Preemption, Proposal
from extender.kube.pod import Pod
from extender.scheduling.nominations import SHOWS_WITHIN

_LAST_DELETE_TAKES = 1  # The scheduler may try a preemptor again just before it deletes the last victim.
_SCHEDULER_SEES_WITHIN = 2
_LONGEST_TERMINATION = 300  # A victim on a dead node never goes.
_READ_AGAIN_AFTER = 2
_MOST_KEPT = 20_000


@dataclass(eq=False)
class PendingEviction:
    preemptor: Pod
    victims: dict[str, frozenset[str]]  # UIDs by node. Of several nodes, until the scheduler's choice shows.
    replied: float
    deadline: float  # When to read any victims that the cache still shows running. Infinite once they are evicted.

    @property
    def node(self) -> str:
        return next(iter(self.victims)) if len(self.victims) == 1 else ""


class _Charge(NamedTuple):
    preemptor: str
    node: str
    budgets: Charges
    deadline: float


class PendingEvictions:
    """Owns each preemptor's last victims, and what they will take from disruption budgets.

    The scheduler deletes the victims, sees them go, and offers their node. If our watch is behind, filter refuses that
    node as full, and the scheduler asks to preempt on the next one, and so on through the cluster. So a preemptor gets
    no new victims until the watch shows the last ones going, or a read shows that they were not evicted.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_preemptor: dict[str, PendingEviction] = {}
        self._charges: list[_Charge] = []  # They outlast their preemptor, since a budget's status lags.

    def expect(self, preemptor: Pod, preemption: Preemption) -> None:
        now, chosen = self._cluster.clock(), preemption.chosen
        victims = {each.node: frozenset(victim.uid for victim in each.victims) for each in chosen}
        self.forget(preemptor.uid)
        if len(self._by_preemptor) >= _MOST_KEPT:
            self.forget(next(iter(self._by_preemptor)))
        self._by_preemptor[preemptor.uid] = PendingEviction(preemptor, victims, now, now + SHOWS_WITHIN)
        if len(chosen) == 1 and (budgets := preemption.charges(chosen[0])):
            self._charges.append(_Charge(preemptor.uid, chosen[0].node, budgets, now + SHOWS_WITHIN))

    def nominated(self, pod: Pod) -> None:
        """A nomination tells which of several nodes the scheduler chose."""
        if (eviction := self._by_preemptor.get(pod.uid)) and pod.nominated_node in eviction.victims:
            eviction.victims = {pod.nominated_node: eviction.victims[pod.nominated_node]}

    def asked_again(self, preemptor: Pod) -> None:
        """A new call means that the scheduler has acted on the last reply or dropped it, so read the victims soon."""
        if (eviction := self._by_preemptor.get(preemptor.uid)) and eviction.deadline < math.inf:
            eviction.deadline = min(eviction.deadline, self._cluster.clock() + _LAST_DELETE_TAKES)

    def forget(self, uid: str) -> None:
        self._by_preemptor.pop(uid, None)

    def overdue(self) -> list[PendingEviction]:
        now = self._cluster.clock()
        return [each for each in self._by_preemptor.values() if each.deadline <= now]

    def running(self, eviction: PendingEviction, node: str) -> list[Pod]:
        """Its victims there that the cache does not show going."""
        return [self._cluster.pods_on(node)[uid] for uid in self._running(node, eviction.victims.get(node, ()))]

    def evicted(self, eviction: PendingEviction, node: str) -> None:
        if node in eviction.victims:
            eviction.victims, eviction.deadline = {node: eviction.victims[node]}, math.inf

    def unread(self, eviction: PendingEviction) -> None:
        """Its victims could not be read."""
        eviction.deadline = self._cluster.clock() + _READ_AGAIN_AFTER

    def not_evicted(self, eviction: PendingEviction) -> bool:
        """Forget an eviction that a read has shown not to have happened. False if a later reply has replaced it."""
        if self._by_preemptor.get(uid := eviction.preemptor.uid) is not eviction:
            return False
        self.forget(uid)
        self._charges = [
            each
            for each in self._charges
            if each.preemptor != uid or self._running(each.node, each.budgets) != set(each.budgets)
        ]
        return True

    def expire(self) -> None:
        now, as_of = self._cluster.clock(), self._cluster.freshness.pods_as_of
        for uid, each in list(self._by_preemptor.items()):
            old = each.node and now > each.replied + _LONGEST_TERMINATION
            if old and not self.running(each, each.node):
                self.forget(uid)

        def lasts(charge: _Charge) -> bool:
            """Past its deadline, only while a victim shows as running and may yet turn out to be evicted."""
            unsettled = as_of < charge.deadline or charge.preemptor in self._by_preemptor
            return now < charge.deadline or (unsettled and bool(self._running(charge.node, charge.budgets)))

        self._charges = list(filter(lasts, self._charges))

    def victims(self, preemptor: Pod, node: str) -> frozenset[str]:
        eviction = self._by_preemptor.get(preemptor.uid)
        return eviction.victims.get(node, frozenset()) if eviction else frozenset()

    def gone(self, preemptor: Pod) -> frozenset[str]:
        """The UIDs of its last victims that have left their node."""
        node = self.node(preemptor)
        return self.victims(preemptor, node).difference(self._cluster.pods_on(node))

    def going(self, node: str = "") -> set[str]:
        """The UIDs of the victims on one node, or on all. A reply of several nodes counts once its choice is known."""
        evictions = [each for each in self._by_preemptor.values() if not node or node in each.victims]
        return {uid for each in evictions if each.node for uid in each.victims[each.node]}

    def node(self, preemptor: Pod) -> str:
        eviction = self._by_preemptor.get(preemptor.uid)
        return eviction.node if eviction else ""

    def charges(self, preemptor: Pod) -> Charges:
        """The budgets that expected evictions use. The preemptor's own running victims are left out.

        It may name those again, and they would then count twice.
        """
        return {
            uid: budgets
            for each in self._charges
            for uid, budgets in each.budgets.items()
            if not (each.preemptor == preemptor.uid and self._running(each.node, [uid]))
        }

    def deferral(self, preemptor: Pod, proposals: Mapping[str, Proposal], *, could_have_node: bool) -> Deferral | None:
        """Why the pod may have no new victims yet, if it has had some.

        `could_have_node` says whether it will pass on the node of its last victims, once that has been cleared.
        """
        if not (eviction := self._by_preemptor.get(preemptor.uid)):
            return None
        cause = "were held back, as the pod's earlier victims are not accounted for"
        if not (node := eviction.node):
            return Deferral(cause)
        victims, age = eviction.victims[node], self._cluster.clock() - eviction.replied
        on_node = self._cluster.pods_on(node).keys()
        # The scheduler counts other preemptors on the node too, so it sees room only once their victims have gone.
        patience = _LONGEST_TERMINATION if on_node & self.going(node) else _SCHEDULER_SEES_WITHIN
        scheduler_is_behind = node in proposals and proposals[node].names_any(self.gone(preemptor))
        if self._running(node, victims) or (could_have_node and age < patience) or scheduler_is_behind:
            return Deferral(cause, victims)
        return None

    def _running(self, node: str, uids: Collection[str]) -> set[str]:
        pods = self._cluster.pods_on(node)
        return {uid for uid in uids if uid in pods and not pods[uid].terminating}
