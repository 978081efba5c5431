"""Ending gangs' plans for a pod of higher priority that needs their room.

A gang may have evicted for its plan, and would have to do so again. So a plan yields only if the reply that follows
gives the pod its room.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from extender.cache.view import View
from extender.engine.preemption.decision import Preemption, Proposal
from extender.kube.pod import Pod
from extender.scheduling.gangs.gang import Gang, planned_members
from extender.support import cpu_limit

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender


class Reprieve:
    """Finds the fewest plans that must end, as the scheduler finds victims: it spares the most important first.

    Iterating gives smaller sets to try, and the caller sets `needed` to each one that is enough. Plans are spared in
    halves, since as a rule only one or two of many are in the way.
    """

    def __init__(self, gangs: list[Gang]) -> None:
        self.needed = gangs  # The most important last.

    def __iter__(self) -> Iterator[list[Gang]]:
        to_spare = [self.needed] if self.needed else []
        while to_spare:
            spared = set(part := to_spare.pop())
            yield (rest := [each for each in self.needed if each not in spared])
            if self.needed is not rest and (middle := len(part) // 2):
                to_spare += part[:middle], part[middle:]


def yield_in_filter(extender: "Extender", pod: Pod, view: View) -> bool:
    """For a pod that has no node. True if plans have ended to give it one."""
    lower = extender.gangs.plans.below(pod.priority)
    return bool(lower and _yield_nodes(extender, pod, lower, lambda members: view))


def preempt_beside_plans(extender: "Extender", pod: Pod, proposals: Mapping[str, Proposal]) -> Preemption:
    """The scheduler takes a member that waits at the barrier for a running pod, and would delete it.

    Ending the plan frees the same room, and costs the job nothing.
    """
    if not (lower := extender.gangs.plans.below(pod.priority)):
        return extender.preemption(pod, proposals, extender.stats)

    def needing_no_victims(members: list[Pod]) -> View:
        """Every member that the scheduler names must go, as it may have reasons that our filters do not see."""
        uids, known = {each.uid for each in members}, extender.cluster.nodes.rows
        nodes = [node for node, each in proposals.items() if each.victims and not each.without(uids).victims]
        return extender.view_for(pod, View.of(extender.cluster, sorted(known.keys() & nodes)))

    if free := _yield_nodes(extender, pod, lower, needing_no_victims):
        extender.nominations.expect(pod, free[0])
        return extender.preemption(pod, {}, extender.stats)

    def chosen(gangs: list[Gang]) -> list[str]:
        return [each.node for each in extender.preemption(pod, proposals, yielding=gangs).chosen]

    # If even all are not enough, the veto is worked out as if they had ended. It then names the cause that is left.
    gangs = [] if chosen([]) else _fewest(lower, chosen)[0]
    result = extender.preemption(pod, proposals, extender.stats, yielding=gangs)
    if result.chosen:
        _end(extender, gangs)
    return result


def _yield_nodes(extender: "Extender", pod: Pod, lower: list[Gang], nodes: Callable[[list[Pod]], View]) -> list[str]:
    """End the fewest plans that open a node to the pod, and return the nodes that then pass.

    `nodes` is given the members that would go, and returns the nodes to try.
    """

    def passing(gangs: list[Gang]) -> list[str]:
        view = nodes(members := planned_members(gangs))
        if not len(view):
            return []
        return view.names(extender.feasible_as_offered(pod, view.assuming(removed=members)).passing)

    if _awaits_own_victims(extender, pod):
        return []
    gangs, opened = _fewest(lower, passing)
    if opened:
        _end(extender, gangs)
    return opened


def _fewest(gangs: list[Gang], opens: Callable[[list[Gang]], list[str]]) -> tuple[list[Gang], list[str]]:
    """The plans that must end, and the nodes that this opens. All of the plans and no node, if that is not enough."""
    if not (opened := opens(gangs)):
        return gangs, []
    # As a rule the plans on one node are enough. They are tried even if time is short, or all plans would end.
    ranks = {pod.node_name: rank for rank, gang in enumerate(gangs) for pod in planned_members([gang])}
    node = min(opened, key=lambda each: ranks.get(each, len(gangs)))
    on_node = [gang for gang in gangs if any(pod.node_name == node for pod in planned_members([gang]))]
    if on_node and on_node != gangs and (nodes := opens(on_node)):
        gangs, opened = on_node, nodes
    for rest in (reprieve := Reprieve(gangs)):
        if cpu_limit.is_half_over():
            break
        if rest and (nodes := opens(rest)):
            reprieve.needed, opened = rest, nodes
    return reprieve.needed, opened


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
    if not (ending or extender.lag.just_gone([node])):  # The scheduler may have yet to see the last one go.
        return False
    view = extender.view_for(pod, View.of(cluster, [node])).assuming(removed=ending)
    return bool(extender.feasible_as_offered(pod, view).passing[0])
