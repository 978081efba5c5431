"""The cluster as the extender knows it: objects from a source, and the pods assumed to be on a node."""

import time
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from extender.cache.closure import Closure, GangKey
from extender.cache.freshness import Changes, Freshness
from extender.cache.objects import OptionalKinds
from extender.cache.query_results import QueryResult
from extender.cache.selections import Selections
from extender.cache.table import NodeKey, NodeTable
from extender.cache.tally import REQUESTS, Count, Tally
from extender.kube.fields import Projection
from extender.kube.node import Node
from extender.kube.objects import DisruptionBudget, Namespace, PriorityClass, bare_namespace
from extender.kube.pod import Pod
from extender.support import cpu_limit
from extender.support.clock import Clock
from extender.support.pacing import at_once

_REQUEST_NODES_KEPT = 1000
_NAMESPACE_CHANGES_KEPT = 10_000
_PODS_AT_ONCE = 16
_DONE = object()


# Called with the old record and the new, when a pod first shows and at each change until it is bound.
# The new one is None if the pod is gone or has finished.
PodObserver = Callable[[Pod | None, Pod | None], None]


class Cluster:
    """Owns the objects and the totals over them. Only sources write objects, and only the ledger assumes pods."""

    def __init__(self, clock: Clock = time.time) -> None:
        self.clock = clock
        self.freshness = Freshness()
        self.changes = Changes()
        self.pod_observers: list[PodObserver] = []
        self.nodes = NodeTable()
        self.request_nodes = NodeTable()  # The copies of nodes that came in calls, on the same rows.
        self.pods: dict[str, dict[str, Pod]] = {}  # By namespace and name; finished ones are left out.
        self.pending: dict[str, Pod] = {}  # By UID: those of `pods` without a node.
        self.nominated: dict[str, Pod] = {}  # By UID: those of `pending` with a nominated node.
        self.assumed: dict[str, Pod] = {}  # By UID: counted on a node, and not yet seen to be bound.
        # By UID: those of `assumed` with no Binding under way or known to be done, with any gang whose plan holds it.
        self.tentative: dict[str, GangKey | None] = {}
        self.closure: Closure | None = None
        self.namespaces: dict[str, Namespace] = {}
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}  # By namespace and name.
        self.priority_classes: dict[str, PriorityClass] = {}
        self.optional = OptionalKinds(self._note_any_change)
        self.query_results: dict[str, QueryResult] = {}
        self.pod_fields = Projection()  # What sources keep of a bound pod's JSON.
        self.tallies: dict[Count, Tally] = {REQUESTS: Tally(REQUESTS, 0)}
        self.selections = Selections(self)
        # Where a namespace's labels have changed who counts: the steps that are left to put that right.
        self._recounts: dict[Count, dict[str, Iterator[None]]] = {}
        self._ungated: dict[str, float] = {}
        # A name has a row while a node, a request's node or a pod uses it, so a pod may come before its node.
        self.rows: dict[str, int] = {}
        self._placed: dict[str, dict[str, Pod]] = {}  # By node name and UID, assumed pods included.
        self._free_rows: list[int] = []
        self._size = 0

    def set_node(self, node: Node) -> None:
        self.changes.anything |= self.nodes.set(self._row(node.name), node)

    def remove_node(self, name: str) -> None:
        if name in self.nodes.rows:
            self.nodes.remove(name)
            self.changes.anything = True
            self._release_row(name)

    def set_request_node(self, node: Node) -> None:
        self.request_nodes.set(self._row(node.name), node)

    def remove_request_node(self, name: str) -> None:
        if name in self.request_nodes.rows:
            self.request_nodes.remove(name)
            self._release_row(name)

    def trim_request_nodes(self, offered: Collection[str]) -> None:
        """Bound the request_nodes by the size of the cluster, however many names have come and gone."""
        if len(self.request_nodes.rows) > 2 * max(len(offered), len(self.nodes.rows)) + _REQUEST_NODES_KEPT:
            for name in self.request_nodes.rows.keys() - offered:
                self.remove_request_node(name)

    def pod(self, namespace: str, name: str) -> Pod | None:
        pods = self.pods.get(namespace)
        return pods.get(name) if pods else None

    def pods_on(self, node_name: str) -> dict[str, Pod]:
        return self._placed.get(node_name, {})

    def has_terminating(self, node_name: str) -> bool:
        return any(pod.terminating for pod in self.pods_on(node_name).values())

    def placement(self, pod: Pod) -> Pod | None:
        """The record of this very pod that takes up room on a node, if there is one."""
        known = self.pod(pod.namespace, pod.name)
        return known if known and known.uid == pod.uid and known.node_name else self.assumed.get(pod.uid)

    def waiting_since(self, pod: Pod) -> float | None:
        return self._ungated.get(pod.uid, pod.created)

    def set_pod(self, pod: Pod) -> None:
        old = self.pod(pod.namespace, pod.name)
        if old == pod:
            return
        if old and (old.uid != pod.uid or pod.finished):
            self.remove_pod(pod.namespace, pod.name)
            old = None
        if pod.finished:
            self._set_pending(pod, None)
            return
        self.pods.setdefault(pod.namespace, {})[pod.name] = pod
        if old and old.node_name:
            self._unplace(old)
        if not (old and old.node_name and pod.node_name):
            self._set_pending(old, pod)
        if pod.node_name:
            self._place(pod)

    def remove_pod(self, namespace: str, name: str) -> None:
        if not (pod := self.pod(namespace, name)):
            return
        del self.pods[namespace][name]
        if not self.pods[namespace]:
            del self.pods[namespace]
        if pod.node_name:
            self._unplace(pod)
        self._set_pending(pod, None)

    def assume(self, pod: Pod) -> None:
        """Count a pod on its `node_name`, though the source does not show it there."""
        self.forget(pod.uid)
        self.assumed[pod.uid] = pod
        with cpu_limit.lifted():
            self._place(pod)

    def set_tentative(self, pod: Pod, tentative: bool, gang: GangKey | None) -> None:
        """Of an assumed pod."""
        if tentative:
            self.tentative[pod.uid] = gang
        elif pod.uid in self.tentative:
            del self.tentative[pod.uid]
            self.note_change_on(pod.node_name)

    def forget(self, uid: str) -> None:
        self.tentative.pop(uid, None)
        if pod := self.assumed.pop(uid, None):
            self._unplace(pod)

    def namespace(self, name: str) -> Namespace:
        return self.namespaces.get(name) or bare_namespace(name)

    def set_namespace(self, namespace: Namespace) -> None:
        old, self.namespaces[namespace.name] = self.namespaces.get(namespace.name), namespace
        if old != namespace:
            self._namespace_changed(old or bare_namespace(namespace.name), namespace)

    def remove_namespace(self, name: str) -> None:
        if old := self.namespaces.pop(name, None):
            self._namespace_changed(old, bare_namespace(name))

    def tally(self, count: Count) -> Tally:
        """Always exact: whatever `recount` has yet to do for this count is done first."""
        while count in self._recounts:
            cpu_limit.check()
            with cpu_limit.lifted():
                at_once(islice(self._recount_for(count), _PODS_AT_ONCE))
        return self.tallies[count]

    def recount(self) -> Iterator[None]:
        """Catch up with the namespaces' labels ahead of use, in small steps between which the cluster may change."""
        while self._recounts:
            yield from self._recount_for(next(iter(self._recounts)))

    def set_budget(self, budget: DisruptionBudget) -> None:
        self.budgets.setdefault(budget.namespace, {})[budget.name] = budget
        self.changes.victims = True

    def remove_budget(self, namespace: str, name: str) -> None:
        if self.budgets.get(namespace, {}).pop(name, None) and not self.budgets[namespace]:
            del self.budgets[namespace]
        self.changes.victims = True

    def set_priority_class(self, priority_class: PriorityClass) -> None:
        self.priority_classes[priority_class.name] = priority_class
        self.changes.victims = True

    def remove_priority_class(self, name: str) -> None:
        self.priority_classes.pop(name, None)
        self.changes.victims = True

    def note_change_on(self, node_name: str) -> None:
        if node_name in self.rows:
            self.changes.rows.add(self.rows[node_name])

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def prepare(self, node_keys: Collection[NodeKey], counts: Collection[Count]) -> Iterator[None]:
        """Build what a policy reads, in small steps between which the cluster may change."""
        yield from self.nodes.prepare(node_keys)
        yield from self.request_nodes.prepare(node_keys)
        tallies = [
            self.tallies.setdefault(count, Tally(count, self._size)) for count in counts if count is not REQUESTS
        ]
        for node_name in list(self._placed):
            for uid in list(self.pods_on(node_name)):
                if pod := self.pods_on(node_name).get(uid):
                    self._recount(pod, tallies)
                    yield

    def keep_only(self, node_keys: Collection[NodeKey], counts: Collection[Count]) -> None:
        self.nodes.keep_only(node_keys)
        self.request_nodes.keep_only(node_keys)
        self.tallies = {count: self.tallies[count] for count in (REQUESTS, *counts)}
        self._recounts = {count: left for count, left in self._recounts.items() if count in self.tallies}

    def _note_any_change(self) -> None:
        self.changes.anything = True

    def _set_pending(self, old: Pod | None, new: Pod | None) -> None:
        uid = new.uid if new else old.uid if old else ""
        if self.nominated and (was := self.nominated.pop(uid, None)):
            self.note_change_on(was.nominated_node)
        if new and not new.node_name:
            self.pending[uid] = new
            if new.nominated_node:
                self.nominated[uid] = new
            if old and old.gated and not new.gated:
                self._ungated[uid] = self.clock()
        elif self.pending.pop(uid, None):
            self._ungated.pop(uid, None)
        # Before a bound pod is counted, so that the ledger can first take back its reservation.
        for observe in self.pod_observers:
            observe(old, new)

    def _place(self, pod: Pod) -> None:
        row = self._row(pod.node_name)
        self._placed[pod.node_name][pod.uid] = pod
        self.changes.rows.add(row)
        self.selections.note_change_on(row, pod.node_name)
        namespace, now = self.namespace(pod.namespace), self.clock()
        for tally in self.tallies.values():
            if tally.has_any is None or tally.has_any(pod):
                tally.add(pod, namespace, row, now)

    def _unplace(self, pod: Pod) -> None:
        row = self.rows[pod.node_name]
        del self._placed[pod.node_name][pod.uid]
        self.changes.rows.add(row)
        self.selections.note_change_on(row, pod.node_name)
        for tally in self.tallies.values():
            tally.discard(pod.uid, row)
        self._release_row(pod.node_name)

    def _recount(self, pod: Pod, tallies: list[Tally]) -> None:
        row, namespace, now = self.rows[pod.node_name], self.namespace(pod.namespace), self.clock()
        for tally in tallies:
            tally.discard(pod.uid, row)
            tally.add(pod, namespace, row, now)

    def _recount_for(self, count: Count) -> Iterator[None]:
        while left := self._recounts.get(count):
            name, steps = next(iter(left.items()))
            if next(steps, _DONE) is _DONE:
                del left[name]
                if not left:
                    del self._recounts[count]
            yield

    def _recount_namespace(self, name: str, tally: Tally) -> Iterator[None]:
        for pod in [*self.pods.get(name, {}).values(), *self.assumed.values()]:
            if pod.namespace == name and (placed := self.placement(pod)):
                self._recount(placed, [tally])
            yield

    def _namespace_changed(self, old: Namespace, new: Namespace) -> None:
        name = new.name
        self.changes.namespaces.add(name)
        if len(self.changes.namespaces) > _NAMESPACE_CHANGES_KEPT:  # Nobody takes them from a snapshot.
            self.changes = Changes(anything=True)
        self.changes.victims = True
        if old.labels == new.labels:
            return
        self.selections.forget()
        pods = [*self.pods.get(name, {}).values(), *(pod for pod in self.assumed.values() if pod.namespace == name)]
        if pods and (counts := [count for count in self.tallies if count.tells_apart(old, new)]):
            self.changes.rows.update(self.rows[pod.node_name] for pod in pods if pod.node_name)
            for count in counts:
                self._recounts.setdefault(count, {})[name] = self._recount_namespace(name, self.tallies[count])

    def _row(self, name: str) -> int:
        row = self.rows.get(name)
        if row is None:
            if not self._free_rows:
                self._grow()
            row = self.rows[name] = self._free_rows.pop()
            self._placed[name] = {}
        return row

    def _release_row(self, name: str) -> None:
        if not (self._placed[name] or name in self.nodes.rows or name in self.request_nodes.rows):
            del self._placed[name]
            self._free_rows.append(self.rows.pop(name))

    def _grow(self) -> None:
        size = self._size + max(64, self._size // 4)
        self._free_rows += range(size - 1, self._size - 1, -1)
        self._size = size
        self.nodes.grow(size)
        self.request_nodes.grow(size)
        for tally in self.tallies.values():
            tally.grow(size)
