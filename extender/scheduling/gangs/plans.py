"""The life of a gang's plan, from reserving its room to its last Binding."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from extender.cache.closure import GangKey
from extender.engine.gangs.search import Placement, Request
from extender.engine.stats import Histogram
from extender.kube.pod import Pod
from extender.scheduling import unschedulable
from extender.scheduling.gangs.closures import Closures
from extender.scheduling.gangs.gang import UNPLANNED, Gang, Plan, State, Status, hand_to_waker
from extender.scheduling.gangs.roster import waited
from extender.scheduling.gangs.signals import Signals

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender

log = logging.getLogger(__name__)

RESULTS = ("started", "timeout", "refused", "yielded", "cancelled")
_LONGEST_TERMINATION = 300
_AFTER_VAIN_EVICTIONS = 300
_AFTER_YIELDING = 2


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
        now, timeout = self._cluster.clock(), self._timeout
        quorum = 0 if request.placed_on else request.needed
        gang.plan = Plan(placement.members, placement.domain, placement.victims, request, quorum, now + timeout)
        self.gangs[gang.key] = gang
        gang.set_status(UNPLANNED._replace(state=State.PLANNED), now)
        for pod in placement.members.values():
            self.hold(gang, pod, pod.node_name)
            self._extender.unschedulable.forget(pod.uid)
        return gang.plan

    def hold(self, gang: Gang, pod: Pod, node: str) -> None:
        """Reserve a member's room. The reservation outlasts the plan's deadlines, so the plan decides when it ends."""
        assert gang.plan
        gang.plan.members[pod.uid] = replace(pod, node_name=node)
        self._reservations.hold(pod, node, _LONGEST_TERMINATION + 5 * self._timeout)

    def advance(self, gang: Gang) -> None:
        """Move a plan on, as far as its victims and the time allow."""
        if not (plan := gang.plan):
            return
        now, timeout = self._cluster.clock(), self._timeout
        if gang.state in (State.PLANNED, State.CLEARING) and not self.victims_left(plan):
            self._enter(gang, Status(State.STEERING, "is being placed"), now + timeout, plan.members)
        elif gang.state is State.PLANNED:
            self._enter(gang, Status(State.CLEARING, "is waiting for its victims to end"), now + timeout, plan.members)
        elif gang.state is State.CLEARING and now >= plan.deadline:
            running = sum(not each.terminating for each in self.victims_left(plan))
            evicted = len(plan.victims) - running
            if (running and evicted == plan.evicted) or now >= gang.status_since + _LONGEST_TERMINATION:
                self.end(gang, "timeout", "had victims that did not go")
            elif running:
                # The scheduler's rate limit spreads out many evictions. Giving up halfway would waste those so far.
                plan.evicted, plan.deadline = evicted, now + timeout
        elif now >= plan.deadline:
            gang.avoided.update(plan.members[uid].node_name for uid in plan.wake_at)
            cause = "was not sent whole by the scheduler within barrierTimeout"
            self.end(gang, "timeout", "had members that were not bound" if gang.state is State.COMMITTED else cause)

    def victims_left(self, plan: Plan) -> list[Pod]:
        found = (self._cluster.pods_on(each.node_name).get(uid) for uid, each in plan.victims.items())
        return [pod for pod in found if pod]

    def commit(self, gang: Gang) -> None:
        assert gang.plan
        plan, now = gang.plan, self._cluster.clock()
        self.waits.observe(waited(self._cluster, plan.request.members[plan.request.needed - 1]))
        self._enter(gang, Status(State.COMMITTED, "is being bound"), now + self._timeout, ())
        self._closures.reopen_for(gang)
        plan.decided.set()

    def end(self, gang: Gang, result: str, cause: str = "") -> None:
        """Release what the plan still holds, and fail the binds that wait. `cause` follows "gang NAME"."""
        if not (plan := gang.plan):
            return
        now, committed = self._cluster.clock(), gang.state is State.COMMITTED
        if committed and not any(map(self._reservations.held_node, plan.members)):
            result = "started"  # Every Binding has been sent, and the watch has yet to show them all.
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
            if plan.named and sum(not each.terminating for each in self.victims_left(plan)) < len(plan.victims):
                gang.evict_after = now + _AFTER_VAIN_EVICTIONS
        elif result == "yielded":
            gang.backoff.not_before = now + _AFTER_YIELDING
        gang.fell_short |= committed
        gang.set_status(Status(State.WAITING, f"{cause}, and will be planned again"), now)
        plan.failure = "" if committed else gang.status.sentence(gang.key)
        plan.decided.set()
        self._signals.free_room()
        self._signals.to_write.set()
        log.warning("gang's plan ended", extra=fields | {"result": result, "cause": cause})

    def _enter(self, gang: Gang, status: Status, deadline: float, to_wake: Iterable[str]) -> None:
        assert gang.plan
        gang.set_status(status, self._cluster.clock())
        gang.plan.deadline = deadline
        gang.plan.wake_at |= dict.fromkeys(to_wake, 0)
        self._signals.to_write.set()

    def below(self, priority: int) -> list[Gang]:
        """The gangs whose plans must yield to this priority, lowest and newest first. None that has a bound member."""
        gangs = [each for each in reversed(self.gangs.values()) if each.state is not State.COMMITTED]
        priorities = {each: each.plan.request.priority for each in gangs if each.plan and each.plan.quorum}
        return sorted((each for each in priorities if priorities[each] < priority), key=priorities.__getitem__)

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

    def expire(self) -> None:
        for gang in list(self.gangs.values()):
            if gang.state is not State.PLANNED:
                self.advance(gang)
