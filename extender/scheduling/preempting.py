"""What a preempt call does around the engine's choice: it may defer all evictions, and it remembers its reply."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from extender.cache.columns import Array
from extender.cache.view import View
from extender.engine.preemption.decision import Deferral, Preemption, Proposal
from extender.kube.pod import Pod
from extender.scheduling import decision_log

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender


def deferral(extender: "Extender", pod: Pod, proposals: Mapping[str, Proposal]) -> Deferral | None:
    """Why nobody may be evicted for the pod just now, if there is a reason."""
    if not extender.cluster.freshness.sound:
        return Deferral("were held back, as the extender's cache is behind the cluster")
    if (entry := extender.unschedulable.by_uid.get(pod.uid)) and entry.out_of_time:
        return Deferral("were held back, as other nodes could not be checked within the time limit")
    cleared = extender.evictions.node(pod)
    could_have_node = extender.could_have(pod, cleared)
    if earlier := extender.evictions.deferral(pod, proposals, could_have_node=could_have_node):
        return earlier
    may_lose_node = could_have_node and extender.nominations.unconfirmed_above(pod)
    if may_lose_node and not extender.could_have(pod, cleared, beside_unconfirmed=True):
        return Deferral("were held back, as a pod of higher priority may yet leave this one its place")
    in_doubt = [each.node for each in extender.reservations.unsettled()]
    if cleared in in_doubt:
        return Deferral("were held back, as a bind to the node of the pod's earlier victims may yet fail")
    proposed = [node for node, each in proposals.items() if each.victims]

    def passing_with(nodes: View, added: list[Pod]) -> Array:
        return extender.feasible_as_offered(pod, extender.view_for(pod, nodes).assuming(added=added)).passing

    if extender.lag.suspects(pod, proposed, in_doubt) or extender.lag.opened_since_filter(pod, proposed, passing_with):
        return Deferral("were held back, as the scheduler sees room on another node")
    if extender.lag.scheduler_misses_room(proposed, passing_with):
        return Deferral("were held back, as a pod has just ended and left room")
    return None


def note_choice(extender: "Extender", pod: Pod, result: Preemption) -> None:
    """The reply names victims. It may be narrowed to one node here."""
    for state in (extender.unschedulable, extender.scale_ups, extender.lag):
        state.forget(pod.uid)
    if extender.cluster.freshness.live:
        if _needs_one_node(extender, pod, result):
            result.break_tie()
        extender.reservations.release_hold(pod.uid)
        extender.evictions.expect(pod, result)
        if len(result.chosen) == 1:
            extender.nominations.keep(pod, result.chosen[0].node)
    decision_log.log_choice(pod, result)


def note_veto(extender: "Extender", pod: Pod, proposals: Mapping[str, Proposal], result: Preemption) -> None:
    entry = extender.unschedulable.vetoed(pod, proposals, result)
    if result.with_outcome("deferred"):
        extender.lag.deferred(pod)
    decision_log.log_veto(entry, result)


def _needs_one_node(extender: "Extender", pod: Pod, result: Preemption) -> bool:
    """If a reply has several nodes, only the watch tells which one the scheduler took.

    That is too late for a limit, a gang or a strict budget, which the next pod's call may need. And if the pod is
    already nominated, that old nomination would pass for the scheduler's choice.
    """
    uses_budget = result.appraiser.strict and any(map(result.charges, result.chosen))
    is_nominated = pod.nominated_node or pod.uid in extender.cluster.nominated
    return bool(extender.policy.limits or extender.policy.gangs or uses_budget or is_nominated)
