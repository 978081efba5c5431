"""The pods that wait for a new node, grouped by shape.

    only rules that may add nodes refuse it --> WAITING <--> REJECTED (stand-ins cannot be created)
                                                 |   ^
                        its attempts have run out|   | a new node takes such a pod, or the policy changes
                                                 v   |
                                                GIVEN_UP

Only a filter call adds a pod, since only the scheduler knows which nodes have room for it.
Only WAITING pods are parked. GIVEN_UP pods get an annotation, from which the next leader learns of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from extender.cache.cluster import Cluster
from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.kube.pod import Pod
from extender.policy.autoscaling import STAND_IN_SCHEDULER
from extender.policy.schema import Policy
from extender.scheduling.autoscaling.demand import (
    Demand,
    calls_for_a_node,
    could_preempt,
    demand_of,
    movable_pods,
    pins_of,
)
from extender.scheduling.autoscaling.stand_in import Attempt, Key, why_unscheduled
from extender.scheduling.autoscaling.stand_ins import StandIns
from extender.scheduling.leadership import Leadership

PARKED = "waiting for a new node"
GAVE_UP = "scheduler-extender/gave-up"
_LEASE_IS_READ_WITHIN = 5
_WATCH_SHOWS_WITHIN = 10
_RENEW_AFTER = 2  # The other pods for a new node are bound meanwhile, so one renewal serves them all.


class State(Enum):
    WAITING = "waiting"
    REJECTED = "rejected"
    GIVEN_UP = "given_up"


class Order(NamedTuple):
    """What a group's stand-ins ask for.

    It stays the same throughout an attempt. So a new node that the policy refuses too still seems to fit them, and the
    autoscaler adds no other.
    """

    attempt: Attempt
    demand: Demand
    hostnames: Sequence[str]  # Of the nodes that they must not count on.


@dataclass(eq=False, slots=True)
class Waiter:
    pod: Pod
    group: "Group"
    since: float
    preempts: bool = False  # It may do without a new node, by evicting others.
    parked: str = ""  # The error with which its last filter call was answered.
    woken: bool = False  # Since that call.
    gave_up: str = ""  # Its annotation GAVE_UP, as that call showed it or as it has since been written.


@dataclass(eq=False)
class Group:
    demand: Demand
    waiters: dict[str, Waiter] = field(default_factory=dict)  # By UID, the oldest first.
    state: State = State.WAITING
    order: Order | None = None
    old_nodes: frozenset[str] | None = None  # Those that the order rules out, by hostname or by label.
    attempt: int = 1
    deadline: float = math.inf  # Of this attempt. It runs from the first stand-in.
    renew_at: float = math.inf  # A new node has taken pods, so the order is out of date.
    rejection: str = ""
    retry_at: float = 0.0
    annotated: dict[str, bool] = field(default_factory=dict)  # By namespace: whether a pod there came with GAVE_UP.

    def is_new(self, node: str) -> bool:
        """Whether the node may have come for this group."""
        return self.old_nodes is not None and node not in self.old_nodes

    def new_nodes(self, cluster: Cluster) -> set[str]:
        return set() if self.old_nodes is None else cluster.nodes.rows.keys() - self.old_nodes

    def gave_up(self, policy: Policy) -> str:
        """The value of GAVE_UP for its pods. It is void under another policy, which starts the attempts again."""
        return f"{policy.hash}/{self.demand.shape}"


class ScaleUps:
    """Owns those pods and their groups, and decides which are parked. All of it can be found again after a restart."""

    def __init__(self, cluster: Cluster, leadership: Leadership) -> None:
        self._cluster, self._leadership = cluster, leadership
        self.stand_ins = StandIns(cluster.clock)
        self.groups: dict[str, Group] = {}  # By shape, the oldest first.
        self.waiters: dict[str, Waiter] = {}
        # By UID: pods that the scheduler has yet to ask this leader about, each with the time by which it should.
        # The stand-ins of an earlier leader or policy may be theirs.
        self.unheard: dict[str, float] = {}

    def reset(self) -> None:
        self.groups, self.waiters, self.unheard = {}, {}, {}

    def refused(self, policy: Policy, pod: Pod, view: View, result: FilterResult, everything: View) -> None:
        """A filter call has left the pod no node. `everything` is all nodes as the pod finds them."""
        assert policy.autoscaling
        self.unheard.pop(pod.uid, None)
        demand = demand_of(policy, pod, view.part([]), pins_of(pod, view))
        group = self.groups.get(demand.shape) if demand else None
        if not demand or not calls_for_a_node(policy, pod, view, result, self._new_rows(group)):
            self.forget(pod.uid)
            return
        group = group or self.groups.setdefault(demand.shape, Group(demand))
        waiter = self.waiters.get(pod.uid)
        if not waiter or waiter.group is not group:
            self.forget(pod.uid)
            if group.state is State.WAITING and not group.waiters and not group.new_nodes(self._cluster):
                # Its earlier pods left before any node came. The rest of their attempt may be too short to bring one.
                group.deadline = math.inf
            waiter = self.waiters[pod.uid] = group.waiters[pod.uid] = Waiter(pod, group, self._cluster.clock())
        waiter.pod, waiter.woken, waiter.preempts = pod, False, could_preempt(policy, pod, everything)
        waiter.gave_up = str(pod.annotations.get(GAVE_UP, "")) if GAVE_UP.encode() in pod.raw else ""
        if not group.order and group.deadline == math.inf:
            self._inherit(policy, waiter)
        waiter.parked = f"{PARKED} (rule {', '.join(demand.rules)})" if self.should_park(policy, waiter) else ""

    def should_park(self, policy: Policy, waiter: Waiter) -> bool:
        # A new leader's scheduler tries every pod before its extender has read the Lease.
        leads = self._leadership.may_act or self._cluster.clock() < waiter.since + _LEASE_IS_READ_WITHIN
        # After an error the scheduler does not try to preempt.
        wanted = waiter.group.state is State.WAITING and not waiter.preempts
        return bool(policy.autoscaling and policy.autoscaling.park and leads and wanted)

    def parked(self, pod: Pod) -> str:
        """The error with which to answer the filter call that has just left the pod no node, if any."""
        waiter = self.waiters.get(pod.uid)
        return waiter.parked if waiter else ""

    def forget(self, uid: str) -> None:
        self.unheard.pop(uid, None)
        if waiter := self.waiters.pop(uid, None):
            del waiter.group.waiters[uid]

    def still_waiting(self, group: Group) -> list[Waiter]:
        """Its pods that the watch shows pending, and that are not being bound."""
        return [
            each for uid, each in group.waiters.items() if self._is_pending(uid) and uid not in self._cluster.assumed
        ]

    def expire(self) -> None:
        """Forget the pods that are gone.

        A filter call can arrive after the watch has shown its pod deleted. No later event would end that pod's wait.
        """
        since = self._cluster.clock() - _WATCH_SHOWS_WITHIN
        for uid in [uid for uid, each in self.waiters.items() if each.since < since and not self._is_pending(uid)]:
            self.forget(uid)

    def hand_over(self, policy: Policy, pod: Pod, node: str) -> Key | None:
        """The pod is about to be bound. Returns the stand-in to delete first, or it would buy a second node.

        Just after a restart or a failover, the pod is not known to wait and the Lease may not have been read. So this
        goes by the pod's shape, and takes the bind call as proof that this replica leads.
        """
        if not (policy.autoscaling and self.stand_ins):
            return None
        shape = self._shape(policy, pod)
        self._placed(policy, pod, node)
        keys = [key for key in self.stand_ins.current() if key.shape == shape]
        remaining = len(self.groups[shape].waiters) if shape in self.groups else 0
        if len(keys) <= remaining:
            return None
        self.stand_ins.expect(max(keys), None)
        return max(keys)

    def pod_changed(self, policy: Policy, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) is None:
            return
        if pod.scheduler_name == STAND_IN_SCHEDULER:
            self.stand_ins.pod_changed(old, new)
        elif not (self.groups or self.unheard):
            return
        elif new is None or new.terminating:
            self.forget(pod.uid)
        elif old and new.node_name:
            self._placed(policy, old, new.node_name)

    def _inherit(self, policy: Policy, waiter: Waiter) -> None:
        """For a group that has asked for nothing yet: if an earlier leader gave up on it, so does this one.

        Tenants can write the annotation too, and a group spans namespaces. So it must be seen in each of them.
        """
        assert policy.autoscaling
        group, namespace = waiter.group, waiter.pod.namespace
        group.annotated[namespace] = group.annotated.get(namespace) or waiter.gave_up == group.gave_up(policy)
        if not all(group.annotated.values()) or self.stand_ins.count(group.demand.shape):
            group.state, group.attempt, group.old_nodes = State.WAITING, 1, None
        elif group.state is not State.GIVEN_UP:
            group.state, group.attempt = State.GIVEN_UP, policy.autoscaling.attempts
            group.old_nodes = frozenset(self._cluster.nodes.rows)

    def _placed(self, policy: Policy, pod: Pod, node: str) -> None:
        waiter, now = self.waiters.get(pod.uid), self._cluster.clock()
        expecting = [each for each in self.groups.values() if each.is_new(node)]
        shape = self._shape(policy, pod) if expecting else ""
        for group in expecting:
            if group.demand.shape == shape and policy.autoscaling:
                group.attempt, group.deadline = 1, now + policy.autoscaling.patience
                group.state = State.WAITING if group.state is State.GIVEN_UP else group.state
            elif not _share_a_rule(waiter, group):
                continue
            group.renew_at = min(group.renew_at, now + _RENEW_AFTER)
        self.forget(pod.uid)
        if waiter and not waiter.group.waiters and not self._has_unused_nodes(waiter.group, node):
            self.groups.pop(waiter.group.demand.shape, None)

    def _has_unused_nodes(self, group: Group, taken: str) -> bool:
        """Those may be useless. If the group ended now, its next pod would rule them out and buy more of the kind."""
        new = group.new_nodes(self._cluster)
        return bool(new) and taken not in new and not all(movable_pods(self._cluster, name) for name in new)

    def _is_pending(self, uid: str) -> bool:
        pod = self._cluster.pending.get(uid)
        return pod is not None and not pod.terminating

    def _shape(self, policy: Policy, pod: Pod) -> str:
        waiter = self.waiters.get(pod.uid)
        demand = waiter.group.demand if waiter else demand_of(policy, pod, View.of(self._cluster, []))
        return demand.shape if demand else ""

    def _new_rows(self, group: Group | None) -> list[int]:
        """Nodes that have come for the group. One that refuses it for a moment, as it starts, must not unpark it."""
        return [self._cluster.nodes.rows[name] for name in group.new_nodes(self._cluster)] if group else []


def is_parked(pod: Pod) -> bool:
    """By its condition, so whichever process answered."""
    reason, message = why_unscheduled(pod)
    return reason == "SchedulerError" and PARKED in message


def _share_a_rule(waiter: Waiter | None, group: Group) -> bool:
    """If so, that pod may have taken the place on a new node that the group's stand-ins count on."""
    return bool(waiter and set(waiter.group.demand.rules) & set(group.demand.rules))
