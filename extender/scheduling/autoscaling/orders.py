"""What each group of waiting pods asks the autoscaler for, and for how long."""

import logging
import math
from collections import Counter
from collections.abc import Iterator

from extender.cache.view import View
from extender.kube.pod import Pod
from extender.policy.autoscaling import Autoscaling
from extender.policy.schema import Policy
from extender.rules.need import HOSTNAME
from extender.scheduling.autoscaling.changes import Changes, compare, share_out
from extender.scheduling.autoscaling.demand import demand_of, digest, movable_pods
from extender.scheduling.autoscaling.hostnames import rule_out, starting, still_open, unproven
from extender.scheduling.autoscaling.scale_ups import Group, Order, State
from extender.scheduling.autoscaling.stand_in import Attempt, listed_hostnames
from extender.scheduling.extender import Extender

log = logging.getLogger(__name__)

_OTHER_WAYS_FIRST = 20  # Seconds in which a pod may get a node that it was not offered, or preempt.


class Orders:
    """Gives each group its order, and counts its attempts. Good for one policy.

    Its work comes in steps, between which the cluster and the groups may change.
    """

    def __init__(self, extender: Extender, policy: Policy, settings: Autoscaling) -> None:
        self._extender, self._cluster, self._scale_ups = extender, extender.cluster, extender.scale_ups
        self._policy, self._settings = policy, settings

    def plan(self, changes: Changes, most_created: int) -> Iterator[None]:
        self._scale_ups.expire()
        asking = []
        for group in list(self._scale_ups.groups.values()):
            self._count_attempts(group)
            if group.waiters and group.state is not State.GIVEN_UP:
                asking.append(group)
        served = _one_alone(_in_turn(asking))[: self._settings.max_stand_ins]
        for group in served:
            yield from self._keep_ordered(group)
        ready: dict[Group, int] = {}
        for group in served:
            ready[group] = self._ready(group) if group.waiters else 0
            yield
        # The rest is one step, so that no pod is bound between counting a group's pods and its stand-ins.
        now, wanted = self._cluster.clock(), share_out(self._scale_ups, self._settings, ready)
        compare(changes, self._scale_ups, self._settings, wanted, most_created, now)
        for group in set(asking) - set(wanted.values()):
            if (group not in ready or ready[group]) and group.deadline < math.inf:
                group.deadline = now + self._settings.patience  # Others have all the stand-ins, so it has not failed.

    def _count_attempts(self, group: Group) -> None:
        now = self._cluster.clock()
        if now < group.deadline and (group.waiters or group.deadline < math.inf):
            # Even an empty group lasts until its deadline. Otherwise each of a stream of short-lived pods buys a node.
            return
        if not group.waiters:
            del self._scale_ups.groups[group.demand.shape]
        elif group.state is State.GIVEN_UP:
            group.deadline = now + self._settings.patience
        elif group.attempt < self._settings.attempts:
            group.attempt, group.deadline = group.attempt + 1, math.inf
        else:
            group.state, group.deadline = State.GIVEN_UP, now + self._settings.patience
            fields = {"pod": str(_sample(group)), "pods": len(group.waiters), "rules": list(group.demand.rules)}
            log.warning("gave up waiting for a new node", extra=fields | {"attempts": group.attempt})

    def _keep_ordered(self, group: Group) -> Iterator[None]:
        if not group.order and group.waiters:
            yield from self._adopt(group)
        now = self._cluster.clock()
        begins = group.deadline == math.inf
        if not group.waiters or not (self._ready(group) if begins else now >= group.renew_at):
            return
        pod, group.renew_at = _sample(group), math.inf
        if not (demand := demand_of(self._policy, pod, View.everything(self._cluster), group.demand.pins)):
            return
        spared = starting(self._extender, pod, self._settings.patience)
        spared |= unproven(self._extender, group) if begins else still_open(self._extender, group, pod)
        hostnames, group.old_nodes = yield from rule_out(self._cluster, demand, spared)
        if begins:
            group.deadline = now + self._settings.patience
            fields = {"pod": str(pod), "rules": list(demand.rules), "shape": group.demand.shape}
            log.info("asking for a new node", extra=fields | {"attempt": group.attempt})
        version = digest((hostnames, self._policy.hash, group.attempt, demand.tolerations, demand.limits))
        attempt = Attempt(self._scale_ups.stand_ins.extender, self._policy.hash, group.attempt, group.deadline, version)
        group.order = Order(attempt, demand, hostnames)

    def _adopt(self, group: Group) -> Iterator[None]:
        """Go on with an earlier leader's attempt. A fresh list would have a node that is useless bought again."""
        shown, wanted = self._scale_ups.stand_ins.shown(), (self._settings.namespace, group.demand.shape)
        found = next((shown[key] for key in sorted(shown) if (key.namespace, key.shape) == wanted), None)
        if not (found and found.pod and found.attempt.policy == self._policy.hash):
            return
        pod, hostnames = _sample(group), listed_hostnames(found.pod)
        demand = demand_of(self._policy, pod, View.everything(self._cluster), group.demand.pins) or group.demand
        listed = set(hostnames)
        new = {node.name for node in self._cluster.nodes.nodes.values() if node.labels.get(HOSTNAME) not in listed}
        _, group.old_nodes = yield from rule_out(self._cluster, demand, new)
        group.order = Order(found.attempt, demand, hostnames)
        group.attempt = found.attempt.number
        group.deadline = min(found.attempt.deadline, self._cluster.clock() + self._settings.patience)
        # The earlier leader may have stopped between a bind and the renewal that it called for.
        for name in group.new_nodes(self._cluster):
            nowhere, pods = View.of(self._cluster, []), movable_pods(self._cluster, name)
            demands = (demand_of(self._policy, each, nowhere, demand.pins) for each in pods)
            if any(each and each.shape == group.demand.shape for each in demands):
                group.renew_at = 0
            yield

    def _ready(self, group: Group) -> int:
        """How many of the group's pods call for a stand-in now."""
        waiters = self._scale_ups.still_waiting(group)
        since = self._cluster.clock() - _OTHER_WAYS_FIRST
        overdue = sum(each.since <= since for each in waiters)
        if overdue < len(waiters):
            view = View.everything(self._cluster)
            if waiters[0].preempts or self._extender.schedulable(waiters[0].pod, view).passing.any():
                return overdue
        return len(waiters)


def _sample(group: Group) -> Pod:
    return next(iter(group.waiters.values())).pod


def _in_turn(groups: list[Group]) -> list[Group]:
    """By priority. Among equals namespaces take turns, so that one with many shapes cannot use up `maxStandIns`."""
    places, turns = {}, Counter[tuple[int, str]]()
    for group in groups:
        pod = _sample(group)
        turns[pod.priority, pod.namespace] += 1
        places[group] = -pod.priority, turns[pod.priority, pod.namespace]
    return sorted(groups, key=places.__getitem__)


def _one_alone(groups: list[Group]) -> list[Group]:
    """Of the groups for which nobody can tell how many pods a node takes, only the first asks for nodes."""
    first = next((group for group in groups if group.demand.alone), None)
    return [group for group in groups if group is first or not group.demand.alone]
