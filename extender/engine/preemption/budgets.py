"""How many more pods each disruption budget lets go."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from extender.cache.cluster import Cluster
from extender.kube.objects import DisruptionBudget
from extender.kube.pod import Pod

Charges = Mapping[str, list[DisruptionBudget]]  # By victim's UID: its budgets, as they were when it was chosen.


class Allowances:
    """The budgets as one preemptor finds them: their status, less the evictions that it may not show yet."""

    def __init__(self, cluster: Cluster, pending: Charges) -> None:
        self._cluster = cluster
        self._covering: dict[tuple[str, int], list[DisruptionBudget]] = {}
        # By namespace and name: the pending evictions, and what the budget allowed at the time of each.
        self._pending: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        for uid, budgets in pending.items():
            for budget in budgets:
                self._pending[budget.namespace, budget.name][uid] = budget.disruptions_allowed

    def covering(self, pod: Pod) -> list[DisruptionBudget]:
        if not (budgets := self._cluster.budgets.get(pod.namespace)):
            return []
        key = pod.namespace, id(pod.labels)  # The pods of a workload share their labels.
        if key not in self._covering:
            self._covering[key] = [budget for budget in budgets.values() if budget.covers(pod)]
        return self._covering[key]

    def charged(self, pod: Pod) -> list[DisruptionBudget]:
        """The budgets from which evicting the pod would take one."""
        return [
            budget
            for budget in self.covering(pod)
            if pod.name not in budget.disrupted_pods and pod.uid not in self._pending[budget.namespace, budget.name]
        ]

    def left(self, budget: DisruptionBudget) -> int:
        allowed, pending = budget.disruptions_allowed, self._pending[budget.namespace, budget.name]
        # A status that has fallen may show only some of them, so all are taken from the highest status seen.
        return min(allowed, max(allowed, *pending.values()) - len(pending)) if pending else allowed

    def violations(self, victims: Iterable[Pod]) -> int:
        """As the scheduler counts them: the victims that take some budget below zero."""
        left: dict[DisruptionBudget, int] = {}
        violations = 0
        for victim in victims:
            violates = False
            for budget in self.charged(victim):
                left[budget] = left.get(budget, self.left(budget)) - 1
                violates |= left[budget] < 0
            violations += violates
        return violations
