"""Deciding which nodes to keep from the autoscaler."""

from collections.abc import Container, Iterator
from itertools import chain
from time import perf_counter

from extender.kube.pod import Pod
from extender.scheduling.autoscaling.repacking import Others, Repacking, repack
from extender.scheduling.extender import Extender

_URGENT_SHARE, _SWEEP_SHARE = 0.08, 0.02  # Of one core.
_SWEEP_ANYWAY_AFTER = 30  # Rules also read what `node_changed` is not called for, such as metrics.


class Holds:
    """Owns the decision for each node, under one policy.

    A node is released if its pods all have somewhere to go, and then their destinations are held. Otherwise two nodes
    that rely on each other could both be removed. So a node is one of these:

        stuck         held: one of its pods has nowhere to go
        destination   held: it keeps room for the pods of released nodes
        released      its pods have that room
        unconcerned   no rule bears on its pods

    Nodes are decided one at a time. Most of the time goes to those that have changed, and a slow sweep goes over all.
    """

    def __init__(self, extender: Extender, marked: Container[str]) -> None:
        """`marked` are the nodes that are held at present. They are preferred, so that a new leader changes little."""
        self._extender, self._cluster, self._marked = extender, extender.cluster, marked
        self._stuck: dict[str, frozenset[str]] = {}  # With the rules to blame.
        self._released: dict[str, Repacking] = {}
        self._incoming: dict[str, dict[str, list[Pod]]] = {}
        self._decided: set[str] = set()
        self._changed: dict[str, None] = {}  # In order.
        self._sweep: list[str] = []  # The next one last.
        self._sweep_at = 0.0
        self._sweeps = 0  # Begun so far. The first is urgent, since nothing has been decided.
        self.to_write: set[str] = set()  # The nodes whose decision may differ from their annotations.

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.node_name:
            self.node_changed(pod.node_name)

    def node_changed(self, node: str) -> None:
        self._changed |= dict.fromkeys([*self._incoming.get(node, ()), node])
        self._sweep_at = 0

    def is_decided(self, node: str) -> bool:
        return node in self._decided or node in self._incoming

    def reason(self, node: str) -> str:
        """Why it is held. Empty if it is not."""
        if sources := self._incoming.get(node):
            rules = {rule for source in sources for rule in self._released[source].rules}
            return f"it keeps room for the pods of other nodes (rule {', '.join(sorted(rules))})"
        if node in self._stuck:
            return f"its pods could go nowhere else (rule {', '.join(sorted(self._stuck[node]))})"
        return ""

    def destinations(self, node: str) -> list[str]:
        moves = self._released[node].moves if node in self._released else None
        return list(dict.fromkeys(pod.node_name for pod in moves or ()))

    def decide(self, seconds: float) -> Iterator[None]:
        """In steps, with the share of the work that falls to a round of so many seconds."""
        now = self._cluster.clock()
        if not self._sweep and now >= self._sweep_at:
            self._sweep_at, self._sweep = now + _SWEEP_ANYWAY_AFTER, sorted(self._cluster.nodes.rows, key=self._order)
            self._sweeps += 1
            yield
        # The sweep has a share of its own. In a busy cluster some node has always changed.
        yield from self._work(self._take_swept(), seconds * _SWEEP_SHARE)
        urgent = chain(self._take_changed(), self._take_swept() if self._sweeps == 1 else ())
        yield from self._work(urgent, seconds * _URGENT_SHARE)

    def _take_swept(self) -> Iterator[str]:
        while self._sweep:
            yield self._sweep.pop()

    def _take_changed(self) -> Iterator[str]:
        while self._changed:
            yield next(iter(self._changed))

    def _work(self, nodes: Iterator[str], seconds: float) -> Iterator[None]:
        """Decide one node, and more until the time is used up. Pauses do not count."""
        for node in nodes:
            self._changed.pop(node, None)
            started = perf_counter()
            for _ in chain(self._decide(node), [None]):
                seconds -= perf_counter() - started
                yield
                started = perf_counter()
            if seconds <= 0:
                return

    def _order(self, node: str) -> tuple[bool, bool, int]:
        """The sweep takes the largest first: stuck nodes, which may be free by now, then unheld, then the emptiest."""
        return node in self._stuck, node not in self._marked, -len(self._cluster.pods_on(node))

    def _decide(self, node: str) -> Iterator[None]:
        if node in self._incoming and node in self._cluster.nodes.rows:
            return
        earlier = self.destinations(node)
        self._forget(node, earlier)
        if node in self._cluster.nodes.rows:
            found = yield from repack(
                self._extender, node, Others(self._incoming, self._marked, self._released), earlier
            )
            self._record(node, found)
        # A node that is no longer a destination keeps its hold until its own pods have been looked at.
        for name in earlier:
            if name not in self._incoming:
                self._decided.discard(name)
                self._changed[name] = None

    def _forget(self, node: str, destinations: list[str]) -> None:
        for name in destinations:
            del self._incoming[name][node]
            if not self._incoming[name]:
                del self._incoming[name]
        self._released.pop(node, None)
        self._stuck.pop(node, None)
        self._decided.discard(node)

    def _record(self, node: str, found: Repacking | None) -> None:
        self._decided.add(node)
        self.to_write.add(node)
        if found and found.moves is None:
            self._stuck[node] = found.rules
        elif found and found.moves:
            self._released[node] = found
            for pod in found.moves:
                self._incoming.setdefault(pod.node_name, {}).setdefault(node, []).append(pod)
                self._stuck.pop(pod.node_name, None)
                self.to_write.add(pod.node_name)
