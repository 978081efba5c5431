"""Putting what the API server sends into the cluster."""

import logging
from collections.abc import Iterable, Iterator

from msgspec import Raw

from extender.cache.cluster import Cluster
from extender.kube.meta import UNREADABLE, describe, identify
from extender.sources.kinds import NODES, Key, Kind

log = logging.getLogger(__name__)


def put(cluster: Cluster, kind: Kind, raw: Raw) -> Key:
    """An object that cannot be read costs that object alone."""
    try:
        return kind.put(cluster, raw)
    except UNREADABLE as error:
        cause = describe(error)
    try:
        meta = identify(raw).metadata
        key = meta.namespace, meta.name
    except UNREADABLE:
        key = "", ""
    log.warning(
        "cannot read an object", extra={"kind": kind.name, "object": "/".join(filter(None, key)), "cause": cause}
    )
    # To be safe: an old copy of a node could hide a new taint, while an old copy of a pod still holds its room.
    if kind is NODES:
        kind.remove(cluster, *key)
    return key


class Replacement:
    """A list, taken in while calls are served: objects are updated in place, and the missing ones go at the end."""

    def __init__(self, cluster: Cluster, kind: Kind) -> None:
        self._cluster, self._kind = cluster, kind
        self._missing: dict[str, dict[str, None]] = {}  # By namespace. Sets would take twice the memory.

    def begin(self) -> Iterator[None]:
        for namespace, names in list(self._kind.names(self._cluster).items()):
            self._missing[namespace] = dict.fromkeys(names)
            yield

    def put(self, page: Iterable[Raw]) -> Iterator[None]:
        for raw in page:
            namespace, name = put(self._cluster, self._kind, raw)
            if namespace in self._missing:
                self._missing[namespace].pop(name, None)
            yield

    def finish(self) -> Iterator[None]:
        for namespace, names in self._missing.items():
            for name in names:
                self._kind.remove(self._cluster, namespace, name)
                yield
