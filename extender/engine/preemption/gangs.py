"""Victims that are members of a gang, whose job cannot run without them."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence

from extender.cache.closure import GangKey
from extender.cache.cluster import Cluster
from extender.kube.pod import Pod
from extender.rules.gangs.settings import Gangs, Invalid


class VictimGangs:
    """Owns what one preemptor has found out about its victims' gangs."""

    def __init__(self, settings: Gangs, cluster: Cluster, going: Collection[str]) -> None:
        """`going` are the victims of other evictions, which the cache may still show running."""
        self._settings, self._cluster, self._going = settings, cluster, going
        self._running: dict[GangKey, list[Pod]] = {}
        self._protected: dict[Hashable, bool] = {}
        self._whole: dict[Hashable, float | None] = {}

    def protected(
        self, pods: Sequence[Pod], by: Hashable, covered: Callable[[Sequence[Pod]], Sequence[Pod]]
    ) -> list[Pod]:
        """The pods that are `covered` by a protection, or whose gang has a member that is. `by` identifies it."""
        found = {pod.uid: pod for pod in covered(pods)}
        for pod in () if self._settings.audit else pods:
            if pod.uid not in found and (gang := self._settings.gang_of_placed(pod, self._cluster)):
                if (by, gang) not in self._protected:
                    self._protected[by, gang] = bool(covered(self._members(gang)))
                if self._protected[by, gang]:
                    found[pod.uid] = pod
        return [*found.values()]

    def costs(
        self, victims: Sequence[Pod], gone: Collection[str], term: Hashable, cost: Callable[[Pod], float | None]
    ) -> list[float | None]:
        """Each victim's cost.

        A member beyond the gang's size costs only itself. The one that takes the gang below its size costs as much as
        all that are left, and any further ones cost nothing.
        """
        costs, taken = [], Counter[GangKey]()
        for victim in victims:
            if (
                not (gang := self._settings.gang_of_placed(victim, self._cluster))
                or victim.uid in self._cluster.assumed
            ):
                costs.append(cost(victim))
                continue
            members = self._members(gang)
            left = len(members) - taken[gang] - (sum(pod.uid in gone for pod in members) if gone else 0)
            taken[gang] += 1
            size = self._size(victim) or len(members)
            if left == size and (term, gang) not in self._whole:
                each = [cost(pod) for pod in members]
                self._whole[term, gang] = None if None in each else sum(filter(None, each)) / len(members)
            if left == size:
                mean = self._whole[term, gang]
                costs.append(None if mean is None else mean * left)
            else:
                costs.append(cost(victim) if left > size else 0)
        return costs

    def _members(self, gang: GangKey) -> list[Pod]:
        if gang not in self._running:
            running = self._settings.running(gang, self._cluster)
            self._running[gang] = [pod for pod in running if pod.uid not in self._going]
        return self._running[gang]

    def _size(self, member: Pod) -> int | None:
        """None if it cannot be told, and then every member is taken to be needed."""
        try:
            membership = self._settings.spelt(member)
            return membership and self._settings.size(membership, self._cluster)
        except Invalid:
            return None
