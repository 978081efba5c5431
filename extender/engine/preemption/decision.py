"""Choosing among the scheduler's preemption candidates. It checks nothing in the reply, so all is checked here."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from extender.cache.view import View
from extender.engine.filtering import NOT_YET_KNOWN, FilterResult, rules_holding
from extender.engine.preemption import obstacles
from extender.engine.preemption.budgets import Allowances, Charges
from extender.engine.preemption.reselection import Need, further_victims, reselect
from extender.engine.preemption.victims import Appraiser
from extender.engine.stats import UNRECORDED, Stats
from extender.kube.pod import Pod
from extender.policy.schema import Policy
from extender.rules.match import reads_namespace
from extender.support import cpu_limit
from extender.support.cpu_limit import OutOfTime

OUTCOMES = ("chosen", "outranked", "deferred", "refused", "protected", "budget", "no_victims", "invalid_victim")
_BATCH = 50  # Nodes on which to reselect before seeing whether one will do.
_SEARCH_STEPS = 10_000  # Shared between the nodes of a batch.
_SAME = 1e-12  # Costs that differ by no more than this share are equal but for rounding.


class Proposal(NamedTuple):
    """The scheduler's victims on one node."""

    victims: Sequence[Pod | str]  # Whole, or by UID.
    violations: int = 0

    @property
    def uids(self) -> list[str]:
        return [each if isinstance(each, str) else each.uid for each in self.victims]

    def without(self, uids: Collection[str]) -> "Proposal":
        left = [each for each, uid in zip(self.victims, self.uids, strict=True) if uid not in uids]
        return self._replace(victims=left)

    def names_any(self, uids: Collection[str]) -> bool:
        return any(uid in uids for uid in self.uids)


@dataclass
class Candidate:
    node: str
    victims: list[Pod] = field(default_factory=list)  # By falling priority, as the scheduler expects.
    violations: int = 0
    unexplained: bool = False  # The violations are the scheduler's, of a budget that has not reached the cache.
    costs: list[float] = field(default_factory=list)  # By term.
    reselected: bool = False
    outcome: str = ""  # Empty while it is in the running.
    cause: str = ""
    rule: str = ""  # The rule behind the cause, if there is one.

    def drop(self, outcome: str, cause: str, rule: str = "") -> None:
        self.outcome, self.cause, self.rule = outcome, cause, rule


class Deferral(NamedTuple):
    """A reason to evict nobody new for the time being."""

    cause: str
    allowed: frozenset[str] = frozenset()  # The UIDs of victims that may be named again.


class Circumstances(NamedTuple):
    """What earlier replies mean for this one."""

    charges: Charges
    nominated: Sequence[Pod]  # All for which the scheduler keeps room against the preemptor, on those nodes.
    deferral: Deferral | None
    going: Collection[str] = ()  # The UIDs of earlier victims, which the cache may still show running.


