"""What filter and preempt answer for a gang's member."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from extender.cache import table
from extender.cache.columns import refuse_where
from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.engine.preemption.decision import Circumstances, Preemption, Proposal
from extender.engine.stats import UNRECORDED, Stats
from extender.kube.pod import Pod
from extender.protocol.offer import Offer
from extender.scheduling import decision_log, volumes
from extender.scheduling.gangs.gang import Gang, Plan, State

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender

# The scheduler's watch may be behind ours, and show a victim for longer. With topology spread, it may also offer a node
# only once other members have been placed.
_NOT_OFFERED_FOR = 3
_WAKE_AGAIN_AFTER = 0.5


class Steering:
    """Owns no state: what it learns from a call goes into the gang's plan."""

    def __init__(self, extender: "Extender") -> None:
        self._extender, self._cluster, self._gangs = extender, extender.cluster, extender.gangs
        self._plans = extender.gangs.plans

    def filter(self, pod: Pod, offer: Offer) -> FilterResult | None:
        """Passes the planned node alone, or none. None for a pod that is placed as an ordinary one."""
        if not (gang := self._gangs.asked_about(pod)):
            return None
        extender, plan = self._extender, gang.plan
        extender.unschedulable.forget(pod.uid)
        if gang.state is State.CLEARING:
            self._plans.advance(gang)
        if plan and pod.uid in plan.members and gang.state in (State.STEERING, State.COMMITTED):
            view = extender.view_for(pod, offer.view).without_nominated()  # They were counted in the plan.
            result = extender.feasible_as_offered(pod, view, extender.stats)
            if (index := self._node_for(gang, plan, pod, view, result)) is not None:
                return self._pass_only(index, pod, offer, result)
        elif pod.nominated_node and gang.lacks_plan_for_rest and not gang.judged.is_set():
            # The last leader planned it there. After a refusal the scheduler would clear the nomination, and other
            # pods could take the room before this leader has planned the gang.
            view = extender.view_for(pod, offer.view)
            result = extender.feasible_as_offered(pod, view, extender.stats)
            if (index := self._index_if_passing(pod.nominated_node, view, result)) is not None:
                return self._pass_only(index, pod, offer, result)
        self._gangs.note_refusal(pod)
        if member := gang.members.get(pod.uid):
            member.told, member.told_by_filter = gang.status.cause, True
        rule, result = extender.policy.gang_filter, FilterResult(extender.policy, pod, offer.view, UNRECORDED, ())
        assert rule
        reason = rule.reason(f"node(s) were withheld: {gang.status.sentence(gang.key)}")
        if column := refuse_where(result.passing, reason):
            result.add(rule, column, extender.stats)
        return result

    def preempt(self, pod: Pod) -> Preemption | None:
        """Names the victims of all the members on the pod's planned node, offered or not, and no others."""
        if not (gang := self._gangs.asked_about(pod)):
            return None
        extender, plan, proposals = self._extender, gang.plan, {}
        self._gangs.note_refusal(pod)
        extender.unschedulable.forget(pod.uid)
        view, node = View.of(self._cluster, []), extender.reservations.held_node(pod.uid)
        if plan and gang.state is State.CLEARING and pod.uid in plan.members:
            left = self._plans.victims_left(plan)
            running = {each.uid for each in left if each.node_name == node and not each.terminating}
            if running and not self._plans.keeps_its_room(plan):
                self._plans.end(gang, "refused", "had a member whose node no longer passed")
            elif running:
                # A later plan can have reserved room on this node too, which only its own victims will free.
                gone = (pod, *left, *extender.leaving(node, pod))
                view = view.assuming(removed=[each for each in gone if each.uid not in running])
                proposals = {node: Proposal(sorted(running))}
        result = self._preemption(pod, view, proposals, extender.stats)
        if plan and proposals:
            if not result.chosen or result.chosen[0].reselected:
                self._plans.end(gang, "refused", "could no longer evict its victims")
                return self._preemption(pod, view, {}, UNRECORDED)
            plan.named_victims = True
            if self._cluster.freshness.live:
                extender.evictions.expect(pod, result)
            decision_log.log_choice(pod, result)
            extender.stats.candidates["chosen"] += 1
        return result

    def _pass_only(self, index: int, pod: Pod, offer: Offer, result: FilterResult) -> FilterResult:
        result.keep_only([index])
        self._extender.decisions.filtered(pod, offer, result)
        return result

    def _index_if_passing(self, node: str, view: View, result: FilterResult) -> int | None:
        indices = (result.passing & (view.rows == self._cluster.rows.get(node, -1))).nonzero()[0]
        return int(indices[0]) if len(indices) else None

    def _preemption(self, pod: Pod, view: View, proposals: Mapping[str, Proposal], stats: Stats) -> Preemption:
        circumstances = Circumstances(self._extender.evictions.charges(pod), (), None)
        return Preemption(self._extender.policy, pod, view, proposals, circumstances, stats)

    def _node_for(self, gang: Gang, plan: Plan, pod: Pod, view: View, result: FilterResult) -> int | None:
        """The index of its planned node or, if the scheduler will not have that one, of a node to move it to."""
        planned, now = plan.members[pod.uid].node_name, self._cluster.clock()
        if (index := self._index_if_passing(planned, view, result)) is None:
            if len(view) == 1 and view.names() == [pod.nominated_node]:
                return None  # A nominated node is tried alone first, and a call with the others follows.
            if (index := self._move(plan, pod, view)) is None:
                plan.wake_at[pod.uid] = now + _WAKE_AGAIN_AFTER
                overdue = now >= plan.missed.setdefault(pod.uid, now) + _NOT_OFFERED_FOR
                if overdue and gang.state is State.STEERING and plan.quorum:  # A gang that has started keeps its room.
                    gang.avoided.update(plan.domain.nodes if plan.domain.name else [planned])
                    self._plans.end(gang, "refused", "had a member that the scheduler would not put where it fitted")
                return None
        self._plans.hold(gang, pod, view.node(index).name)
        if plan.wake_at.pop(pod.uid, None) is not None:
            plan.missed.clear()
        return index

    def _move(self, plan: Plan, pod: Pod, offered: View) -> int | None:
        """Within the plan's domain if it can, and within the required one in any case."""
        view = self._extender.view_for(pod, offered)
        passing = self._extender.feasible_as_offered(pod, view).passing
        # The gang filter lets a pod with a reservation pass, so it has not kept this one off closed nodes.
        closure = self._cluster.closure
        if closure and closure.gang != plan.request.gang and pod.priority <= closure.priority:
            passing = passing & ~view.having(table.name, closure.nodes)
        choices = [view.having(table.name, plan.domain.nodes)]
        if not (required := plan.request.levels.required):
            choices.append(passing)
        elif node := self._cluster.nodes.get(plan.members[pod.uid].node_name):
            choices.append(view.having(table.label(required), [node.labels.get(required, "")]))
        for nodes in choices:
            if (passing & nodes).any():
                return volumes.choose_node(self._extender.policy, pod, view, passing & nodes, None)
        return None
