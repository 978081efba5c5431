"""What one preemptor may do to each pod, and at what cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

from extender.cache.columns import cause_of
from extender.cache.view import View
from extender.engine.preemption.budgets import Allowances
from extender.engine.preemption.gangs import VictimGangs
from extender.engine.stats import Stats
from extender.kube.pod import SYSTEM_CRITICAL, Pod
from extender.policy.schema import Policy
from extender.rules.base import Cost, Rule
from extender.rules.protection import Protection, tolerates_until
from extender.support.cpu_limit import OutOfTime


class Protector(NamedTuple):
    kind: str
    name: str


class Appraiser:
    """Owns the protections and costs that apply to one preemptor, and what it has met of them so far."""

    def __init__(
        self,
        policy: Policy,
        view: View,
        preemptor: Pod,
        allowances: Allowances,
        stats: Stats,
        going: Collection[str] = (),
    ) -> None:
        self.policy, self.cluster, self.preemptor, self.allowances = policy, view.cluster, preemptor, allowances
        self.strict = policy.preemption.disruption_budgets == "Strict" and preemptor.priority < SYSTEM_CRITICAL
        self.audited: Counter[str] = Counter()  # Victims that a protection in Audit would have spared.
        self._stats = stats
        self.protected_until = math.inf  # When the first protection that it has met ends.
        self._now = view.now
        self._gangs = policy.gangs and VictimGangs(policy.gangs, view.cluster, going)
        self._seconds: defaultdict[int, float] = defaultdict(float)  # By the rule's id.
        self._protections = [rule for rule in policy.preemption.protect if preemptor.priority < rule.below_priority]
        self._tolerant = {
            name: each
            for name, each in self.cluster.priority_classes.items()
            if preemptor.priority < each.minimum_preemptable_priority
        }

    def protector(self, victims: Sequence[Pod]) -> Protector | None:
        """The first rule or PriorityClass that protects any of these victims. The metrics count for every rule."""
        found = []
        for rule in self._protections:
            if count := len({victim.uid for victim in self._covered(rule, victims)}):
                self._stats.of(rule).refused[rule.effective_mode] += count
                if rule.audit:
                    self.audited[rule.name] += count
                else:
                    found.append(Protector("rule", rule.name))
        found += [Protector("PriorityClass", victim.priority_class) for victim in self._tolerating(victims)]
        return found[0] if found else None

    def unprotected(self, pods: list[Pod]) -> list[Pod]:
        for rule in self._protections:
            if not rule.audit:
                pods = _without(pods, self._covered(rule, pods))
        return _without(pods, self._tolerating(pods))

    def costs(
        self, rule: Cost, victims: Sequence[Pod], view: View, index: int, gone: Collection[str] = ()
    ) -> list[float | None]:
        """Each victim's cost if all go, after those `gone`. None where the rule fails with `failurePolicy: Fail`."""
        if not (self._gangs and rule.per == "Gang"):
            return self._own_costs(rule, victims, view, index)

        def cost(pod: Pod) -> float | None:
            return self._own_costs(rule, [pod], view.on([pod.node_name]), 0)[0]

        return self._gangs.costs(victims, gone, id(rule), cost)

    def costs_alone(self, rule: Cost, pods: Sequence[Pod], view: View, index: int) -> list[float | None]:
        """For each pod, if it is the only victim."""
        if rule.per == "Pod":
            return self._own_costs(rule, pods, view, index)
        return [self.costs(rule, [pod], view, index)[0] for pod in pods]

    def _own_costs(self, rule: Cost, victims: Sequence[Pod], view: View, index: int) -> list[float | None]:
        started = perf_counter()
        costs: list[float | None] = []
        for victim in victims:
            try:
                costs.append(rule.cost(victim, self.preemptor, view, index))
            except Exception as error:
                self._stats.of(rule).failed(rule, cause_of(error))
                costs.append(0 if rule.ignores_failure else None)
        self._seconds[id(rule)] += perf_counter() - started
        return costs

    def record_durations(self) -> None:
        rules: list[Rule] = [*self._protections, *self.policy.preemption.costs]
        for rule in rules:
            self._stats.of(rule).observe(self._seconds[id(rule)])

    def _covered(self, rule: Protection, pods: Sequence[Pod]) -> list[Pod]:
        covers = partial(self._covers, rule)
        return self._gangs.protected(pods, id(rule), covers) if self._gangs else covers(pods)

    def _covers(self, rule: Protection, pods: Sequence[Pod]) -> list[Pod]:
        started = perf_counter()
        covered = []
        for pod in rule.within_runtime(pods, self._now):
            try:
                if rule.applies(pod, self.cluster.namespace(pod.namespace)):
                    covered.append(pod)
            except OutOfTime:
                raise  # Whatever the failurePolicy, or a slow preemptor could switch a protection off.
            except Exception as error:
                self._stats.of(rule).failed(rule, cause_of(error))
                if not rule.ignores_failure:
                    covered.append(pod)
        self._seconds[id(rule)] += perf_counter() - started
        if rule.min_runtime is not None:
            self.protected_until = min([self.protected_until, *(rule.ends(pod, self._now) for pod in covered)])
        return covered

    def _tolerating(self, pods: Sequence[Pod]) -> list[Pod]:
        if self._gangs and self._tolerant:
            return self._gangs.protected(pods, None, self._tolerate)
        return self._tolerate(pods)

    def _tolerate(self, pods: Sequence[Pod]) -> list[Pod]:
        tolerating = []
        for pod in pods if self._tolerant else ():
            priority_class = self._tolerant.get(pod.priority_class)
            if priority_class and (until := tolerates_until(pod, priority_class)) > self._now:
                tolerating.append(pod)
                self.protected_until = min(self.protected_until, until)
        return tolerating


def _without(pods: list[Pod], others: list[Pod]) -> list[Pod]:
    uids = {pod.uid for pod in others}
    return [pod for pod in pods if pod.uid not in uids] if uids else pods
