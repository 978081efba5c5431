"""Noticing that the cache or the scheduler has yet to see a pod's end, so that nobody is evicted for its room."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from sys import getsizeof

from extender.cache.cluster import Cluster
from extender.cache.columns import Array
from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.kube.pod import Pod
from extender.support.caching import MIB, SizedCache

_MOST_NODES = 100
_MOST_GONE = 256
_SCHEDULER_SEES_WITHIN = 1


@dataclass
class _Suspicion:
    nodes: frozenset[str]  # Offered by the scheduler, and full in the cache.
    since: float
    deferred: bool = False  # A preempt call has been held back because of it.
    just_refused: frozenset[str] = frozenset()  # The same nodes for the last filter call, until a call is held back.


class SuspectedLag:
    """Owns, for each pod, the nodes on which the scheduler saw room and the cache did not, and the pods just gone.

    When filter refuses such a node, the scheduler goes on to preempt elsewhere. If the cache has only missed a pod's
    end, that eviction is in vain. So it waits until the watch has passed the time of the refusal. A node that is still
    full by then is really full, as far as the extender is concerned.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_pod: SizedCache[str, _Suspicion] = SizedCache(8 * MIB)
        self._gone: deque[tuple[float, Pod]] = deque(maxlen=_MOST_GONE)  # When the scheduler will know, and the pod.

    def refused(self, pod: Pod, view: View, result: FilterResult) -> None:
        """A filter call has left the pod without a node. Note those that a pod's end would have opened."""
        full = [nodes.nonzero()[0][:_MOST_NODES] for rule, nodes, _ in result.enforced if rule.resolvable]
        names = frozenset(name for indices in full for name in view.part(indices).names())
        earlier = self._by_pod.get(pod.uid)
        # A deferred pod is filtered again before each preempt call. If that restarted the wait, it would never end.
        same = earlier and earlier.deferred and (earlier.nodes & names or len(earlier.nodes) >= _MOST_NODES)
        if names:
            suspicion = earlier if earlier and same else _Suspicion(names, view.now)
            suspicion.just_refused = names
            self._by_pod.remember(pod.uid, suspicion, getsizeof(suspicion.nodes) + getsizeof(names) + len(pod.uid))

    def suspects(self, pod: Pod, proposed: Collection[str], in_doubt: Collection[str]) -> bool:
        """Whether a node that filter refused as full may have room after all.

        The scheduler proposes victims only on full nodes, so one of these among the `proposed` ends the suspicion.
        The nodes `in_doubt` have a bind under way, which frees its room if it fails.
        """
        suspicion = self._by_pod.get(pod.uid)
        if not suspicion or not suspicion.nodes.isdisjoint(proposed):
            return False
        return self._cluster.freshness.pods_as_of <= suspicion.since or not suspicion.nodes.isdisjoint(in_doubt)

    def opened_since_filter(
        self, pod: Pod, proposed: Collection[str], passing: Callable[[View, list[Pod]], Array]
    ) -> bool:
        """Whether a node that filter has just refused as full now passes.

        The scheduler calls preempt right after filter, and the watch can catch up between the two. The cache is then
        current, but the call rests on a refusal that was not. So it is put off, and the next cycle finds that node.
        """
        if not (self._cluster.freshness.live and (suspicion := self._by_pod.get(pod.uid))):
            return False
        nodes = [name for name in suspicion.just_refused if name in self._cluster.nodes.rows and name not in proposed]
        return bool(nodes and passing(View.of(self._cluster, nodes), []).any())

    def gone(self, pod: Pod) -> None:
        if pod.node_name and self._cluster.freshness.live:  # No scheduler is behind a snapshot.
            self._gone.append((self._cluster.clock() + _SCHEDULER_SEES_WITHIN, pod))

    def just_gone(self, nodes: Collection[str]) -> list[Pod]:
        """The pods that have left these nodes, and that the scheduler may still count there."""
        now, known = self._cluster.clock(), self._cluster.nodes.rows.keys() & nodes
        return [pod for seen_by, pod in self._gone if now < seen_by and pod.node_name in known]

    def scheduler_misses_room(self, proposed: Collection[str], passing: Callable[[View, list[Pod]], Array]) -> bool:
        """Whether a pod that has just gone has opened a proposed node. `passing` filters nodes with some pods added.

        The scheduler chooses victims from the cluster as it was when its cycle began. If a pod has ended since, they
        would be evicted for room that is already there. So the call is put off, and the next cycle finds that room.
        """
        if not (gone := self.just_gone(proposed)):
            return False
        view = View.of(self._cluster, list({pod.node_name for pod in gone}))
        return bool((passing(view, []) & ~passing(view, gone)).any())

    def expire(self) -> None:
        while self._gone and self._gone[0][0] <= self._cluster.clock():
            self._gone.popleft()

    def deferred(self, pod: Pod) -> None:
        if suspicion := self._by_pod.get(pod.uid):
            suspicion.deferred, suspicion.just_refused = True, frozenset()

    def forget(self, uid: str) -> None:
        self._by_pod.forget(uid)

    def deadlines(self) -> Iterator[float]:
        return (each.since for each in self._by_pod.values() if each.deferred)