class Preemption:
    """The fate of each of the scheduler's candidates. `view` says which pods are where; its nodes do not matter."""

    def __init__(
        self,
        policy: Policy,
        pod: Pod,
        view: View,
        proposals: Mapping[str, Proposal],
        circumstances: Circumstances,
        stats: Stats,
    ) -> None:
        self._policy, self._cluster, self._pod, self._view = policy, view.cluster, pod, view
        self._placed = view.without_nominated()
        self._allowances = Allowances(view.cluster, circumstances.charges)
        self.appraiser = Appraiser(policy, view, pod, self._allowances, stats, circumstances.going)
        cpu_limit.next_rule(half=True)  # The rest is for filtering and pricing the candidates found by then.
        self.candidates = [self._vet_in_time(node, proposal) for node, proposal in proposals.items()]
        if policy.preemption.reselect_victims:
            self._summing = list(rules_holding(policy, [each for each in policy.limits if each.has_excess], pod, view))
            self._may_replace = obstacles.are_known(policy, pod, view)
            if self._may_replace:
                with suppress(OutOfTime):
                    self._reselect(self.with_outcome("protected", "budget"), circumstances.nominated)
            if self._summing:
                with suppress(OutOfTime):
                    self._add_victims(self.with_outcome(""), circumstances.nominated)
        self.filtered = self._filter(self.with_outcome(""), stats)
        self._appraise(self.with_outcome(""))
        if deferral := circumstances.deferral:
            for candidate in self.with_outcome(""):
                if not deferral.allowed.issuperset(victim.uid for victim in candidate.victims):
                    candidate.drop("deferred", deferral.cause)
        self._rank(self.with_outcome(""))
        self.appraiser.record_durations()

    @property
    def chosen(self) -> list[Candidate]:
        return self.with_outcome("chosen")

    def with_outcome(self, *outcomes: str) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.outcome in outcomes]

    def dropped(self) -> str:
        causes = Counter(candidate.cause for candidate in self.candidates if candidate.outcome != "chosen")
        return ", ".join(f"{count} {cause}" for cause, count in causes.most_common(10))

    def charges(self, candidate: Candidate) -> Charges:
        return {victim.uid: budgets for victim in candidate.victims if (budgets := self._allowances.charged(victim))}

    def break_tie(self) -> None:
        """Leave chosen only the node that the scheduler would pick."""

        def rank(candidate: Candidate) -> tuple[float, ...]:
            victims = candidate.victims
            return sum(each.priority + 2**31 for each in victims), len(victims), -(victims[0].started or math.inf)

        for candidate in sorted(self.chosen, key=rank)[1:]:
            candidate.drop("outranked", "tied with the chosen one")

    def _vet_in_time(self, node: str, proposal: Proposal) -> Candidate:
        try:
            cpu_limit.check()
            return self._vet(node, proposal)
        except OutOfTime:
            return Candidate(node, outcome="refused", cause="could not be checked within the time limit")

    def _vet(self, node: str, proposal: Proposal) -> Candidate:
        candidate = Candidate(node)
        found = [self._find(node, victim) for victim in proposal.victims]
        victims = list({victim.uid: victim for victim in found if victim}.values())
        if not found:
            candidate.drop("no_victims", "had no victims")
        elif node not in self._cluster.nodes.rows:
            candidate.drop("refused", NOT_YET_KNOWN)
        elif not all(found):
            candidate.drop("invalid_victim", "had a victim not known to be on the node")
        elif any(victim.priority >= self._pod.priority for victim in victims):
            candidate.drop("invalid_victim", "had a victim without a lower priority")
        else:
            self._assign(candidate, victims)
            if proposal.violations > 0 and not any(map(self._allowances.covering, victims)):
                candidate.violations, candidate.unexplained = min(proposal.violations, len(victims)), True
            # Either copy of a pod may be the newer one.
            on_node = self._placed.pods_on(node)
            cached = [on_node[each.uid] for each in victims if on_node.get(each.uid, each) is not each]
            if protector := self.appraiser.protector(victims + cached):
                rule = protector.name if protector.kind == "rule" else ""
                candidate.drop("protected", f"had a victim protected by {protector.kind} {protector.name}", rule)
            elif candidate.violations and self.appraiser.strict:
                candidate.drop("budget", "would violate a disruption budget")
        return candidate

    def _find(self, node: str, victim: Pod | str) -> Pod | None:
        """None unless it is on the node, and all that could protect it is known."""
        cluster = self._cluster
        if isinstance(victim, str):
            return self._placed.pods_on(node).get(victim)
        if victim.uid in self._placed.pods_on(node):
            return victim
        if victim.node_name != node or cluster.placement(victim):
            return None
        if victim.priority_class and victim.priority_class not in cluster.priority_classes:
            return None
        protections = self._policy.preemption.protect
        if victim.namespace not in cluster.namespaces and any(reads_namespace(p.all_matches) for p in protections):
            return None
        # The scheduler's copy of a pod that it has only just placed does not say when.
        return victim if victim.scheduled or victim.started else replace(victim, scheduled=self._view.now)

    def _assign(self, candidate: Candidate, victims: list[Pod]) -> None:
        # Within a priority the oldest comes first, as in the scheduler's own lists.
        candidate.victims = sorted(victims, key=lambda victim: (-victim.priority, victim.started or math.inf))
        candidate.violations = self._allowances.violations(candidate.victims)

    def _reselect(self, candidates: list[Candidate], nominated: Sequence[Pod]) -> None:
        if self.appraiser.strict:
            # A budget that only the scheduler knows of could cover any other set too.
            candidates = [each for each in candidates if not each.unexplained]
        nominees = defaultdict(list)
        for nominee in nominated:
            nominees[nominee.node_name].append(nominee)
        if len(candidates) > _BATCH:
            candidates.sort(key=self._lowest_priority)
        for start in range(0, len(candidates), _BATCH):
            batch = candidates[start : start + _BATCH]
            view, steps = self._nodes(batch), _SEARCH_STEPS // len(batch)
            for index, (candidate, excess) in enumerate(zip(batch, self._excess(view), strict=True)):
                cpu_limit.check()
                waiting = nominees[candidate.node]
                if victims := reselect(self.appraiser, view, index, candidate.victims, waiting, steps, excess):
                    self._assign(candidate, victims)
                    candidate.outcome, candidate.reselected = "", True
            if self._run_filters([each for each in batch if each.reselected], UNRECORDED).passing.any():
                return
            cpu_limit.next_rule(half=True)

    def _add_victims(self, candidates: list[Candidate], nominated: Sequence[Pod]) -> None:
        """The scheduler's victims only make the pod fit the node. Add to them where a limit would still refuse it."""
        if self._pod.neighbours.affinity:
            return  # A further victim could be the pod that it must be near.
        left = self._excess(self._nodes(candidates).each_without([each.victims for each in candidates]))
        over = [(candidate, excess) for candidate, excess in zip(candidates, left, strict=True) if excess]
        if len(over) > _BATCH:
            over.sort(key=lambda each: self._lowest_priority(each[0]))
        for start in range(0, len(over), _BATCH):
            batch = [candidate for candidate, _ in over[start : start + _BATCH]]
            view, steps = self._nodes(batch), _SEARCH_STEPS // len(batch)
            for index, (candidate, whole) in enumerate(zip(batch, self._excess(view), strict=True)):
                cpu_limit.check()
                proposed, excess = candidate.victims, over[start + index][1]
                if not (added := further_victims(self.appraiser, view, index, proposed, excess, steps)):
                    continue
                victims, violations = [*proposed, *added], candidate.violations
                if self._may_replace:  # A large added victim may make one of the scheduler's needless.
                    nominees = [each for each in nominated if each.node_name == candidate.node]
                    fewer = reselect(self.appraiser, view, index, proposed, nominees, steps, whole, among=victims)
                    victims = fewer or victims
                self._assign(candidate, victims)
                candidate.reselected = True
                if candidate.unexplained:
                    candidate.violations = min(candidate.violations + violations, len(victims))
            if self._run_filters(batch, UNRECORDED).passing.any():
                return
            cpu_limit.next_rule(half=True)

    def _excess(self, view: View) -> list[list[Need]]:
        """For each node, what victims must free before the policy's limits on sums let the pod in."""
        needs: list[list[Need]] = [[] for _ in range(len(view))]
        for rule in self._summing:
            with suppress(Exception):  # It fails among the filters too, where its failurePolicy is applied.
                for total, group, amounts in rule.excess(self._pod, view):
                    for index in (amounts > 0).nonzero()[0].tolist():
                        needs[index].append(Need(total, group, int(amounts[index])))
        return needs

    def _lowest_priority(self, candidate: Candidate) -> int:
        return min([pod.priority for pod in self._placed.pods_on(candidate.node).values()], default=0)

    def _filter(self, candidates: list[Candidate], stats: Stats) -> FilterResult:
        result = self._run_filters(candidates, stats)
        for rule, nodes, _ in result.enforced:
            for index in nodes.nonzero()[0].tolist():
                candidates[index].drop("refused", result.reason(index), rule.name)
        return result

    def _run_filters(self, candidates: list[Candidate], stats: Stats) -> FilterResult:
        view = self._nodes(candidates).each_without([each.victims for each in candidates])
        return FilterResult(self._policy, self._pod, view, stats, self._policy.call_filters)

    def _nodes(self, candidates: list[Candidate]) -> View:
        return self._view.on([candidate.node for candidate in candidates])

    def _appraise(self, candidates: list[Candidate]) -> None:
        view = self._nodes(candidates).without_nominated()
        for index, candidate in enumerate(candidates):
            for rule in self._policy.preemption.costs:
                costs = self.appraiser.costs(rule, candidate.victims, view, index)
                if None in costs:
                    late = " within the time limit" if cpu_limit.is_over() else ""
                    cause = f"had a cost that could not be evaluated{late} (rule {rule.name})"
                    candidate.drop("refused", cause, rule.name)
                    break
                candidate.costs.append(math.fsum(filter(None, costs)))

    def _rank(self, candidates: list[Candidate]) -> None:
        if not candidates:
            return
        costs = np.array([candidate.costs for candidate in candidates])
        low = costs.min(axis=0)
        above = np.where(np.isclose(costs, low, rtol=_SAME, atol=0), 0, costs - low)
        spread = above.max(axis=0)
        weights = [rule.weight for rule in self._policy.preemption.costs]
        totals = (above / np.where(spread, spread, 1) * weights).sum(axis=1).tolist()
        ranks = [
            (candidate.violations, candidate.victims[0].priority, total)
            for candidate, total in zip(candidates, totals, strict=True)
        ]
        fewest, lowest, cheapest = min(ranks)
        for candidate, (violations, priority, total) in zip(candidates, ranks, strict=True):
            if violations > fewest:
                candidate.drop("outranked", "would violate more disruption budgets")
            elif priority > lowest:
                candidate.drop("outranked", "had victims of higher priority")
            elif not math.isclose(total, cheapest, rel_tol=_SAME):
                candidate.drop("outranked", "cost more")
            else:
                candidate.outcome = "chosen"
