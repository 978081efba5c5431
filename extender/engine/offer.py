"""The nodes of one call."""

from collections.abc import Sequence

import numpy as np
from msgspec import Raw

from extender.cluster.columns import Array
from extender.cluster.state import Cluster
from extender.cluster.table import NodeTable
from extender.cluster.view import View
from extender.kube.meta import UNREADABLE, identify
from extender.kube.node import parse_node


class Offer:
    def __init__(self, cluster: Cluster, table: NodeTable, names: list[str], unknown_reason: str) -> None:
        self.names = names
        self.unknown_reason = unknown_reason
        self.known: Array | None = None  # Which of the names are in the view, unless all are.
        try:
            rows = np.fromiter(map(table.rows.__getitem__, names), np.intp, len(names))
        except KeyError:
            rows = np.array([table.rows.get(name, -1) for name in names], np.intp)
            self.known = rows >= 0
            rows = rows[self.known]
        self.view = View(cluster, table, rows)

    @classmethod
    def of_names(cls, cluster: Cluster, names: list[str]) -> "Offer":
        return cls(cluster, cluster.nodes, names, "node(s) were not yet known to the extender")

    @classmethod
    def of_nodes(cls, cluster: Cluster, nodes: Sequence[Raw]) -> "Offer":
        """These copies are judged in place of the cache's. Only a node whose bytes are new is parsed."""
        names = [identify(raw).metadata.name for raw in nodes]
        if not all(names):
            raise ValueError("a node has no metadata.name")
        for name, raw in zip(names, nodes, strict=True):
            guest = cluster.guests.get(name)
            if guest is None or Raw(guest.raw) != raw:
                try:
                    cluster.set_guest(parse_node(raw))
                except UNREADABLE:
                    cluster.remove_guest(name)
        cluster.trim_guests(names)
        return cls(cluster, cluster.guests, names, "node(s) could not be read by the extender")

    def spread(self, values: Array, unknown: int) -> Array:
        """From a value for each node of the view, one for each name."""
        if self.known is None:
            return values
        everywhere = np.full(len(self.names), unknown, values.dtype)
        everywhere[self.known] = values
        return everywhere
