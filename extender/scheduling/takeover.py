"""Taking over from another replica."""

import asyncio
import math
from collections.abc import Callable

from extender.cache.view import View
from extender.engine.filtering import is_limited
from extender.kube.pod import Pod
from extender.scheduling.extender import Extender
from extender.sources.base import Source

_PATIENCE = 2.5
_POLL = 0.02


class Takeover:
    """Owns the knowledge of whether another process has been binding this scheduler's pods.

    After a failover, the new leader's scheduler calls an extender that has no reservation for the old leader's last
    binds. If its watch is behind, it would fill the same places under a limit again. So such a bind first waits for the
    watch to pass the time of the takeover, and so does any eviction.
    """

    def __init__(self, extender: Extender, source: Source) -> None:
        self._extender, self._source, self._cluster = extender, source, extender.cluster
        # Infinite while another process may have bound the last pods. That includes a process that has just started: it
        # may be standing by, and its watch may fall silent before it has shown any of the leader's binds.
        self._time = math.inf
        # Before the ledger's observer, which ends the reservation by which we know a bind for our own.
        self._cluster.pod_observers.insert(0, self._pod_changed)

    def stand_by(self) -> None:
        """The Lease names another replica. Our next call is then a takeover, be it a bind or a preemption."""
        self._time = self._cluster.freshness.taken_over = math.inf

    def bind_came(self) -> None:
        """If another process bound the last pods, the takeover is now."""
        self._time = self._cluster.freshness.taken_over = min(self._time, self._cluster.clock())

    async def begin_to_lead(self) -> None:
        """Wait for the watch, if the Lease has come from another replica.

        The next bind is still a takeover, since with no Lease to follow a replica that stands by also gets here.
        """
        freshness = self._cluster.freshness
        freshness.take_over(self._cluster.clock())
        await self._hurry_watch(until=lambda: freshness.pods_as_of >= freshness.taken_over)

    @property
    def caught_up(self) -> bool:
        return self._cluster.freshness.pods_as_of >= self._time

    def holds_up(self, pod: Pod) -> bool:
        """Whether the pod's bind must wait, as another replica's last binds could count against it."""
        if self.caught_up or pod.scheduling_group:
            return False
        return is_limited(self._extender.policy, pod, View.of(self._cluster, []))

    async def catch_up(self) -> bool:
        """False if the watch has not caught up in the time that a bind can spare."""
        deadline = self._cluster.clock() + _PATIENCE
        await self._hurry_watch(until=lambda: self.caught_up or self._cluster.clock() >= deadline)
        return self.caught_up

    async def _hurry_watch(self, until: Callable[[], bool]) -> None:
        while not until():
            self._source.catch_up()
            await asyncio.sleep(_POLL)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and new.node_name and new.uid not in self._cluster.assumed:
            names = self._extender.scheduler_names
            # While the watch is catching up, it shows binds from before the takeover.
            if (not names or new.scheduler_name in names) and self.caught_up:
                # Unlike the Lease, this holds back no eviction yet: with no bindVerb, the scheduler binds every pod.
                self._time = math.inf
