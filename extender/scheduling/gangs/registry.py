"""The gangs that have members without a node."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from extender.cache.closure import GangKey
from extender.engine.gangs.search import Request
from extender.kube.pod import Pod
from extender.rules.gangs.settings import Gangs
from extender.scheduling.gangs.closures import Closures
from extender.scheduling.gangs.gang import Gang, Member, Plan, State, Status, hand_to_waker
from extender.scheduling.gangs.plans import Plans
from extender.scheduling.gangs.roster import roster
from extender.scheduling.gangs.signals import Signals
from extender.support.caching import MIB, SizedCache
from extender.support.text import count

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender

log = logging.getLogger(__name__)


class GangRegistry:
    """Owns those gangs and their members, and knows which gangs are ready to be planned."""

    def __init__(self, extender: "Extender") -> None:
        self._extender, self._cluster = extender, extender.cluster
        self.by_key: dict[GangKey, Gang] = {}
        self._by_member: dict[str, Gang] = {}
        self._refused_unseen: SizedCache[str, bool] = SizedCache(MIB)  # By UID: members that the watch has yet to show.
        self.gathered = False  # The members are those of the policy in force.
        self.signals = Signals()
        self.closures = Closures(extender, self.signals)
        self.plans = Plans(extender, self.signals, self.closures)
        self.planned = self.plans.gangs

    @property
    def settings(self) -> Gangs:
        """Only while the policy has gangs."""
        assert self._extender.policy.gangs
        return self._extender.policy.gangs

    def needs_plan(self, uid: str) -> bool:
        """Whether the pod is placed by a plan. In Audit, or once its gang is whole, a member is an ordinary pod."""
        gang = self._by_member.get(uid)
        return bool(gang and gang.state is not State.WHOLE and not self.settings.audit)

    def plan_of(self, pod: Pod) -> Plan | None:
        gang = self._by_member.get(pod.uid)
        return gang.plan if gang and gang.plan and pod.uid in gang.plan.members else None

    def planned_domain(self, pod: Pod) -> str:
        """Empty unless the pod is in a plan, and in its domain."""
        plan = self.plan_of(pod)
        return plan.domain.name if plan and plan.members[pod.uid].node_name in plan.domain.nodes else ""

    def gather(self) -> Iterator[None]:
        """Find the members among all pending pods. After this, the watch keeps them current."""
        self.gathered = True
        for uid in list(self._cluster.pending):
            if self._extender.policy.gangs and (pod := self._cluster.pending.get(uid)):
                self._put(pod)
            yield

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not new.node_name:
            self._put(new)
        elif pod := new or old:
            self._drop(pod.uid, bound=new is not None)
            if not new and pod.node_name and self.by_key:
                self.signals.free_room()

    def asked_about(self, pod: Pod) -> Gang | None:
        """The pod's gang, with a current status. None if the pod is placed as an ordinary one."""
        settings, cluster = self.settings, self._cluster
        if settings.audit or not (membership := settings.membership(pod, cluster.namespace(pod.namespace))):
            return None
        # On a full cluster a scheduler's first call is preempt. Its members must count, or each would evict for itself.
        self._extender.scheduler_names.add(pod.scheduler_name)
        # With a watch, a call adds no pod that the cache lacks: it may be deleted, and no event would remove it.
        known = cluster.pending.get(pod.uid) if cluster.freshness.live else pod
        if known and pod.uid not in self._by_member and not cluster.placement(pod):
            self._put(known)
        # If the watch has shown no member yet, the answer comes from a gang of this pod alone, which is not kept.
        gang = self.by_key.get(membership.gang) or Gang(membership.gang, {pod.uid: Member(pod, membership)})
        self.refresh(gang, asked=True)
        gang.asked = True
        return None if gang.state is State.WHOLE else gang

    def note_refusal(self, pod: Pod) -> None:
        """The scheduler has its own watch, so it may ask about a new member before ours has shown it."""
        if gang := self._by_member.get(pod.uid):
            gang.members[pod.uid].refused = True
        else:
            self._refused_unseen.remember(pod.uid, True, len(pod.uid))

    def refresh(self, gang: Gang, *, asked: bool = False) -> None:
        """Work out the status of a gang that has no plan."""
        if gang.plan or not (gang.changed or (asked and gang.state is State.WHOLE)):
            return
        cluster, earlier = self._cluster, gang.request
        names = self._extender.scheduler_names or {"default-scheduler"}
        pending = [each for uid, each in gang.members.items() if uid not in cluster.assumed]
        if not (members := [each for each in pending if each.pod.scheduler_name in names]):
            gang.request, gang.changed = None, False
            gang.set_status(Status(State.WHOLE, "has no member that waits for this scheduler"), cluster.clock())
            return
        status, gang.size, gang.request = roster(self.settings, cluster, gang.key, members)
        gang.changed = False
        if status.state is State.WHOLE:
            hand_to_waker(self._extender, gang.members.values())
        if gang.request and earlier and _same(gang.request, earlier):
            return
        if gang.request:
            gang.judged.clear()
            self.signals.to_plan.set()
        if not (gang.request and gang.state is State.WAITING):
            gang.set_status(status, cluster.clock())

    def note_partial(self, gang: Gang) -> None:
        """Report a gang that stays bound in part.

        One with no pending member is taken to be finishing and has been forgotten, unless its commit fell short.
        """
        now, bound = self._cluster.clock(), self.plans.bound(gang)
        if not 0 < bound < gang.size:
            self._stop_reporting(gang)
        elif gang.partial_since is None:
            gang.partial_since = now
        elif not gang.reported_partial and now >= gang.partial_since + self.settings.barrier_timeout:
            gang.reported_partial = True
            log.warning(
                "gang runs in part", extra={"gang": str(gang), "bound": f"{bound} of {count(gang.size, 'pod')}"}
            )

    def stand_down(self, cause: str) -> None:
        """Hold and report nothing any more. Whoever plans next starts from what the cluster shows."""
        for gang in list(self.planned.values()):
            self.plans.end(gang, "cancelled", cause)
        self.closures.reopen()
        for gang in list(self.by_key.values()):
            self._stop_reporting(gang)

    def policy_changed(self) -> None:
        settings = self._extender.policy.gangs
        self.gathered = False
        if settings:
            self.signals.enabled.set()
        else:
            self.signals.enabled.clear()
        self.signals.free_room()
        for gang in self.by_key.values():
            gang.changed = True
        if not settings or settings.audit:
            self.stand_down("is no longer placed as a gang")
            for gang in self.by_key.values():
                hand_to_waker(self._extender, gang.members.values())
            self.by_key, self._by_member = {}, {}

    def _put(self, pod: Pod) -> None:
        membership = not pod.terminating and self.settings.membership(pod, self._cluster.namespace(pod.namespace))
        if (gang := self._by_member.get(pod.uid)) and (member := gang.members[pod.uid]).membership == membership:
            old, member.pod = member.pod, pod
            if (old.gated, old.labels, old.tolerations) == (pod.gated, pod.labels, pod.tolerations):
                return
        else:
            self._drop(pod.uid, bound=False)
            if gang and not (membership or pod.terminating):
                member.pod = pod
                hand_to_waker(self._extender, [member])
            if not membership:
                return
            gang = self.by_key.get(membership.gang) or self.by_key.setdefault(membership.gang, Gang(membership.gang))
            gang.members[pod.uid] = Member(pod, membership, refused=bool(self._refused_unseen.pop(pod.uid)))
            self._by_member[pod.uid] = gang
        gang.changed = True
        self.signals.to_plan.set()

    def _drop(self, uid: str, *, bound: bool) -> None:
        if not (gang := self._by_member.pop(uid, None)):
            return
        del gang.members[uid]
        gang.changed = True
        self.plans.member_left(gang, uid, bound=bound)
        if not (gang.members or gang.fell_short):
            self._forget(gang)

    def _stop_reporting(self, gang: Gang) -> None:
        gang.partial_since, gang.reported_partial, gang.fell_short = None, False, False
        if not gang.members:
            self._forget(gang)

    def _forget(self, gang: Gang) -> None:
        self.closures.reopen_for(gang)
        self.by_key.pop(gang.key, None)


def _same(one: Request, other: Request) -> bool:
    return (one.needed, one.levels, one.placed_on) == (other.needed, other.levels, other.placed_on) and all(
        mine.uid == theirs.uid for mine, theirs in zip(one.members, other.members, strict=False)
    )
