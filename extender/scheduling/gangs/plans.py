"""The life of a gang's plan, from reserving its room to its last Binding."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from extender.cache.closure import GangKey
from extender.cache.view import View
from extender.engine.gangs.search import Placement, Request
from extender.engine.preemption.decision import Proposal
from extender.engine.stats import Histogram
from extender.kube.pod import Pod
from extender.scheduling import reservations, unschedulable
from extender.scheduling.gangs.closures import Closures
from extender.scheduling.gangs.gang import (
    UNPLANNED,
    Gang,
    NodeState,
    Plan,
    State,
    Status,
    hand_to_waker,
    planned_members,
)
from extender.scheduling.gangs.roster import waited
from extender.scheduling.gangs.signals import Signals
from extender.support import cpu_limit

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender

log = logging.getLogger(__name__)

RESULTS = ("started", "timeout", "refused", "yielded", "cancelled")
_LONGEST_TERMINATION = 300
_LONGEST_PARTIAL = 300  # How long one plan keeps room for the rest of a gang that is bound in part.
_AFTER_VAIN_EVICTIONS = 300
_AFTER_YIELDING = 2
_FILTERED_PER_CALL = 16


class Plans:
    """Owns the gangs' plans, their deadlines, and the reservations of their members."""

    def __init__(self, extender: "Extender", signals: Signals, closures: Closures) -> None:
        self._extender, self._cluster, self._reservations = extender, extender.cluster, extender.reservations
        self._signals, self._closures = signals, closures
        self.gangs: dict[GangKey, Gang] = {}  # Those that have a plan, the oldest plan first.
        self.results: Counter[str] = Counter()
        self.waits = Histogram((1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 14400, 86400))

    @property
    def _timeout(self) -> float:
        return self._extender.gangs.settings.barrier_timeout

    def reserve(self, gang: Gang, request: Request, placement: Placement) -> Plan:
        """All or nothing, so that no gang ever holds a part of its room while it waits for the rest."""
        now = self._cluster.clock()
        quorum = 0 if request.placed_on else request.needed
        gang.plan = Plan(placement.members, placement.domain, placement.victims, request, quorum, yields=quorum > 0)
        self.gangs[gang.key] = gang
        gang.set_status(UNPLANNED._replace(state=State.PLANNED), now)
        for pod in placement.members.values():
            self.hold(gang, pod, pod.node_name)
            self._extender.unschedulable.forget(pod.uid)
        if placement.victims:
            states = {node: self._state_of(node) for node in {pod.node_name for pod in placement.members.values()}}
            gang.plan.fitted = {uid: states[pod.node_name] for uid, pod in placement.members.items()}
        return gang.plan

    def hold(self, gang: Gang, pod: Pod, node: str) -> None:
        """Reserve a member's room. The reservation outlasts the plan's deadlines, so the plan decides when it ends."""
        assert gang.plan
        gang.plan.members[pod.uid] = replace(pod, node_name=node)
        self._reservations.hold(pod, node, _LONGEST_TERMINATION + 5 * self._timeout, gang.key)

    def advance(self, gang: Gang) -> None:
        """Move a plan that is PLANNED or CLEARING on, as far as its victims and the time allow."""
        if not (plan := gang.plan):
            return
        now, victims = self._cluster.clock(), self.victims_left(plan)
        if not victims:
            self._enter(gang, Status(State.STEERING, "is being placed"), plan.members)
        elif gang.state is State.PLANNED:
            self._enter(gang, Status(State.CLEARING, "is waiting for its victims to end"), plan.members)
        elif now >= plan.deadline:
            running = sum(not each.terminating for each in victims)
            evicted = len(plan.victims) - running
            if (running and evicted == plan.evicted) or now >= gang.status_since + _LONGEST_TERMINATION:
                self.end(gang, "timeout", "had victims that did not go")
            elif running:
                # The scheduler's rate limit spreads out many evictions. Giving up halfway would waste those so far.
                plan.evicted, plan.deadline = evicted, now + self._timeout

    def still_passes(self, member: Pod) -> bool:
        """Whether a member of a plan passes the filters of its bind, on its planned node."""
        if member.node_name not in self._cluster.nodes.rows:
            return False
        view = View.of(self._cluster, [member.node_name]).assuming(removed=[member])
        return bool(self._extender.feasible_as_offered(member, view).passing[0])

    def keeps_its_room(self, plan: Plan) -> bool:
        """Whether the members of a plan would still pass on their nodes, once its victims have gone.

        A reservation does not stop a cordon, or a pod that another scheduler binds. Only members whose node has changed
        are filtered again, and only a few in one call, so that a large gang does not stall other calls.
        """
        changed = [pod for uid, pod in plan.members.items() if self._has_changed(pod.node_name, plan.fitted[uid])]
        cleared = View.of(self._cluster, []).assuming(removed=self.victims_left(plan) if changed else ())
        first = {pod.node_name: pod for pod in changed}  # One for each node, as its members tend to fare alike.
        others = [pod for pod in changed if first[pod.node_name] is not pod]
        for member in [*first.values(), *others][:_FILTERED_PER_CALL]:
            if cpu_limit.is_half_over():  # A filter that ran out of time would refuse the node.
                break
            if (node := member.node_name) not in self._cluster.nodes.rows:
                return False
            view = cleared.on([node]).assuming(removed=[member, *self._extender.leaving(node, member)])
            if not self._extender.schedulable(member, view).passing[0]:
                return False
            plan.fitted[member.uid] = self._state_of(node)
        return True

    def bound(self, gang: Gang) -> int:
        """How many of its members are known to be bound."""
        placed = sum(self._extender.gangs.settings.placed(gang.key, self._cluster).values())
        return placed - sum(pod.uid in self._cluster.assumed for pod in self._unbound(gang))

    def victims_left(self, plan: Plan) -> list[Pod]:
        found = (self._cluster.pods_on(each.node_name).get(uid) for uid, each in plan.victims.items())
        return [pod for pod in found if pod]

    def commit(self, gang: Gang) -> None:
        assert gang.plan
        plan = gang.plan
        self.waits.observe(waited(self._cluster, plan.request.members[plan.request.needed - 1]))
        self._enter(gang, Status(State.COMMITTED, "is being bound"), ())
        self._closures.reopen_for(gang)
        plan.yields = False
        plan.decided.set()

    def end(self, gang: Gang, result: str, cause: str = "") -> None:
        """Release what the plan still holds, and fail the binds that wait. `cause` follows "gang NAME"."""
        if not (plan := gang.plan):
            return
        now, committed = self._cluster.clock(), gang.state is State.COMMITTED
        if committed and not self._unbound(gang):
            result = "started"  # Every Binding has been accepted, and the watch has yet to show them all.
        gang.plan, gang.request, gang.changed, gang.asked = None, None, True, False
        del self.gangs[gang.key]
        for uid in plan.members:
            self._reservations.release_hold(uid)
        self.results[result] += 1
        fields = {"gang": str(gang), "domain": plan.domain.name}
        if result == "started":
            gang.backoff, gang.avoided = unschedulable.Backoff(), set()
            gang.set_status(Status(State.WHOLE, "has started"), now)
            hand_to_waker(self._extender, gang.members.values())
            log.info("gang started", extra=fields)
            return
        if result in ("timeout", "refused"):
            gang.backoff.back_off(now)
            self._closures.reopen_for(gang)
            if plan.named_victims and sum(not each.terminating for each in self.victims_left(plan)) < len(plan.victims):
                gang.evict_after = now + _AFTER_VAIN_EVICTIONS
        elif result == "yielded":
            gang.backoff.not_before = now + _AFTER_YIELDING
        gang.fell_short |= committed
        gang.set_status(Status(State.WAITING, f"{cause}, and will be planned again"), now)
        plan.failure = "" if committed else gang.status.sentence(gang.key)
        plan.decided.set()
        self._signals.free_room()
        log.warning("gang's plan ended", extra=fields | {"result": result, "cause": cause})

    def below(self, priority: int) -> list[Gang]:
        """The gangs whose plans must yield to this priority, the lowest and newest first."""
        gangs = reversed(self.gangs.values())
        priorities = {each: each.plan.request.priority for each in gangs if each.plan and each.plan.yields}
        return sorted((each for each in priorities if priorities[each] < priority), key=priorities.__getitem__)

    def sparing_members(
        self, proposals: Mapping[str, Proposal], priority: int, yielding: Sequence[Gang]
    ) -> Mapping[str, Proposal]:
        """The proposals without the members of `yielding` plans, and without nodes where others' would be evicted.

        That includes a member whose plan has just ended. The scheduler counts it on its node until its bind has failed.
        """
        ending = {pod.uid for pod in planned_members(yielding)}
        spared = {pod.uid for pod in planned_members(self.below(priority))} - ending
        # A victim that is given only by its UID is not found on its node, and refused for that.
        whole = [victim for each in proposals.values() for victim in each.victims if not isinstance(victim, str)]
        needs_plan, assumed = self._extender.gangs.needs_plan, self._cluster.assumed
        spared |= {pod.uid for pod in whole if needs_plan(pod.uid) and pod.uid not in assumed}
        if not (ending or spared):
            return proposals
        return {node: each.without(ending) for node, each in proposals.items() if not each.names_any(spared)}

    def leaving(self, node: str, priority: int) -> set[str]:
        """The UIDs on a node that a pod of this priority can expect to go: members that yield, and others' victims."""
        yielding, on_node = self.below(priority), self._cluster.pods_on(node).keys()
        plans = [(gang.plan, gang in yielding) for gang in self.gangs.values() if gang.plan]
        return {uid for plan, yields in plans for uid in on_node & (plan.members if yields else plan.victims).keys()}

    def member_left(self, gang: Gang, uid: str, *, bound: bool) -> None:
        """The watch has shown a pending member bound, gone, or no longer a member."""
        if not ((plan := gang.plan) and uid in plan.members):
            return
        if gang.state is not State.COMMITTED:
            self.end(gang, "cancelled", "lost a member")
            return
        del plan.members[uid]
        plan.wake_at.pop(uid, None)
        self._reservations.release_hold(uid)
        gang.fell_short |= not bound
        if not plan.members:
            self.end(gang, "started")

    def expire(self) -> Iterator[None]:
        """Act on the plans' deadlines, in steps."""
        for gang in list(self.gangs.values()):
            if gang.state is State.CLEARING:
                self.advance(gang)
            elif (plan := gang.plan) and gang.state is not State.PLANNED:
                # The ledger releases a Binding in doubt once it reads that the pod has no node.
                for pod in [each for uid, each in plan.members.items() if not self._reservations.get(uid)]:
                    self.hold(gang, pod, pod.node_name)
                if self._cluster.clock() >= plan.deadline:
                    yield from self._extend_or_end(gang, plan)

    def _extend_or_end(self, gang: Gang, plan: Plan) -> Iterator[None]:
        """For a plan whose members were not all bound in time.

        A gang that is bound in part keeps its room. Other pods would take it during a backoff, and the bound members
        would then stand idle until more came free.
        """
        now, unbound, bound = self._cluster.clock(), self._unbound(gang), self.bound(gang)
        may_be_bound = bound or not all(self._reservations.held_node(pod.uid) for pod in unbound)
        if not (unbound and may_be_bound and bound < gang.size and now < gang.status_since + _LONGEST_PARTIAL):
            gang.avoided.update(plan.members[uid].node_name for uid in plan.wake_at)
            cause = "was not sent whole by the scheduler within barrierTimeout"
            self.end(gang, "timeout", "had members that were not bound" if gang.state is State.COMMITTED else cause)
            return
        plan.deadline, plan.yields = now + self._timeout, True
        for uid in [pod.uid for pod in unbound]:
            if gang.plan is plan and self._reservations.held_node(uid):
                if self.still_passes(member := plan.members[uid]):
                    self.hold(gang, member, member.node_name)
                    plan.wake_at[uid] = 0
                else:
                    self.end(gang, "cancelled", "lost a node")  # With no backoff, so it is planned again at once.
            yield

    def _enter(self, gang: Gang, status: Status, to_wake: Iterable[str]) -> None:
        assert gang.plan
        now = self._cluster.clock()
        gang.set_status(status, now)
        gang.plan.deadline = now + self._timeout
        gang.plan.wake_at |= dict.fromkeys(to_wake, 0)
        self._signals.to_write.set()

    def _state_of(self, node: str) -> NodeState:
        return NodeState(self._cluster.nodes.get(node), set(self._cluster.pods_on(node)))

    def _has_changed(self, node: str, since: NodeState) -> bool:
        """Pods that have left it do not count."""
        return self._cluster.nodes.get(node) is not since.node or not self._cluster.pods_on(node).keys() <= since.pods

    def _unbound(self, gang: Gang) -> list[Pod]:
        """The members of its plan whose Binding the API server has not accepted."""
        found = ((pod, self._reservations.get(uid)) for uid, pod in gang.plan.members.items()) if gang.plan else ()
        return [pod for pod, each in found if not (each and each.state is reservations.State.BOUND)]
