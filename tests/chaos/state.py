"""The cluster at each moment of a record, and where a pod would fit in it. None of the extender's code is used."""

from dataclasses import dataclass, field

from tests.chaos.policy import LIMITS, PROTECTED_APPS
from tests.chaos.record import Change, Node, Pod


@dataclass(frozen=True)
class State:
    pods: dict[str, Pod] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)

    def after(self, change):
        pods, nodes = dict(self.pods), dict(self.nodes)
        objects = pods if isinstance(change.object, Pod) else nodes
        objects[change.object.name] = change.object
        if change.deleted:
            del objects[change.object.name]
        return State(pods, nodes)

    def is_open(self, node):
        return node in self.nodes and not self.nodes[node].cordoned

    def domain(self, node, topology_key):
        """The nodes that share this one's value of a label."""
        value = self.nodes[node].labels[topology_key]
        return {name for name, each in self.nodes.items() if each.labels[topology_key] == value}

    def obstacles(self, pod, node, *, without=lambda other: False, nominees=()):
        """What keeps a pod off a node, in words, if some nominated pods had landed.

        The pods that `without` picks give up their room, but not their place under a limit: nobody is evicted for that.
        """
        placed = [(each, each.node) for each in self.pods.values() if each.node]
        placed += [(each, each.nominated) for each in nominees]
        others = [(each, where) for each, where in placed if each.name != pod.name]
        found = []
        used = sum(each.cpu for each, where in others if where == node and not without(each))
        if used + pod.cpu > self.nodes[node].cpu:
            found.append(f"{used} of its {self.nodes[node].cpu} CPUs were taken")
        for limit in LIMITS:
            if limit.app == pod.app:
                domain = self.domain(node, limit.topology_key)
                counted = [e.name for e, where in others if where in domain and e.app == pod.app and not e.terminating]
                if len(counted) >= limit.max:
                    found.append(f"the limit of {limit.max} per {limit.topology_key} was used by {', '.join(counted)}")
        return found

    def places_for(self, pod):
        """The nodes that would take a pod, at once or after it has preempted."""

        def may_be_evicted(other):
            return other.priority < pod.priority and other.app not in PROTECTED_APPS

        return [n for n in self.nodes if self.is_open(n) and not self.obstacles(pod, n, without=may_be_evicted)]


@dataclass(frozen=True)
class Step:
    """One change, with the cluster just before and just after it."""

    change: Change
    before: State
    after: State

    @property
    def bound(self):
        """The pod that this step bound, if any. So too for the next three."""
        old, new = self._pods()
        return new if old and new.node and not old.node else None

    @property
    def nominated(self):
        old, new = self._pods()
        return new if old and new.nominated and new.nominated != old.nominated else None

    @property
    def woken(self):
        old, new = self._pods()
        return new if old and new.woken_at != old.woken_at else None

    @property
    def evicted(self):
        """A victim that was terminating anyway has lost nothing, and is not counted."""
        old, new = self._pods()
        return (
            new if old and new.preempted and not old.terminating and (new.terminating or self.change.deleted) else None
        )

    def _pods(self):
        new = self.change.object
        return (self.before.pods.get(new.name) if isinstance(new, Pod) else None), new


def replay(record):
    steps, state = [], State()
    for change in record.changes:
        steps.append(Step(change, state, state := state.after(change)))
    return steps
