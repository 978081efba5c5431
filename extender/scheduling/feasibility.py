"""What an unschedulable pod could have now, and what would have to change for it to have more."""

import math
from typing import NamedTuple

import numpy as np

from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.engine.narrowing import keep_best_tiers
from extender.engine.nominated import with_held_room
from extender.engine.stats import UNRECORDED
from extender.scheduling.extender import Extender
from extender.scheduling.unschedulable import ALL_ROWS, RowSet, UnschedulablePod, row_set
from extender.support.cpu_limit import OutOfTime

_MOST_TO_NOMINATE = 100
_AFTER_DEFERRAL = 0.25  # A deferral can end with no change to any pod, so it is polled.
_AFTER_OUT_OF_TIME = 5
_AFTER_BUDGET = 2  # A budget can be freed by time alone, when an eviction that was expected has not come.


class Feasibility(NamedTuple):
    nodes: RowSet  # Those that pass, or on which it could preempt.
    to_nominate: list[str]  # The best nodes that pass, if the scheduler offered none of those.
    blockers: list[str]  # The listed rules that leave it no node.
    depends_on: RowSet = ALL_ROWS  # The nodes on which a change of pods could change this.
    reads_metrics: bool = True
    holds_until: float = math.inf  # When time alone could change it.
    out_of_time: bool = False


def feasibility(extender: Extender, entry: UnschedulablePod) -> Feasibility:
    """Judges the pod against every node, since the scheduler may have offered only a sample. It changes nothing."""
    with extender.slow_pods.limit(entry.pod):
        try:
            return _feasibility(extender, entry)
        except OutOfTime:
            return _unfinished(extender, [])


def _unfinished(extender: Extender, blockers: list[str]) -> Feasibility:
    """For a look that ran out of time. It held up other calls, so the next comes after a pause, whatever changes."""
    until = extender.cluster.clock() + _AFTER_OUT_OF_TIME
    return Feasibility(0, [], blockers, 0, False, until, out_of_time=True)


def _feasibility(extender: Extender, entry: UnschedulablePod) -> Feasibility:
    pod, view = entry.pod, extender.view_for(entry.pod)
    result = with_held_room(extender.policy, pod, view, extender.nominations.void(pod), UNRECORDED)
    if result.passing.any():
        rows, best = row_set(view.rows[result.passing]), []
        if not (entry.offered or 0) & rows:
            passing = _in_best_tiers(extender, entry, view, result)
            order = np.argsort(-extender.scores(pod, passing).mean, kind="stable")
            best = passing.part(order[:_MOST_TO_NOMINATE]).names()
        return Feasibility(rows, best, [])

    rules = [rule for rule, _ in result.columns if not rule.audit]
    blockers = [rule.name for rule, _, _ in result.enforced if not rule.built_in]
    if result.out_of_time:
        return _unfinished(extender, blockers)
    nodes, depends_on, until = 0, _open_to_pod_changes(view, result), math.inf
    if entry.proposals:
        # A proposal that names the pod's last victims, once they have gone, would defer all the others for ever.
        gone = extender.evictions.gone(pod)
        proposals = {node: each for node, each in entry.proposals.items() if not each.names_any(gone)}
        preemption = extender.preemption(pod, proposals, yielding=extender.gangs.plans.below(pod.priority))
        nodes = row_set(view.on(each.node for each in preemption.with_outcome("chosen", "outranked")).rows)
        depends_on |= row_set(view.on(entry.proposals.keys() & view.cluster.nodes.rows.keys()).rows)
        until = preemption.appraiser.protected_until
        for outcome, seconds in (("deferred", _AFTER_DEFERRAL), ("budget", _AFTER_BUDGET)):
            if preemption.with_outcome(outcome):
                until = min(until, view.now + seconds)
    timed = [*rules, *(extender.policy.preemption.costs if entry.proposals else ())]
    until = min([until, *(rule.next_change(pod, view) for rule in timed)])
    return Feasibility(nodes, [], blockers, depends_on, any(rule.queries() for rule in timed), until)


def _in_best_tiers(extender: Extender, entry: UnschedulablePod, view: View, result: FilterResult) -> View:
    """The nodes of the best tier. A nominated node is offered alone, so filter cannot prefer a better tier to it."""
    if extender.policy.tiered:
        # A node that was tried in vain must not keep the pod from the next tier.
        tried = [view.cluster.rows.get(name, -1) for name in entry.nominations or ()]
        if (untried := result.passing & ~np.isin(view.rows, tried)).any():
            result.keep_only(untried)
        keep_best_tiers(extender.policy, entry.pod, view, result, UNRECORDED)
    return view.part(result.passing)


def _open_to_pod_changes(view: View, result: FilterResult) -> RowSet:
    """The nodes where a change of pods could help. It cannot if a rule that ignores pods refuses the node."""
    enforced = [(rule, column) for rule, column in result.columns if not rule.audit]
    may_open = np.ones(len(view), bool)
    for rule, column in enforced:
        if not rule.reads_pods:
            may_open &= column.values == 0
    if any(rule.reads_other_nodes and column.values[may_open].any() for rule, column in enforced):
        return ALL_ROWS
    return row_set(view.rows[may_open])
