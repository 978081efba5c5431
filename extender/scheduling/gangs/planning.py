"""Planning the waiting gangs, one at a time."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from extender.engine.gangs.closing import nodes_to_close
from extender.engine.gangs.evicting import Evicting
from extender.engine.gangs.placing import place
from extender.engine.gangs.search import STEP_LIMIT, Placement, Request, Search, Stale, Steps, Trial
from extender.engine.gangs.survey import Survey
from extender.kube.pod import Pod
from extender.scheduling.gangs.gang import TOO_SLOW, Gang, State, Status, planned_members
from extender.scheduling.gangs.roster import no_room, waited
from extender.scheduling.gangs.yielding import Reprieve
from extender.support.cpu_limit import Limit, OutOfTime

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender

log = logging.getLogger(__name__)

_SLICE = 0.005
_LOOK_ANYWAY_AFTER = 1  # Nodes, budgets, metrics and time itself can also make room.
_GATHER_AGAIN_AFTER = 30  # A namespace's labels can decide whether its pods are members.
_CLOSE_AGAIN_AFTER = 30
# The pause before all waiting gangs are tried again, as a multiple of the time that this last took.
_PAUSE_WHEN_FREED, _PAUSE_OTHERWISE = 3, 20
# A gang whose search takes longer than this has a pause of its own, so that it does not slow the others' rounds.
_COSTLY, _LONGEST_REST = 0.05, 30


class Answer(NamedTuple):
    search: Search
    survey: Survey
    placement: Placement | None


def find_plan(extender: "Extender", request: Request, *, may_evict: bool = True) -> Steps[Answer]:
    """A question. Free room comes first, then that of gangs that must yield, and victims last. Raises Stale."""
    lead, nominated = _lowest(request), _nominated_against(extender, request)
    yielding = planned_members(extender.gangs.plans.below(lead.priority))
    for ignored in [[], yielding] if yielding else [[]]:
        search = Search(extender.policy, extender.cluster, request, extender.schedulable, nominated, ignored)
        with Limit(STEP_LIMIT):
            survey = Survey(search)
        if placement := (yield from place(search, survey)):
            return Answer(search, survey, placement)
    # A cache that is behind may not show the room that earlier victims have left.
    if may_evict and extender.gangs.settings.preempt and extender.cluster.freshness.sound:
        for pod in request.members:
            yield from search.step()
            may_evict &= (pod.document.get("spec") or {}).get("preemptionPolicy") != "Never"
        if may_evict:
            evicting = Evicting(search, survey, extender.evictions.charges(lead), extender.evictions.going())
            placement = yield from evicting.plan()
    return Answer(search, survey, placement)


class Planning:
    """Owns the order in which gangs are planned, and how often those that found no room are tried again."""

    def __init__(self, extender: "Extender") -> None:
        self._extender, self._cluster, self._gangs = extender, extender.cluster, extender.gangs
        self._plans = extender.gangs.plans
        self._all_planned = self._gathered = -math.inf
        self._took = 0.0

    def round(self) -> Steps[None]:
        """Each yield is a pause in which calls are served. The policy may change in any of them."""
        pause_at = perf_counter() + _SLICE
        try:
            for paused in self._round():
                if paused or perf_counter() > pause_at:
                    policy = self._extender.policy
                    yield
                    if policy is not self._extender.policy:
                        return
                    pause_at = perf_counter() + _SLICE
        finally:
            for gang in [each for each in self._gangs.planned.values() if each.state is State.PLANNED]:
                self._plans.end(gang, "cancelled", "was interrupted in its planning")

    def _round(self) -> Iterator[bool]:
        """Yields True where it must pause, and False where it may."""
        gangs, now = self._gangs, self._cluster.clock()
        again = gangs.settings.count.reads_namespace and now >= self._gathered + _GATHER_AGAIN_AFTER
        if again or not gangs.gathered:
            self._gathered = now
            yield from (False for _ in gangs.gather())
        yield from (False for _ in gangs.plans.expire())
        gangs.closures.expire()
        pause = self._took * _PAUSE_WHEN_FREED if gangs.signals.room_freed else self._took * _PAUSE_OTHERWISE
        # Most rounds try only the gangs that have changed. Now and then one tries all that wait for room.
        everyone = now >= self._all_planned + max(pause, 0 if gangs.signals.room_freed else _LOOK_ANYWAY_AFTER)
        if everyone:
            gangs.signals.room_freed = False
        due, started = [], perf_counter()
        for gang in list(gangs.by_key.values()):
            if everyone:
                gang.changed = True
            gangs.refresh(gang)
            if everyone:
                gangs.note_partial(gang)
            if gang.request and self._is_due(gang, again=everyone):
                due.append((self._place_in_line(gang.request), gang))
            yield False
        took = perf_counter() - started
        for _, gang in sorted(due, key=lambda each: each[0]):
            started = perf_counter()
            with closing(self._try(gang)) as steps:
                yield from (True for _ in steps)
            if not gang.plan and (seconds := perf_counter() - started) > _COSTLY:
                resting = sum(each.rests_until > now for each in gangs.by_key.values())
                rest = min(seconds * _PAUSE_WHEN_FREED * (resting + 1), _LONGEST_REST)
                gang.rests_until = self._cluster.clock() + rest
            elif not gang.plan:
                took += seconds
            yield False
        if everyone:
            self._all_planned, self._took = self._cluster.clock(), took

    def _is_due(self, gang: Gang, *, again: bool) -> bool:
        """`again` includes a gang that has found no room before."""
        now = self._cluster.clock()
        if gang.plan or self._gangs.settings.audit:
            return False
        if gang.judged.is_set() and not (again and now >= gang.rests_until):
            return False
        if not self._cluster.freshness.live:
            return gang.asked  # No scheduler works through the pods of a snapshot, so a plan would only hold room.
        return now >= gang.backoff.not_before

    def _place_in_line(self, request: Request) -> tuple[object, ...]:
        """A gang that runs in part holds room and does no work, so it comes before any other."""
        last = request.members[request.needed - 1]
        return not request.placed_on, -request.priority, self._cluster.waiting_since(last) or 0, request.gang

    def _try(self, gang: Gang) -> Steps[None]:
        self._gangs.refresh(gang)
        if not (request := gang.request) or self._gangs.by_key.get(gang.key) is not gang:
            return
        try:
            yield from self._plan(gang, request)
        except Stale:
            self._plans.end(gang, "cancelled", "lost a node")
            return
        except OutOfTime:
            self._put_off(gang, TOO_SLOW)
        except Exception:  # It is one tenant's pods that provoke it, and the next gang must still have its turn.
            log.exception("internal error", extra={"gang": str(gang)})
            self._put_off(gang, Status(State.WAITING, "could not be planned: see the extender's log"))
        if gang.request is request:
            gang.judged.set()

    def _put_off(self, gang: Gang, status: Status) -> None:
        if gang.plan:
            self._plans.end(gang, "refused", status.cause)
        else:
            gang.backoff.back_off(self._cluster.clock())
        gang.set_status(status, self._cluster.clock())

    def _plan(self, gang: Gang, request: Request) -> Steps[None]:
        answer = None
        if gang.avoided:
            answer = yield from find_plan(self._extender, replace(request, avoided=gang.avoided), may_evict=False)
        if not (answer and answer.placement):
            gang.avoided = set()
            answer = yield from find_plan(self._extender, request, may_evict=self._cluster.clock() >= gang.evict_after)
        if not answer.placement:
            if gang.request is request:
                gang.set_status(no_room(request, gang.size), self._cluster.clock())
                yield from self._close_nodes(gang, answer)
            return
        in_the_way = yield from self._plans_in_the_way(answer.search, answer.placement)
        unplaced = all(uid in gang.members and uid not in self._cluster.assumed for uid in answer.placement.members)
        if unplaced and in_the_way is not None:
            yield from self._adopt(gang, request, answer.search, answer.placement, in_the_way)

    def _plans_in_the_way(self, search: Search, placement: Placement) -> Steps[list[Gang] | None]:
        """The fewest lower plans that must end for the placement. None if it has lost its room even so."""
        if not search.ignored:
            return []
        reprieve = Reprieve(self._plans.below(search.request.priority))
        search.nominated = _nominated_against(self._extender, search.request)
        if not (yield from _passes(search, placement, without=planned_members(reprieve.needed))):
            return None
        for rest in reprieve:
            if (yield from _passes(search, placement, without=planned_members(rest))):
                reprieve.needed = rest
        return reprieve.needed

    def _adopt(
        self, gang: Gang, request: Request, search: Search, placement: Placement, in_the_way: list[Gang]
    ) -> Steps[None]:
        gangs, nodes = self._gangs, {pod.node_name for pod in placement.members.values()}
        for other in gangs.plans.below(request.priority):  # One may have been committed during a pause.
            if other in in_the_way:
                gangs.plans.end(other, "yielded", "yielded its room to a gang of higher priority")
        if search.pauses:  # Before reserving, which would make a nomination to the same room look void.
            search.nominated = _nominated_against(self._extender, request)
        plan = gangs.plans.reserve(gang, request, placement)
        if search.pauses or in_the_way:  # The cluster may have changed since the first members were placed.
            passes = yield from _passes(search, placement, without=[*placement.members.values()])
            if gang.plan is not plan:
                return
            if not passes:
                gangs.plans.end(gang, "cancelled", "lost its room while it was being planned")
                gang.backoff.not_before = self._cluster.clock() + _LOOK_ANYWAY_AFTER
                return
        gangs.plans.advance(gang)
        fields = {"gang": str(gang), "members": len(plan.members), "nodes": len(nodes), "domain": plan.domain.name}
        log.info("gang planned", extra=fields | {"victims": len(plan.victims)})

    def _close_nodes(self, gang: Gang, answer: Answer) -> Steps[None]:
        """Only one gang closes nodes at a time: the first in line that would then fit."""
        settings, request, now = self._gangs.settings, answer.search.request, self._cluster.clock()
        closure = self._cluster.closure
        if (closure and closure.priority >= request.priority) or not settings.hold_for or now < gang.close_after:
            return
        if waited(self._cluster, request.members[request.needed - 1]) >= settings.hold_after:
            gang.close_after = now + _CLOSE_AGAIN_AFTER
            domain = yield from nodes_to_close(answer.search, answer.survey)
            if domain and self._gangs.by_key.get(gang.key) is gang:
                self._gangs.closures.close(gang, request.priority, domain, settings.hold_for)


def _passes(search: Search, placement: Placement, *, without: list[Pod]) -> Steps[bool]:
    """Whether the members pass on their nodes, one after another as the search placed them."""
    search.ignored = without
    trial = Trial(search, placement.domain, placement.victims.values())
    for pod in list(placement.members.values()):
        yield from search.step()
        if not search.schedulable(pod, trial.view.on([pod.node_name])).passing[0]:
            return False
        trial.put(pod, pod.node_name)
    return True


def _lowest(request: Request) -> Pod:
    return min(request.members, key=lambda pod: pod.priority)


def _nominated_against(extender: "Extender", request: Request) -> list[Pod]:
    uids = {pod.uid for pod in request.members}
    return [pod for pod in extender.nominations.against(_lowest(request)) if pod.uid not in uids]
