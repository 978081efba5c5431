"""Nodes as rows, with a classification for each feature that rules read."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache

from extender.cluster.classes import Classes
from extender.cluster.columns import Recent
from extender.cluster.names import NameIndex
from extender.kube.labels import parse_int64
from extender.kube.node import Node

Feature = Callable[[Node], Hashable]  # All that a judge reads of a node.
_AD_HOC_FEATURES = 512  # More than a cluster has label keys, even with node-feature-discovery.


@lru_cache(maxsize=1024)
def label(key: str) -> Feature:
    return lambda node: node.labels.get(key)


@lru_cache(maxsize=1024)
def integer_label(key: str) -> Feature:
    return lambda node: parse_int64(node.labels.get(key, ""))


@lru_cache(maxsize=1024)
def allocatable(resource: str) -> Feature:
    return lambda node: node.allocatable.get(resource, 0)


def name(node: Node) -> str:
    return node.name


class NodeTable:
    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.nodes: dict[int, Node] = {}
        self.index = NameIndex(self.rows)
        self.identities = 0  # Changes when a row comes, goes or gets other addresses.
        self.label_keys: Counter[str] = Counter()  # The nodes that have each.
        self._size = 0
        self._pinned: dict[Feature, Classes] = {}  # Those of the policy.
        self._ad_hoc: Recent[Feature, Classes] = Recent(_AD_HOC_FEATURES)  # Those that pods have asked for.
        self._unfinished: dict[Feature, Classes] = {}

    def get(self, name: str) -> Node | None:
        return self.nodes[self.rows[name]] if name in self.rows else None

    def grow(self, size: int) -> None:
        self._size = size
        self.index.grow(size)
        self.identities += 1
        for _, classes in self._classifications():
            classes.grow(size)

    def set(self, row: int, node: Node) -> None:
        old = self.nodes.get(row)
        if old is None:
            self.index.add(node.name, row)
        if old is None or old.addresses != node.addresses:
            self.identities += 1
        if old is None or old.labels.keys() != node.labels.keys():
            self.label_keys.update(node.labels.keys())
            self._forget_label_keys(old.labels if old else ())
        self.rows[node.name] = row
        self.nodes[row] = node
        for feature, classes in self._classifications():
            classes.assign(row, feature(node))

    def remove(self, name: str) -> None:
        row = self.rows.pop(name)
        self._forget_label_keys(self.nodes.pop(row).labels)
        self.index.remove(row)
        self.identities += 1
        for _, classes in self._classifications():
            classes.clear(row)

    def classes(self, feature: Feature) -> Classes:
        classes = self._pinned.get(feature) or self._ad_hoc.recall(feature)
        if classes is None:
            classes = self._ad_hoc.remember(feature, Classes(self._size))
            for row, node in self.nodes.items():
                classes.assign(row, feature(node))
        return classes

    def prepare(self, features: Iterable[Feature]) -> Iterator[None]:
        """Classify the nodes ahead of use, a step for each. Nodes may change between steps."""
        new = {feature: Classes(self._size) for feature in features if feature not in self._pinned}
        self._unfinished = new
        for row in list(self.nodes):
            if node := self.nodes.get(row):
                for feature, classes in new.items():
                    classes.assign(row, feature(node))
            yield
        self._pinned |= new
        self._unfinished = {}

    def keep_only(self, features: Iterable[Feature]) -> None:
        self._pinned = {feature: self._pinned[feature] for feature in features}
        for feature in self._pinned:
            self._ad_hoc.pop(feature, None)

    def _forget_label_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.label_keys[key] -= 1
            if not self.label_keys[key]:
                del self.label_keys[key]

    def _classifications(self) -> Iterator[tuple[Feature, Classes]]:
        yield from self._pinned.items()
        yield from self._ad_hoc.items()
        yield from self._unfinished.items()
