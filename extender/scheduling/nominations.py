"""The pods for which a place is kept on a nominated node."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from extender.cache.cluster import Cluster
from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.kube.pod import Pod

SHOWS_WITHIN = 10  # Seconds in which the scheduler acts on a reply, if it ever does.
_RETRIES_WITHIN = 30  # Well over the scheduler's longest backoff, which is 10 s by default.
_REVIEW_AFTER = 1
_REVIEWS_PER_CALL = 8

# Whether a pod passes on the one node of a view once that node has been cleared for it.
CouldHave = Callable[[Pod, View], bool]


def _last_try_failed(pod: Pod) -> bool:
    """Whether the scheduler's last try ended in an error, as opposed to finding no node."""
    try:
        return any(each.get("reason") == "SchedulerError" for each in pod.document["status"]["conditions"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return False


class _Expected(NamedTuple):
    pod: Pod  # On its nominated node.
    deadline: float
    kept: bool = False  # The pod may have evicted for a place, so it has this one even if it is not nominated.


class _Cleared(NamedTuple):
    node: str
    again: bool  # The scheduler had nominated the pod there anew since the last time, and did not call bind.


class _Review(NamedTuple):
    node: str
    void: bool
    time: float


class Nominations:
    """Owns the nominations that the watch does not show, and knows which are void: the pod cannot have its node.

    The scheduler keeps a nominated pod's room against pods of the same or lower priority. But it knows nothing of the
    pod's place under a limit, and it clears the nomination when the pod's bind or any call to us fails. Another pod
    could then take the place, and the preemptor would evict a second victim. So every verb counts nominated pods on
    their nodes, and a preemptor goes on counting there until the scheduler has had time to try it again.
    """

    def __init__(self, cluster: Cluster, scheduler_names: set[str], could_have: CouldHave) -> None:
        self._cluster, self._scheduler_names, self._could_have = cluster, scheduler_names, could_have
        self._expected: dict[str, _Expected] = {}
        self._reviews: dict[str, _Review] = {}
        self._cleared: dict[str, _Cleared] = {}

    def __bool__(self) -> bool:
        return bool(self._expected or self._cluster.nominated)

    def expect(self, pod: Pod, node: str) -> None:
        """The pod is about to be nominated. The next call can come before the watch shows that."""
        if self.kept_node(pod.uid):
            self.keep(pod, node)
        else:
            self._reviews.pop(pod.uid, None)
            self._put(_Expected(replace(pod, node_name=node), self._cluster.clock() + SHOWS_WITHIN))

    def keep(self, preemptor: Pod, node: str) -> None:
        """Give a preemptor a place that the filters have just passed, whether or not it is then nominated there."""
        self._keep(preemptor, node)
        self._cleared.pop(preemptor.uid, None)
        self._reviews[preemptor.uid] = _Review(node, False, self._cluster.clock())

    def kept_node(self, uid: str) -> str:
        expected = self._expected.get(uid)
        return expected.pod.node_name if expected and expected.kept else ""

    def steer(self, pod: Pod, view: View, result: FilterResult, victims_node: str) -> None:
        """Pass only the pod's kept node, if that passes.

        The scheduler tries a nominated node first. With the nomination cleared it would pick any node, perhaps one that
        a preemptor of lower priority has emptied, and that pod would evict again.

        From Kubernetes 1.35 it also nominates any pod that waits for a volume, a device or a plugin. That can fail on
        one node every time, so a pod is sent back only once, unless it is known to have evicted there.
        """
        if not (self._expected and (node := self.kept_node(pod.uid))):
            return
        if node == victims_node or self._cleared.get(pod.uid) != _Cleared(node, again=True):
            indices = (result.passing & (view.rows == self._cluster.rows.get(node, -1))).nonzero()[0]
            if len(indices):
                result.keep_only(indices)

    def shown(self, old: Pod | None, new: Pod, victims_node: str) -> None:
        """The watch has shown a pending pod. `victims_node` is where it last evicted, if this process knows."""
        expected, nodes = self._expected.get(new.uid), self._cluster.nodes.rows
        if expected and expected.pod.node_name == new.nominated_node:
            del self._expected[new.uid]
        # The nomination has been cleared, or replaced by a wake's, which names a node that does not exist.
        elif old and old.nominated_node in nodes and new.nominated_node not in nodes:
            node = old.nominated_node
            moved_on = expected and expected.pod.node_name != node  # The event is older than the pod's present place.
            # A replica that stands by knows of no victims, so it goes by the error. It may be the one asked next.
            if not moved_on and (node == victims_node or _last_try_failed(new)):
                self._keep(new, node)
                earlier = self._cleared.get(new.uid)
                self._cleared[new.uid] = _Cleared(node, again=earlier is not None and earlier.node == node)
        if not new.nominated_node and new.uid not in self._expected:
            self._reviews.pop(new.uid, None)

    def withdraw(self, uid: str, node: str) -> None:
        """The nomination to this node was not made after all."""
        expected = self._expected.get(uid)
        if expected and expected.pod.node_name == node and not expected.kept:
            self.forget(uid)

    def forget(self, uid: str) -> None:
        self._reviews.pop(uid, None)
        self._cleared.pop(uid, None)
        if expected := self._expected.pop(uid, None):
            self._cluster.note_change_on(expected.pod.node_name)

    def expire(self) -> None:
        """Forget those that the watch would have shown by now."""
        known_until = min(self._cluster.freshness.pods_as_of, self._cluster.clock())
        for uid in [uid for uid, each in self._expected.items() if each.deadline <= known_until]:
            self.forget(uid)

    def deadlines(self) -> list[float]:
        return [each.deadline for each in self._expected.values()]

    def known_to_scheduler(self, pod: Pod) -> list[Pod]:
        """The pods whose room the scheduler keeps against this one, each with its nominated node as `node_name`.

        Gated pods count too: the scheduler keeps their room from the moment it sees them nominated.
        """
        cluster = self._cluster
        nominated = {uid: each.pod for uid, each in self._expected.items()}
        for uid, each in cluster.nominated.items():
            if each.priority >= pod.priority and uid not in nominated and not each.terminating:
                nominated[uid] = replace(each, node_name=each.nominated_node)
        return [
            each
            for uid, each in nominated.items()
            if each.priority >= pod.priority
            and (each.scheduler_name == pod.scheduler_name or each.scheduler_name in self._scheduler_names)
            and uid != pod.uid
            and uid not in cluster.assumed
            and each.node_name in cluster.nodes.rows
        ]

    def against(self, pod: Pod) -> list[Pod]:
        """Those of `known_to_scheduler` whose nomination is not void. Each is checked about once a second.

        The scheduler leaves a nomination in place after a veto. If it counted, the pod would hold a place that it
        cannot use, and two pods nominated to one place would keep each other out of it for ever.
        """
        nominated, now = self.known_to_scheduler(pod), self._cluster.clock()
        due = [each for each in nominated if self._reviewed(each) <= now - _REVIEW_AFTER]
        for each in sorted(due, key=self._reviewed)[:_REVIEWS_PER_CALL]:
            self._review(each, now)
        return [each for each in nominated if not self._is_void(each)]

    def unconfirmed_above(self, pod: Pod) -> list[Pod]:
        """The pods of higher priority that have a place here, but are not shown as nominated to it.

        The scheduler may reject the reply that gave one its place, or never get it. If a lower preemptor lost its own
        place to that pod at once, it would evict a second victim while the first one's room stood empty.
        """
        shown = self._cluster.nominated
        above = [each.pod for each in self._expected.values() if each.pod.priority > pod.priority]
        return [
            each
            for each in above
            if each.uid not in self._cluster.assumed
            and not (each.uid in shown and shown[each.uid].nominated_node == each.node_name)
        ]

    def void(self, pod: Pod) -> list[Pod]:
        """Those that `against` last left out."""
        nominated = self.known_to_scheduler(pod) if self._reviews else []
        return [each for each in nominated if self._is_void(each)]

    def _keep(self, pod: Pod, node: str) -> None:
        self._put(_Expected(replace(pod, node_name=node), self._cluster.clock() + _RETRIES_WITHIN, kept=True))

    def _put(self, expected: _Expected) -> None:
        if earlier := self._expected.get(expected.pod.uid):
            self._cluster.note_change_on(earlier.pod.node_name)
        self._expected[expected.pod.uid] = expected

    def _last_review(self, pod: Pod) -> _Review | None:
        review = self._reviews.get(pod.uid)
        return review if review and review.node == pod.node_name else None

    def _is_void(self, pod: Pod) -> bool:
        return bool((review := self._last_review(pod)) and review.void)

    def _reviewed(self, pod: Pod) -> float:
        return review.time if (review := self._last_review(pod)) else 0

    def _review(self, pod: Pod, now: float) -> None:
        was_void = self._is_void(pod)
        stood = not was_void and self._last_review(pod) is not None
        if stood and self._cluster.has_terminating(pod.node_name):
            void = False  # While pods end on its node, the scheduler lets it wait, and it may have further victims.
        else:
            rivals = [each for each in self.known_to_scheduler(pod) if not self._is_void(each)]
            if stood:  # Of two equals, the one that had the place first keeps it.
                rivals = [each for each in rivals if each.priority > pod.priority or self._last_review(each)]
            view = View.of(self._cluster, [pod.node_name]).assuming(nominated=rivals)
            void = not self._could_have(pod, view.assuming(removed=self.unconfirmed_above(pod)))
        if void and not was_void:
            self._cluster.note_change_on(pod.node_name)
        self._reviews[pod.uid] = _Review(pod.node_name, void, now)
