"""Ending gangs' plans for a pod of higher priority that needs their room.

A gang may have evicted for its plan, and would have to do so again. So a plan yields only if the reply that follows
gives the pod its room.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from extender.cache.view import View
from extender.engine.preemption.decision import Preemption, Proposal
from extender.kube.pod import Pod
from extender.scheduling.gangs.gang import Gang, planned_members
from extender.support import cpu_limit

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender


def yield_in_filter(extender: "Extender", pod: Pod, view: View) -> bool:
    """For a pod that has no node. True if plans have ended to give it one."""
    lower = extender.gangs.plans.below(pod.priority)
    return bool(lower and _yield_nodes(extender, pod, lower, lambda members: view))


def preempt_beside_plans(extender: "Extender", pod: Pod, proposals: Mapping[str, Proposal]) -> Preemption:
    """The scheduler takes a member that waits at the barrier for a running pod, and would delete it.

    Ending the plan frees the same room, and costs the job nothing.
    """
    if not (lower := extender.gangs.plans.below(pod.priority, on=proposals)):
        return extender.preemption(pod, proposals, extender.stats)

    def needing_no_victims(members: list[Pod]) -> View:
        """Every member that the scheduler names must go, as it may have reasons that our filters do not see."""
        uids, known = {each.uid for each in members}, extender.cluster.nodes.rows
        nodes = [node for node, each in proposals.items() if each.victims and not each.without(uids).victims]
        return extender.view_for(pod, View.of(extender.cluster, sorted(known.keys() & nodes)))

    if free := _yield_nodes(extender, pod, lower, needing_no_victims):
        extender.nominations.expect(pod, free[0])
        return extender.preemption(pod, {}, extender.stats)

    def is_enough(gangs: list[Gang]) -> bool:
        return bool(extender.preemption(pod, proposals, yielding=gangs).chosen)

    # If even all are not enough, the veto is worked out as if they had ended. It then names the cause that is left.
    gangs = [] if is_enough([]) else _fewest(lower, is_enough) if is_enough(lower) else lower
    result = extender.preemption(pod, proposals, extender.stats, yielding=gangs)
    if result.chosen:
        _end(extender, gangs)
    return result


def _yield_nodes(extender: "Extender", pod: Pod, lower: list[Gang], nodes: Callable[[list[Pod]], View]) -> list[str]:
    """End as few plans as open a node, and return those that pass. `nodes` gives those to try without some members."""

    def passing(gangs: list[Gang]) -> list[str]:
        view = nodes(members := planned_members(gangs))
        if not len(view):
            return []
        return view.names(extender.feasible_as_offered(pod, view.assuming(removed=members)).passing)

    if _awaits_own_victims(extender, pod) or not passing(lower):
        return []
    gangs = _fewest(lower, lambda each: bool(passing(each)))
    if opened := passing(gangs):
        _end(extender, gangs)
    return opened


def _fewest(gangs: list[Gang], is_enough: Callable[[list[Gang]], bool]) -> list[Gang]:
    """Reprieve plans as the scheduler does victims, the most important first. `gangs` has those last.

    They are tried in halves, since as a rule only one or two of many are in the way.
    """
    to_try = [gangs]
    while to_try and not cpu_limit.is_half_over():
        reprieved = set(part := to_try.pop())
        if is_enough(rest := [each for each in gangs if each not in reprieved]):
            gangs = rest
        elif middle := len(part) // 2:
            to_try += part[:middle], part[middle:]
    return gangs


def _end(extender: "Extender", gangs: list[Gang]) -> None:
    for gang in gangs:
        extender.gangs.plans.end(gang, "yielded", "yielded its room to a pod of higher priority")


def _awaits_own_victims(extender: "Extender", pod: Pod) -> bool:
    """Whether the pod will fit beside the plans on the node where it has preempted, once its victims have gone.

    The scheduler tries a preemptor again while its victims end. If a plan yielded to it then, the pod would start
    only a little sooner, and both it and the gang would have evicted for nothing.
    """
    cluster = extender.cluster
    if (node := extender.nominations.kept_node(pod.uid) or pod.nominated_node) not in cluster.nodes.rows:
        return False
    victims = extender.evictions.victims(pod, node)
    ending = [each for each in cluster.pods_on(node).values() if each.terminating or each.uid in victims]
    view = extender.view_for(pod, View.of(cluster, [node])).assuming(removed=ending)
    return bool(ending and extender.feasible_as_offered(pod, view).passing[0])
