"""Closing nodes to other pods, so that they drain for a gang that has waited long."""

import logging
from typing import TYPE_CHECKING

from extender.cache.closure import Closure
from extender.engine.gangs.search import Domain
from extender.scheduling.gangs.gang import Gang, State
from extender.scheduling.gangs.signals import Signals

if TYPE_CHECKING:
    from extender.scheduling.extender import Extender

log = logging.getLogger(__name__)

_NEEDS_NO_ROOM = (State.INVALID, State.GATHERING, State.WHOLE)


class Closures:
    """Owns `Cluster.closure`, which the gang filter reads. Nodes are closed for one gang at a time."""

    def __init__(self, extender: "Extender", signals: Signals) -> None:
        self._extender, self._cluster, self._signals = extender, extender.cluster, signals
        self._gang: Gang | None = None

    def close(self, gang: Gang, priority: int, domain: Domain, seconds: float) -> None:
        self.reopen()
        self._gang = gang
        until, kept_node = self._cluster.clock() + seconds, self._extender.nominations.kept_node
        self._cluster.closure = Closure(gang.key, priority, frozenset(domain.nodes), until, kept_node)
        log.info(
            "closing nodes for a gang", extra={"gang": str(gang), "domain": domain.name, "nodes": len(domain.nodes)}
        )

    def reopen(self) -> None:
        """The gang may then close no nodes for as long as these were closed, and for `holdAfter` at least."""
        gang, closure, now = self._gang, self._cluster.closure, self._cluster.clock()
        if not (gang and closure):
            return
        self._gang = self._cluster.closure = None
        self._cluster.changes.anything = True
        self._signals.free_room()
        if settings := self._extender.policy.gangs:
            gang.close_after = now + max(settings.hold_after, settings.hold_for - (closure.until - now))
        log.info("reopening nodes", extra={"gang": str(gang)})

    def reopen_for(self, gang: Gang) -> None:
        """Only if it is this gang that they are closed for."""
        if gang is self._gang:
            self.reopen()

    def expire(self) -> None:
        gang, closure = self._gang, self._cluster.closure
        if gang and closure and (gang.state in _NEEDS_NO_ROOM or self._cluster.clock() >= closure.until):
            self.reopen()
