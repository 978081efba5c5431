"""Nodes as rows, with a classification for each node key that rules read."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from msgspec.structs import replace

from extender.cache.classes import Classes
from extender.cache.columns import Array, Unreadable, cause_of
from extender.cache.names import NameIndex
from extender.cache.verdicts import VerdictCache
from extender.kube.labels import Labels, parse_int64
from extender.kube.node import Node
from extender.support import cpu_limit
from extender.support.caching import MIB, SizedCache

NodeKey = Callable[[Node], Hashable]  # All that a judge reads of a node.
_AD_HOC_BYTES = 32 * MIB  # 600 labels of 5,000 nodes: more than there are, even with node-feature-discovery.
_MEMO_BYTES = 12 * MIB
_MOST_AD_HOC = 1000  # However small, each must be kept current at every change of a node.
_label_of: WeakKeyDictionary[NodeKey, str] = WeakKeyDictionary()


def _one_for_each(make: Callable[[str], NodeKey]) -> Callable[[str], NodeKey]:
    """A node key is known by its identity, so the same one is given out for as long as anything uses it."""
    in_use: WeakValueDictionary[str, NodeKey] = WeakValueDictionary()
    return lambda name: in_use.get(name) or in_use.setdefault(name, make(name))


@_one_for_each
def label(key: str) -> NodeKey:
    def of_node(node: Node) -> str | None:
        return node.labels.get(key)

    _label_of[of_node] = key
    return of_node


@_one_for_each
def integer_label(key: str) -> NodeKey:
    return lambda node: parse_int64(node.labels.get(key, ""))


@_one_for_each
def allocatable(resource: str) -> NodeKey:
    return lambda node: node.allocatable.get(resource, 0)


def name(node: Node) -> str:
    return node.name


class NodeTable:
    """Owns the nodes, and their classes under each node key."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.nodes: dict[int, Node] = {}
        self.index = NameIndex(self.rows)
        self.identities = 0  # Changes when a row comes, goes or gets other addresses.
        self.version = 0  # Changes when a node comes, goes or changes in more than its heartbeat.
        self.label_keys: Counter[str] = Counter()  # The nodes that have each.
        self.had_fault = False  # Some node key has raised.
        self.size = 0  # The number of rows, with or without a node.
        self.verdicts = VerdictCache()
        self._in_order: tuple[Array, list[Labels]] | None = None  # The nodes' rows and labels, until one changes.
        self._derived: dict[Hashable, tuple[int, Array]] = {}  # Each with the version that it is good for.
        self._memo: SizedCache[Hashable, Any] = SizedCache(_MEMO_BYTES)
        self._memo_version = 0
        self._pinned: dict[NodeKey, Classes] = {}  # Those of the policy.
        self._ad_hoc: SizedCache[NodeKey, Classes] = SizedCache(_AD_HOC_BYTES)  # Those that pods have asked for.
        self._unfinished: dict[NodeKey, Classes] = {}

    def get(self, name: str) -> Node | None:
        return self.nodes[self.rows[name]] if name in self.rows else None

    def grow(self, size: int) -> None:
        self.size = size
        self.index.grow(size)
        self.version += 1
        self.identities += 1
        for _, classes in self._classifications():
            classes.grow(size)

    def set(self, row: int, node: Node) -> bool:
        """Whether any rule could tell the difference. It cannot after a heartbeat."""
        old = self.nodes.get(row)
        if old == node:  # As in a relist. Replacing every node would leave the memory in fragments.
            return False
        changed = old is None or replace(old, raw=node.raw) != node
        if old is None:
            self.index.add(node.name, row)
        if old is None or old.addresses != node.addresses:
            self.identities += 1
        if old is None or old.labels.keys() != node.labels.keys():
            self.label_keys.update(node.labels.keys())
            self._forget_label_keys(old.labels if old else ())
        self.rows[node.name] = row
        self.nodes[row], self._in_order = node, None
        for node_key, classes in self._classifications():
            changed |= self._classify(classes, row, node_key, node)
        self.version += changed
        return changed

    def remove(self, name: str) -> None:
        row = self.rows.pop(name)
        self._forget_label_keys(self.nodes.pop(row).labels)
        self._in_order = None
        self.index.remove(row)
        self.version += 1
        self.identities += 1
        for _, classes in self._classifications():
            classes.clear(row)

    def classes(self, node_key: NodeKey) -> Classes:
        classes = self._pinned.get(node_key) or self._ad_hoc.recall(node_key)
        if classes is None:
            cpu_limit.check()
            classes = self._classify_all(node_key)
            self._ad_hoc.remember(node_key, classes, max(classes.size(), _AD_HOC_BYTES // _MOST_AD_HOC))
        return classes

    def prepare(self, node_keys: Iterable[NodeKey]) -> Iterator[None]:
        """Classify the nodes ahead of use, a step for each. Nodes may change between steps."""
        new = {node_key: Classes(self.size) for node_key in node_keys if node_key not in self._pinned}
        self._unfinished = new
        for row in list(self.nodes):
            if node := self.nodes.get(row):
                for node_key, classes in new.items():
                    self._classify(classes, row, node_key, node)
            yield
        self._pinned |= new
        self._unfinished = {}

    def derived(self, key: Hashable, compute: Callable[[], Array]) -> Array:
        """Something that depends on all the nodes. It is computed again only after one has changed."""
        if key not in self._derived or self._derived[key][0] != self.version:
            self._derived[key] = self.version, compute()
        return self._derived[key][1]

    def memo(self) -> SizedCache[Hashable, Any]:
        """For answers that hold while the nodes stay as they are. It is empty after any has changed."""
        if self._memo_version != self.version:
            self._memo_version = self.version
            self._memo.clear()
        return self._memo

    def keep_only(self, node_keys: Iterable[NodeKey]) -> None:
        self._derived.clear()
        self._memo.clear()
        self._pinned = {node_key: self._pinned[node_key] for node_key in node_keys}
        for node_key in self._pinned:
            self._ad_hoc.forget(node_key)
        self.verdicts.clear()  # Their judges would keep the old policy in memory.

    def _classify_all(self, node_key: NodeKey) -> Classes:
        if self._in_order is None:
            self._in_order = np.fromiter(self.nodes, np.intp), [node.labels for node in self.nodes.values()]
        rows, labels = self._in_order
        if (key := _label_of.get(node_key)) is not None:  # A pod can name hundreds, so save a call for each node.
            return Classes.of(self.size, rows, [each.get(key) for each in labels])
        try:
            return Classes.of(self.size, rows, list(map(node_key, self.nodes.values())))
        except Exception:
            classes = Classes(self.size)
        for row, node in self.nodes.items():
            self._classify(classes, row, node_key, node)
        return classes

    def _classify(self, classes: Classes, row: int, node_key: NodeKey, node: Node) -> bool:
        """Whether its class has changed. A node that one rule cannot read stays in the table for all the others."""
        try:
            return classes.assign(row, node_key(node))
        except Exception as error:
            self.had_fault = True
            return classes.assign(row, Unreadable(cause_of(error)))

    def _forget_label_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.label_keys[key] -= 1
            if not self.label_keys[key]:
                del self.label_keys[key]

    def _classifications(self) -> Iterator[tuple[NodeKey, Classes]]:
        yield from self._pinned.items()
        yield from self._ad_hoc.items()
        yield from self._unfinished.items()
