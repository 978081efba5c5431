"""The latest values from Prometheus, by node."""

import re
from collections.abc import Iterable

import numpy as np

from extender.cluster.columns import Array
from extender.cluster.table import NodeTable
from extender.kube.node import Node

_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):[0-9]+")


class Reading:
    """One query's result. A series may name its node by name or address, with or without a port."""

    def __init__(self, series: Iterable[tuple[str, float]], expires: float) -> None:
        self.expires = expires
        self.values: dict[str, float] = {}
        self.repeated = False  # Some node has several series, of which the highest counts.
        for source, value in series:
            host = found[1] or found[2] if (found := _WITH_PORT.fullmatch(source)) else source
            self.repeated |= host in self.values
            self.values[host] = max(value, self.values.get(host, value))
        self._columns: dict[NodeTable, tuple[int, Array]] = {}

    def of(self, node: Node) -> float:
        """NaN if there is no value."""
        return max((self.values[key] for key in (node.name, *node.addresses) if key in self.values), default=np.nan)

    def column(self, table: NodeTable) -> Array:
        identities, column = self._columns.get(table, (-1, None))
        if column is None or identities != table.identities:
            column = np.full(max(table.nodes, default=0) + 1, np.nan)
            column[list(table.nodes)] = [self.of(node) for node in table.nodes.values()]
            self._columns[table] = (table.identities, column)
        return column
