"""The one door to the engine, for the server, the controllers and every tool."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from extender.cache.cluster import Cluster
from extender.cache.columns import Array
from extender.cache.view import View
from extender.engine.explain import explain
from extender.engine.filtering import NOT_YET_KNOWN, FilterResult
from extender.engine.narrowing import narrow
from extender.engine.preemption.decision import Circumstances, Preemption, Proposal
from extender.engine.scoring import Scores
from extender.engine.stats import UNRECORDED, Stats
from extender.kube.fields import Projection
from extender.kube.pod import Pod
from extender.policy.schema import Policy
from extender.protocol.offer import Offer
from extender.scheduling import decision_log, preempting, volumes
from extender.scheduling.autoscaling.asking import ask_for_node, may_get_a_node
from extender.scheduling.autoscaling.explain import add_autoscaling
from extender.scheduling.autoscaling.scale_ups import ScaleUps
from extender.scheduling.cache_lag import SuspectedLag
from extender.scheduling.decisions import Decisions
from extender.scheduling.evictions import PendingEviction, PendingEvictions
from extender.scheduling.gangs import outlook
from extender.scheduling.gangs.gang import Gang, planned_members
from extender.scheduling.gangs.registry import GangRegistry
from extender.scheduling.gangs.steering import Steering
from extender.scheduling.gangs.yielding import preempt_beside_plans, yield_in_filter
from extender.scheduling.leadership import Leadership
from extender.scheduling.nominations import Nominations
from extender.scheduling.reservations import Reservations
from extender.scheduling.slow_pods import SlowPods, limited
from extender.scheduling.unschedulable import State, UnschedulablePods, row_set
from extender.support.caching import MIB, SizedCache, parsed_size
from extender.support.cpu_limit import Limit
from extender.support.pacing import at_once, finished


class Extender:
    """Owns the policy in force, and ties together the state between calls.

    A question changes nothing, and counts in no metric. A verb asks the same question and remembers its answer.
    """

    def __init__(self, policy: Policy, cluster: Cluster | None = None) -> None:
        """Several may share a cluster that is still empty. It then keeps all that any of their policies reads."""
        self.policy = policy
        self.cluster = cluster = cluster or Cluster()
        self.stats = Stats()
        self.scheduler_names: set[str] = set()  # Those known to call this extender.
        self.filtered: SizedCache[str, Pod] = SizedCache(16 * MIB)  # By UID, since a bind call carries no pod.
        self._was_called = False
        self.slow_pods = SlowPods(cluster.clock)
        self.leadership = Leadership(cluster.clock)
        self.scale_ups = ScaleUps(cluster, self.leadership)
        self.reservations = Reservations(cluster)
        self.nominations = Nominations(cluster, self.scheduler_names, self._passes_once_cleared)
        self.evictions = PendingEvictions(cluster)
        self.unschedulable = UnschedulablePods(cluster)
        self.decisions = Decisions()
        self.gangs = GangRegistry(self)
        self._steering = Steering(self)
        self.lag = SuspectedLag(cluster)
        cluster.pod_observers.append(self._pod_changed)
        cluster.pod_fields = Projection(cluster.pod_fields.paths | policy.bound_pod_fields.paths)
        cluster.optional.want(cluster.optional.wanted | policy.optional_kinds)
        at_once(cluster.prepare(policy.node_keys, policy.counts))
        self.stats.keep_only(policy.rules)

    def switch_to(self, policy: Policy) -> Iterator[None]:
        """The old policy decides until the last step. Bound pods must already have the fields that it reads."""
        yield from self.cluster.prepare(policy.node_keys, policy.counts)
        self.cluster.keep_only(policy.node_keys, policy.counts)
        self.cluster.pod_fields = policy.bound_pod_fields
        self.cluster.optional.want(policy.optional_kinds)
        self.cluster.changes.anything = True
        self.stats.keep_only(policy.rules)
        self.scale_ups.reset()
        self.policy = policy
        self.gangs.policy_changed()

    # Questions

    def view_for(self, pod: Pod, nodes: View | None = None) -> View:
        """Some nodes, or all, as a pod finds them: with nominated pods, and without the pod itself."""
        view = self._without_itself(pod, View.everything(self.cluster) if nodes is None else nodes)
        return view.assuming(nominated=self.nominations.against(pod)) if self.nominations else view

    @limited
    def feasible(self, pod: Pod, view: View, stats: Stats = UNRECORDED) -> FilterResult:
        """On a view from `view_for`, or one made from that."""
        return FilterResult(self.policy, pod, view, stats)

    @limited
    def feasible_as_offered(self, pod: Pod, view: View, stats: Stats = UNRECORDED) -> FilterResult:
        """The same for nodes that the scheduler has offered or chosen, where it may know of room that we do not."""
        return FilterResult(self.policy, pod, view, stats, self.policy.call_filters)

    @limited
    def schedulable(self, pod: Pod, view: View, stats: Stats = UNRECORDED) -> FilterResult:
        """The same with all of the scheduler's own filters, for nodes of the cache that it has not offered."""
        return FilterResult(self.policy, pod, view, stats, self.policy.with_scheduler_filters)

    @limited
    def scores(self, pod: Pod, view: View, stats: Stats = UNRECORDED) -> Scores:
        return Scores(self.policy, pod, view.without_nominated(), stats)

    @limited
    def preemption(
        self, pod: Pod, proposals: Mapping[str, Proposal], stats: Stats = UNRECORDED, *, yielding: Sequence[Gang] = ()
    ) -> Preemption:
        """As if the plans of the `yielding` gangs had ended."""
        circumstances = Circumstances(
            self.evictions.charges(pod),
            self.nominations.known_to_scheduler(pod),
            preempting.deferral(self, pod, proposals),
            self.evictions.going() if self.policy.gangs else (),
        )
        view = self.view_for(pod, View.of(self.cluster, []))
        if self.policy.gangs and not self.policy.gangs.audit:
            proposals = self.gangs.plans.sparing_members(proposals, pod.priority, yielding)
            view = view.assuming(removed=planned_members(yielding))
        return Preemption(self.policy, pod, view, proposals, circumstances, stats)

    def leaving(self, node: str, pod: Pod) -> list[Pod]:
        """The pods on a node that this one can expect to go.

        Other preemptors and gangs can count there too, so their victims are included like the pod's own.
        """
        uids = self.evictions.victims(pod, node) | self.evictions.going(node)
        uids |= self.gangs.plans.leaving(node, pod.priority)
        return [each for each in self.cluster.pods_on(node).values() if each.terminating or each.uid in uids]

    def is_gang_member(self, pod: Pod) -> bool:
        """Whether the policy places the pod as part of a gang, bound or not. In Audit it places none so."""
        gangs = self.policy.gangs
        return bool(gangs and not gangs.audit and gangs.membership(pod, self.cluster.namespace(pod.namespace)))

    @limited
    def could_have(self, pod: Pod, node: str, *, beside_unconfirmed: bool = False) -> bool:
        """Whether the pod passes on a node once the pods that are leaving it are gone.

        Higher pods whose nomination is unconfirmed are left out, unless it is to pass `beside_unconfirmed` ones too.
        """
        if node not in self.cluster.nodes.rows:
            return False
        view = self.view_for(pod, View.of(self.cluster, [node]))
        unconfirmed = () if beside_unconfirmed else self.nominations.unconfirmed_above(pod)
        return self._passes_once_cleared(pod, view.assuming(removed=unconfirmed))

    def explain(self, pod: Pod, gang: outlook.Outlook | None = None) -> dict[str, Any]:
        """A server passes the outlook of the pod's `gang`, which it works out between calls."""
        with Limit(self.slow_pods.full_limit_for(pod)):  # Asking why must not count against the pod.
            view = self.view_for(pod)
            explanation = explain(self.policy, pod, view, self.nominations.void(pod), self.scheduler_names)
            if may_get_a_node(self, pod):
                add_autoscaling(explanation, self.policy, pod, view, self.schedulable(pod, view), self.scale_ups)
        if gang := gang or finished(outlook.outlook(self, pod)):
            outlook.add_to(explanation, self, pod, gang)
        return explanation

    # Verbs

    @limited
    def filter(self, pod: Pod, offer: Offer) -> FilterResult:
        self._was_called = True
        self.filtered.remember(pod.uid, pod, parsed_size(pod.raw))
        if len(self.scheduler_names) < 100:
            self.scheduler_names.add(pod.scheduler_name)
        if self.policy.gangs and (steered := self._steering.filter(pod, offer)):
            return steered
        view = self.view_for(pod, offer.view)
        result = self.feasible_as_offered(pod, view, self.stats)
        if self.gangs.planned and not result.passing.any() and yield_in_filter(self, pod, view):
            view = self.view_for(pod, offer.view.afresh())
            result = self.feasible_as_offered(pod, view)
        has_node, blockers = bool(np.count_nonzero(result.passing)), result.blockers()
        if has_node and not blockers:
            self.unschedulable.forget(pod.uid)
        else:
            entry = self.unschedulable.set(pod, State.AUDITED if has_node else State.REFUSED)
            entry.blockers = [(rule.name, rule.effective_mode) for rule, _, _ in blockers]
            entry.offered, entry.out_of_time = row_set(view.rows), result.out_of_time
            decision_log.log_refusal(entry, pod, offer, blockers)
        if not has_node:
            self.lag.refused(pod, view, result)
            ask_for_node(self, pod, view, result)
            return result
        self.lag.forget(pod.uid)
        self.nominations.steer(pod, view, result, self.evictions.node(pod))
        narrow(self.policy, pod, view, result, self.stats, self.reservations.held_node(pod.uid))
        volumes.hold_or_release(self.reservations, self.policy, pod, view, result)
        self.decisions.filtered(pod, offer, result)
        return result

    @limited
    def prioritize(self, pod: Pod, offer: Offer) -> Array:
        """From 0 to 10, for each name offered."""
        scores = self.scores(pod, self._without_itself(pod, offer.view), self.stats)
        self.decisions.scored(pod, offer.view, scores)
        return offer.spread(scores.final, 0)

    @limited
    def preempt(self, pod: Pod, proposals: Mapping[str, Proposal]) -> Preemption:
        self._was_called = True
        self.cluster.freshness.take_over(self.cluster.clock())
        self.evictions.nominated(pod)
        self.evictions.asked_again(pod)
        self.expire()
        if self.policy.gangs:
            if steered := self._steering.preempt(pod):
                return steered
            if not self.policy.gangs.preempt and self.is_gang_member(pod):
                proposals = {}
            result = preempt_beside_plans(self, pod, proposals)
        else:
            result = self.preemption(pod, proposals, self.stats)
        if result.chosen:
            preempting.note_choice(self, pod, result)
        else:
            preempting.note_veto(self, pod, proposals, result)
        self.stats.candidates.update(candidate.outcome for candidate in result.candidates)
        return result

    @limited
    def reserve(self, pod: Pod, node: str) -> str | None:
        """Filter once more and take the room, or return the reason against it."""
        self._was_called = True
        result = self._filter_at_bind(pod, node, self.stats, held=self.reservations.held_node(pod.uid) == node)
        if isinstance(result, str):
            self.reservations.release_hold(pod.uid)
            return result
        self.decisions.reserved(pod, result)
        self.reservations.begin_binding(pod, node)
        if (pod.nominated_node or self.evictions.node(pod)) and not self.gangs.needs_plan(pod.uid):
            self.nominations.keep(pod, node)  # For its next try, if the bind fails. Its old place is free from now on.
        self.unschedulable.forget(pod.uid)
        return None

    @limited
    def refusal_at_bind(self, pod: Pod, node: str, *, held: bool) -> str | None:
        """The filters of `reserve` as a question. `held` is whether the pod had a hold there before its bind call."""
        result = self._filter_at_bind(pod, node, UNRECORDED, held=held)
        return result if isinstance(result, str) else None

    def _filter_at_bind(self, pod: Pod, node: str, stats: Stats, *, held: bool) -> FilterResult | str:
        """The result if the pod passes, and otherwise the reason against it."""
        if node not in self.cluster.nodes.rows:
            return NOT_YET_KNOWN
        view = self.view_for(pod, View.of(self.cluster, [node]))
        if held:
            view = view.without_nominated()  # Those that were nominated before the hold were counted then.
        filters = self.policy.call_filters
        if pod.scheduling_group:  # The scheduler has placed all of the group, and one failed bind would split it.
            filters = [rule for rule in filters if not rule.is_limit]
        result = FilterResult(self.policy, pod, view, stats, filters)
        return refusal.for_event(result.reason(0)) if (refusal := result.refusal(0)) else result

    # Keeping the state current

    def expire(self) -> None:
        """Drop what the watch has settled, or has had the time to."""
        for state in (self.reservations, self.evictions, self.nominations, self.unschedulable, self.lag):
            state.expire()

    def not_evicted(self, eviction: PendingEviction) -> None:
        """The scheduler did not act on a reply, so the preemptor may have another."""
        if self.evictions.not_evicted(eviction):
            self.nominations.forget(eviction.preemptor.uid)

    def awaits_watch(self) -> bool:
        """Whether something is waiting to learn that the pod watch has passed some time."""
        as_of, now = self.cluster.freshness.pods_as_of, self.cluster.clock()
        deadlines = chain(self.reservations.deadlines(), self.nominations.deadlines(), self.lag.deadlines())
        return any(as_of <= deadline <= now for deadline in (self.cluster.freshness.taken_over, *deadlines))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.scale_ups.pod_changed(self.policy, old, new)
        if new and not new.node_name:
            self.evictions.nominated(new)
            # A gang's plan keeps its members' places.
            self.nominations.shown(None if self.gangs.needs_plan(new.uid) else old, new, self.evictions.node(new))
            self.unschedulable.updated(new)
        # The first list shows every bound pod. Only a call can have left state for a pod that the cache did not have.
        elif (old or self._was_called or self.cluster.assumed) and (pod := new or old):
            self.filtered.forget(pod.uid)
            self.reservations.release(pod.uid)
            for state in (self.nominations, self.evictions, self.unschedulable, self.decisions, self.lag):
                state.forget(pod.uid)
            if not new:
                self.lag.gone(pod)
        if self.policy.gangs:
            self.gangs.pod_changed(old, new)

    def _without_itself(self, pod: Pod, view: View) -> View:
        """A pod may be asked about while it is held, or its own bind is unsettled."""
        return view.assuming(removed=[pod]) if self.cluster.placement(pod) else view

    def _passes_once_cleared(self, pod: Pod, view: View) -> bool:
        """Whether the pod passes on the view's one node, without the pods that are leaving it or may never arrive."""
        node = view.node(0).name
        gone = [*self.leaving(node, pod), *(each.pod for each in self.reservations.unsettled() if each.node == node)]
        return bool(self.feasible_as_offered(pod, view.assuming(removed=gone)).passing[0])
