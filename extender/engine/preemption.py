"""Choosing among the scheduler's preemption candidates. It checks nothing in the reply, so all is checked here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from extender.cluster.columns import RuleError
from extender.cluster.state import Cluster
from extender.cluster.view import View
from extender.engine.budgets import Allowances, Promise
from extender.engine.filtering import Verdict
from extender.engine.stats import Stats
from extender.engine.victims import Appraiser
from extender.kube.pod import Pod
from extender.policy.schema import Policy

OUTCOMES = ("chosen", "outranked", "refused", "protected", "budget", "no_victims", "invalid_victim")
_SEARCH_STEPS = 10_000  # For one call, shared between its nodes.


class Proposal(NamedTuple):
    """The scheduler's victims on one node."""

    victims: Sequence[Pod | str]  # Whole, or by UID.
    violations: int = 0


@dataclass
class Candidate:
    node: str
    victims: list[Pod] = field(default_factory=list)  # By falling priority, as the scheduler expects.
    violations: int = 0
    costs: list[float] = field(default_factory=list)  # By term.
    reselected: bool = False
    outcome: str = ""  # Empty while it is in the running.
    cause: str = ""

    def drop(self, outcome: str, cause: str) -> None:
        self.outcome, self.cause = outcome, cause


class Preemption:
    def __init__(
        self,
        policy: Policy,
        cluster: Cluster,
        pod: Pod,
        proposals: Mapping[str, Proposal],
        promises: dict[str, Promise],
        stats: Stats,
    ) -> None:
        self._policy, self._cluster, self._pod = policy, cluster, pod
        self.appraiser = Appraiser(policy, cluster, pod, Allowances(cluster, pod, promises), stats)
        self.candidates = [self._vet(node, proposal) for node, proposal in proposals.items()]
        if policy.preemption.reselect_victims:
            self._reselect(self.with_outcome("protected", "budget"))
        self.verdict = self._filter(self.with_outcome(""), stats)
        self._appraise(self.with_outcome(""))
        self._rank(self.with_outcome(""))
        self.chosen = self.with_outcome("chosen")
        self.appraiser.record_durations()

    def keep_first(self) -> None:
        for candidate in self.chosen[1:]:
            candidate.drop("outranked", "tied with the chosen one")
        del self.chosen[1:]

    def dropped(self) -> str:
        causes = Counter(candidate.cause for candidate in self.candidates if candidate.outcome != "chosen")
        return ", ".join(f"{count} {cause}" for cause, count in causes.most_common(10))

    def with_outcome(self, *outcomes: str) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.outcome in outcomes]

    def _vet(self, node: str, proposal: Proposal) -> Candidate:
        candidate = Candidate(node)
        on_node = self._cluster.pods_on(node)
        found = [on_node.get(victim) if isinstance(victim, str) else victim for victim in proposal.victims]
        victims = list({victim.uid: victim for victim in found if victim}.values())
        if not found:
            candidate.drop("no_victims", "had no victims")
        elif node not in self._cluster.nodes.rows:
            candidate.drop("refused", "node(s) were not yet known to the extender")
        elif not all(found) or any(victim.node_name not in (node, "") for victim in victims):
            candidate.drop("invalid_victim", "had a victim not known to be on the node")
        elif any(victim.priority >= self._pod.priority for victim in victims):
            candidate.drop("invalid_victim", "had a victim without a lower priority")
        else:
            self._assign(candidate, victims)
            if not any(map(self.appraiser.allowances.covering, victims)):
                # The scheduler may know of a budget that has not reached the cache.
                candidate.violations = min(max(proposal.violations, 0), len(victims))
            protectors = [self.appraiser.protector(victim, count=True) for victim in victims]
            if protector := next(filter(None, protectors), None):
                candidate.drop("protected", f"had a victim protected by {protector}")
            elif candidate.violations and self.appraiser.strict:
                candidate.drop("budget", "would violate a disruption budget")
        return candidate

    def _assign(self, candidate: Candidate, victims: list[Pod]) -> None:
        candidate.victims = sorted(victims, key=lambda victim: -victim.priority)
        candidate.violations = self.appraiser.allowances.violations(candidate.victims)

    def _reselect(self, candidates: list[Candidate]) -> None:
        # The scheduler keeps room for the pods nominated to a node, unless they rank below this one.
        nominees: dict[str, list[Pod]] = {}
        for other in self._cluster.pending.values() if candidates else ():
            waiting = other.nominated_node and other.uid not in self._cluster.reserved
            if waiting and other.priority >= self._pod.priority and other.uid != self._pod.uid:
                nominees.setdefault(other.nominated_node, []).append(other)
        view = View.of(self._cluster, [candidate.node for candidate in candidates])
        for index, candidate in enumerate(candidates):
            steps = _SEARCH_STEPS // len(candidates)
            victims = self.appraiser.reselect(view, index, nominees.get(candidate.node, []), steps)
            # A violation that only the scheduler knows of could lie in any other set too.
            unexplained = candidate.violations > self.appraiser.allowances.violations(candidate.victims)
            if victims and not (unexplained and self.appraiser.strict):
                self._assign(candidate, victims)
                candidate.outcome, candidate.reselected = "", True

    def _filter(self, candidates: list[Candidate], stats: Stats) -> Verdict:
        gone = []
        for candidate in candidates:
            on_node = self._cluster.pods_on(candidate.node)
            gone.append([victim for victim in candidate.victims if victim.uid in on_node])
        view = View.of(self._cluster, [candidate.node for candidate in candidates], gone)
        verdict = Verdict(self._policy, self._pod, view, stats)
        for index in (~verdict.passing).nonzero()[0].tolist():
            candidates[index].drop("refused", verdict.reason(index))
        return verdict

    def _appraise(self, candidates: list[Candidate]) -> None:
        view = View.of(self._cluster, [candidate.node for candidate in candidates])
        for index, candidate in enumerate(candidates):
            try:
                candidate.costs = self.appraiser.costs(candidate.victims, view, index)
            except RuleError as rule:
                candidate.drop("refused", f"had a cost that could not be evaluated (rule {rule})")

    def _rank(self, candidates: list[Candidate]) -> None:
        if not candidates:
            return
        costs = np.array([candidate.costs for candidate in candidates])
        low, high = costs.min(axis=0), costs.max(axis=0)
        spread = np.where(np.isclose(low, high, rtol=1e-12, atol=0), np.inf, high - low)
        totals = ((costs - low) / spread * [rule.weight for rule in self._policy.preemption.costs]).sum(axis=1)
        ranks = [
            (candidate.violations, candidate.victims[0].priority, round(total, 12))
            for candidate, total in zip(candidates, totals.tolist(), strict=True)
        ]
        best = min(ranks)
        for candidate, rank in zip(candidates, ranks, strict=True):
            if rank == best:
                candidate.outcome = "chosen"
            elif rank[0] > best[0]:
                candidate.drop("outranked", "would violate more disruption budgets")
            else:
                candidate.drop("outranked", "had victims of higher priority" if rank[1] > best[1] else "cost more")
