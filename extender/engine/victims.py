"""What one preemptor may do to each pod, and at what cost."""

from collections import Counter
from time import perf_counter

from extender.cluster.columns import RuleError
from extender.cluster.state import Cluster
from extender.cluster.view import View
from extender.engine.budgets import Allowances
from extender.engine.cover import Item, cheapest_cover
from extender.engine.stats import Stats
from extender.kube.pod import SYSTEM_CRITICAL, Pod
from extender.policy.schema import Policy
from extender.rules.base import Rule
from extender.rules.protection import tolerates_preemption

_MOST_CONSIDERED = 500  # On one node, which bounds the depth of the search.


class Appraiser:
    def __init__(self, policy: Policy, cluster: Cluster, preemptor: Pod, allowances: Allowances, stats: Stats) -> None:
        self._policy = policy
        self._cluster = cluster
        self._preemptor = preemptor
        self._stats = stats
        self._now = cluster.clock()
        self._seconds: dict[int, float] = dict.fromkeys(map(id, policy.rules), 0.0)
        self.allowances = allowances
        self.strict = policy.preemption.disruption_budgets == "Strict" and preemptor.priority < SYSTEM_CRITICAL
        self.audited: Counter[str] = Counter()  # Victims that a protection in Audit would have spared.

    def protector(self, victim: Pod, *, count: bool = False) -> str | None:
        """What protects the pod, if anything does."""
        for rule in self._policy.preemption.protect:
            started = perf_counter()
            try:
                namespace = self._cluster.namespace(victim.namespace)
                holds = rule.in_force(victim, self._preemptor, self._now) and rule.applies(victim, namespace)
            except RuleError as error:
                self._stats.of(rule).failed(rule, str(error))
                holds = not rule.ignores_failure
            self._seconds[id(rule)] += perf_counter() - started
            if holds and count:
                self._stats.of(rule).refused[rule.effective_mode] += 1
                self.audited[rule.name] += rule.audit
            if holds and not rule.audit:
                return f"rule {rule.name}"
        priority_class = self._cluster.priority_classes.get(victim.priority_class)
        if priority_class and tolerates_preemption(victim, priority_class, self._preemptor, self._now):
            return f"PriorityClass {priority_class.name}"
        return None

    def costs(self, victims: list[Pod], view: View, index: int) -> list[float]:
        """A sum for each term. Raises RuleError, with the rule's name, if one that must not fail does."""
        sums = []
        for rule in self._policy.preemption.costs:
            started = perf_counter()
            total = 0.0
            for victim in victims:
                try:
                    total += rule.cost(victim, self._preemptor, view, index)
                except RuleError as error:
                    self._stats.of(rule).failed(rule, str(error))
                    if not rule.ignores_failure:
                        raise RuleError(rule.name) from None
            self._seconds[id(rule)] += perf_counter() - started
            sums.append(total)
        return sums

    def record_durations(self) -> None:
        rules: list[Rule] = [*self._policy.preemption.protect, *self._policy.preemption.costs]
        for rule in rules:
            self._stats.of(rule).observe(self._seconds[id(rule)])

    def reselect(self, view: View, index: int, nominees: list[Pod], steps: int) -> list[Pod] | None:
        """The cheapest pods on a node that may go and that make room, if room is all that the preemptor lacks."""
        preemptor, node = self._preemptor, view.node(index)
        pods = list(self._cluster.pods_on(node.name).values())
        repelled = any(selector.matches(preemptor.labels) for pod in pods for selector in pod.affinity.repels)
        if preemptor.unchecked or preemptor.host_ports or repelled:
            return None
        lacking = {}
        for resource, amount in preemptor.requests.needs.items():
            if resource in node.allocatable or resource not in self._policy.built_in.ignored_resources:
                taken = sum(pod.requests.needs.get(resource, 0) for pod in (*pods, *nominees))
                if (short := amount + taken - node.allocatable.get(resource, 0)) > 0:
                    lacking[resource] = short
        if not lacking:
            return None  # The scheduler saw some other obstacle.

        priced = self._price([pod for pod in pods if pod.priority < preemptor.priority], view, index)
        budgets = {budget: self.allowances.left(budget) for pod, _ in priced for budget in self.allowances.charged(pod)}
        # In the order in which candidates rank: keep the budgets, then keep the top priority low, then the cost.
        for keep_budgets in (True, False) if budgets and not self.strict else (True,):
            items = [
                Item(
                    cost,
                    tuple(pod.requests.needs.get(resource, 0) for resource in lacking),
                    tuple(self.allowances.charged(pod)) if keep_budgets else (),
                )
                for pod, cost in priced
            ]
            for end in {pod.priority: end for end, (pod, _) in enumerate(priced, 1)}.values():
                if chosen := cheapest_cover(items[:end], tuple(lacking.values()), dict(budgets.items()), steps):
                    return [priced[each][0] for each in chosen]
        return None

    def _price(self, pods: list[Pod], view: View, index: int) -> list[tuple[Pod, float]]:
        """Those that may go, lowest priority first, each with its weighted cost."""
        terms = []
        for pod in sorted(pods, key=lambda pod: pod.priority)[:_MOST_CONSIDERED]:
            # The scheduler may not know a reserved pod as running, and one unknown victim fails the whole reply.
            if pod.uid not in self._cluster.reserved and not self.protector(pod):
                try:
                    terms.append((pod, self.costs([pod], view, index)))
                except RuleError:
                    continue
        scales = [
            rule.weight / (max((abs(costs[term]) for _, costs in terms), default=0) or 1)
            for term, rule in enumerate(self._policy.preemption.costs)
        ]
        # A little for each pod, so that of two sets at the same cost the smaller wins.
        return [(pod, 1e-9 + sum(c * scale for c, scale in zip(costs, scales, strict=True))) for pod, costs in terms]
