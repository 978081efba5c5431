"""How many more pods each disruption budget lets go."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from extender.cluster.state import Cluster
from extender.kube.objects import Budget
from extender.kube.pod import Pod

_PROMISE_LASTS = 10


class Promise(NamedTuple):
    """A victim named in a reply. The scheduler may ask for the next preemptor before any budget shows it."""

    preemptor: str
    budgets: list[Budget]  # As they were then, so a newer status voids the promise.
    expires: float


class Allowances:
    """The budgets as one preemptor finds them."""

    def __init__(self, cluster: Cluster, preemptor: Pod, promises: dict[str, Promise]) -> None:
        self._cluster = cluster
        self._preemptor = preemptor.uid
        self._promises = promises
        for uid in [uid for uid, promise in promises.items() if promise.expires < cluster.clock()]:
            del promises[uid]
        self._promised = {uid: each.budgets for uid, each in promises.items() if each.preemptor != preemptor.uid}
        self._spent = Counter(budget for budgets in self._promised.values() for budget in budgets)
        self._covering: dict[tuple[str, int], list[Budget]] = {}

    def covering(self, pod: Pod) -> list[Budget]:
        key = pod.namespace, id(pod.labels)  # The pods of a workload share their labels.
        if key not in self._covering:
            budgets = self._cluster.budgets.get(pod.namespace, {})
            self._covering[key] = [budget for budget in budgets.values() if budget.covers(pod)]
        return self._covering[key]

    def charged(self, pod: Pod) -> list[Budget]:
        """The budgets from which evicting the pod would take one."""
        paid = self._promised.get(pod.uid, ())
        return [each for each in self.covering(pod) if pod.name not in each.disrupted_pods and each not in paid]

    def left(self, budget: Budget) -> int:
        return budget.disruptions_allowed - self._spent[budget]

    def violations(self, victims: Iterable[Pod]) -> int:
        taken: dict[Budget, int] = {}
        violations = 0
        for victim in victims:
            if budgets := self.charged(victim):
                taken |= {budget: taken.get(budget, 0) + 1 for budget in budgets}
                violations += any(taken[budget] > self.left(budget) for budget in budgets)
        return violations

    def promise(self, victims: Iterable[Pod]) -> None:
        for victim in victims:
            if budgets := self.charged(victim):
                self._promises[victim.uid] = Promise(self._preemptor, budgets, self._cluster.clock() + _PROMISE_LASTS)
