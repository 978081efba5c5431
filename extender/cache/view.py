"""Some nodes of the cluster at one moment: all that a rule can see."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from extender.cache import table as node_keys
from extender.cache.cluster import Cluster
from extender.cache.columns import Array, Column, RuleError, Unreadable
from extender.cache.hypothesis import Hypothesis
from extender.cache.table import NodeKey, NodeTable
from extender.cache.tally import REQUESTS, Count
from extender.cache.verdicts import REASONS, Judge
from extender.kube.node import Node
from extender.kube.objects import Namespace
from extender.kube.pod import Pod
from extender.kube.quantity import MAX_INT64
from extender.support.caching import SizedCache, footprint

_ON_EVERY_NODE = ("pods", "cpu", "memory")
_UNREADABLE = attrgetter("unreadable")
_LARGEST_SUM = math.nextafter(2.0**63, 0)  # Any more would wrap around as an integer.


class View:
    """Some nodes at one moment, perhaps with pods added and removed. Immutable: a "what if" is another view.

    Every array that it returns has one entry for each of `rows`. Never keep one across an `await`.
    """

    __slots__ = ("_certain", "_hypothesis", "_table", "_victims", "cluster", "now", "rows")

    def __init__(self, cluster: Cluster, table: NodeTable, rows: Array) -> None:
        self.cluster = cluster  # To read objects other than nodes and pods.
        self._table = table
        self.rows = rows
        self.now = cluster.clock()
        self._hypothesis: Hypothesis | None = None
        self._certain: Hypothesis | None = None  # The same without the nominated pods.
        self._victims: Sequence[Sequence[Pod]] = ()  # For each node.

    @classmethod
    def of(cls, cluster: Cluster, names: Sequence[str]) -> "View":
        return cls(cluster, cluster.nodes, np.array([cluster.nodes.rows[name] for name in names], np.intp))

    @classmethod
    def everything(cls, cluster: Cluster) -> "View":
        return cls(cluster, cluster.nodes, np.fromiter(cluster.nodes.nodes, np.intp, len(cluster.nodes.nodes)))

    def __len__(self) -> int:
        return len(self.rows)

    def assuming(
        self, *, added: Sequence[Pod] = (), removed: Sequence[Pod] = (), nominated: Sequence[Pod] = ()
    ) -> "View":
        """With these pods off their nodes, and those on their `node_name`. Views made so can be built on in turn.

        A nominated pod takes up room like an added one, but may never come.
        """
        if not (added or removed or nominated):
            return self
        view, unchanged = self._with_rows(self.rows), Hypothesis(self.cluster, self.now)
        view._victims = self._victims
        view._hypothesis = (self._hypothesis or unchanged).then([*added, *nominated], removed)
        if not nominated and self._certain is self._hypothesis:
            view._certain = view._hypothesis
        elif added or removed:
            view._certain = (self._certain or unchanged).then(added, removed)
        return view

    def without_nominated(self) -> "View":
        """For whatever a pod's presence allows, since a nominated pod may close a node to others but never open one."""
        if self._certain is self._hypothesis:
            return self
        view = self._with_rows(self.rows)
        view._hypothesis, view._victims = self._certain, self._victims
        return view

    def without_tentative(self, pod: Pod) -> "View":
        """Also without the pods of its controller that are only held on a node, or whose bind is in doubt.

        Those in the same gang's plan stay: they are bound together, so none of them could wait for another's bind.
        """
        view = self.without_nominated()
        if not self.cluster.tentative:
            return view
        gang, assumed = self.cluster.tentative.get(pod.uid), self.cluster.assumed
        others = [assumed[uid] for uid, held_for in self.cluster.tentative.items() if not gang or held_for != gang]
        siblings = [each for each in others if each.owner_uid == pod.owner_uid]
        return view.assuming(removed=[each for each in siblings if each.uid not in view.added])

    def each_without(self, victims: Sequence[Sequence[Pod]]) -> "View":
        """Each node as it would be if its own victims were gone, and the other nodes' were not."""
        view = self._with_rows(self.rows)
        view._victims = victims
        return view

    def afresh(self) -> "View":
        """The same nodes as they are now, with no pod added or removed."""
        return View(self.cluster, self._table, self.rows)

    def whole_table(self) -> "View":
        """The same for all nodes of its table: the cache's, or the copies that came in calls."""
        return View(self.cluster, self._table, np.fromiter(self._table.nodes, np.intp, len(self._table.nodes)))

    @property
    def table_size(self) -> int:
        """Every row is below it."""
        return self._table.size

    @property
    def memo(self) -> SizedCache[Hashable, Any]:
        return self._table.memo()

    def part(self, chosen: Array | list[int]) -> "View":
        view = self._with_rows(self.rows[chosen])
        if self._victims:
            view._victims = [self._victims[index] for index in np.arange(len(self))[chosen].tolist()]
        return view

    def on(self, names: Iterable[str]) -> "View":
        """Other nodes of the cache, with the same pods added and removed."""
        view = self._with_rows(np.array([self.cluster.nodes.rows[name] for name in names], np.intp))
        view._table = self.cluster.nodes
        return view

    @property
    def added(self) -> Mapping[str, Pod]:
        """By UID, nominated pods included."""
        return self._hypothesis.added if self._hypothesis else {}

    @property
    def removed(self) -> Mapping[str, Pod]:
        return self._hypothesis.removed if self._hypothesis else {}

    @property
    def has_victims(self) -> bool:
        return bool(self._victims)

    def victims(self, index: int) -> Sequence[Pod]:
        """Those given to `each_without` for this node."""
        return self._victims[index] if self._victims else ()

    def pods_on(self, node_name: str) -> Mapping[str, Pod]:
        """By UID, on any node of the cluster. Victims given to `each_without` are still among them."""
        return (self._hypothesis or self.cluster).pods_on(node_name)

    def node(self, index: int) -> Node:
        return self._table.nodes[int(self.rows[index])]

    def node_key(self, node_key: NodeKey, index: int) -> Any:
        classes = self._table.classes(node_key)
        key = classes.keys[classes.of_row[self.rows[index]]]
        if isinstance(key, Unreadable):
            raise RuleError(key.cause)
        return key

    def distinct(self, node_key: NodeKey) -> list[Any]:
        """The values that the key has on these nodes, where it can be read."""
        classes = self._table.classes(node_key)
        keys = (classes.keys[each] for each in np.unique(classes.of_row[self.rows]).tolist())
        return [key for key in keys if not isinstance(key, Unreadable)]

    def names(self, chosen: Array | None = None) -> list[str]:
        """`chosen` has a boolean for each node."""
        rows = self.rows if chosen is None else self.rows.compress(chosen)
        names: list[str] = self._table.index.names.take(rows).tolist()
        return names

    def names_json(self, chosen: Array) -> bytes:
        """Those names as a JSON array."""
        return self._table.index.array(self.rows.compress(chosen))

    def names_joined(self, chosen: Array, text: str) -> memoryview:
        """Those names in quotes, each with the text after it."""
        return self._table.index.joined(self.rows.compress(chosen), text)

    def names_with(self, texts: Array, lengths: Array) -> memoryview:
        """See `NameIndex.each_with`."""
        return self._table.index.each_with(self.rows, texts, lengths)

    def name_hashes(self) -> Array:
        return self._table.index.hashes.take(self.rows)

    def namespace(self, pod: Pod) -> Namespace:
        return self.cluster.namespace(pod.namespace)

    def waited(self, pod: Pod) -> float:
        since = self.cluster.waiting_since(pod)
        return 0 if since is None else self.now - since

    def refusals(self, node_key: NodeKey, judge: Judge, key: Hashable, *numbers: Array) -> Column | None:
        """Spread `judge(key, node_key(node), *numbers)`, a reason or None, over the nodes."""
        return self._table.verdicts.column(self._table.classes(node_key), judge, key, REASONS, self.rows, numbers)

    def numbers(self, node_key: NodeKey, judge: Judge, key: Hashable, *numbers: Array, dtype: type = float) -> Column:
        """The same for a judge that returns a number."""
        column = self._table.verdicts.column(self._table.classes(node_key), judge, key, dtype, self.rows, numbers)
        return column or Column(np.zeros(len(self.rows), dtype))

    def where(self, node_key: NodeKey, judge: Judge, key: Hashable) -> Array:
        """The same for a judge that says yes or no."""
        return self.numbers(node_key, judge, key, dtype=bool).values

    def having(self, node_key: NodeKey, values: Iterable[Hashable]) -> Array:
        """Where the node key is one of `values`. They are looked up, and no class is judged."""
        classes = self._table.classes(node_key)
        wanted = np.zeros(len(classes.keys), bool)
        for value in values:
            wanted[classes.ids.get(value, 0)] = True
        return wanted.take(classes.of_row.take(self.rows))

    def class_ids(self, node_key: NodeKey) -> Array:
        """Small numbers, equal where the node key is."""
        return self._table.classes(node_key).of_row.take(self.rows)

    def with_key(self, node_key: NodeKey, value: Hashable) -> Array:
        """Where the node key is this value."""
        classes = self._table.classes(node_key)
        found: Array = classes.of_row.take(self.rows) == classes.ids.get(value, -1)
        return found

    def first_with_key(self, wanted: Sequence[tuple[NodeKey, Hashable]]) -> Array:
        """For each node, the index of the first key that has its wanted value, or else their number, up to 127.

        No node has the value None.
        """
        size = self._table.size
        first, unmatched = np.zeros(size, np.int8), np.ones(size, bool)
        for node_key, value in wanted:
            classes = self._table.classes(node_key)
            if value is not None:
                unmatched &= classes.of_row[:size] != classes.ids.get(value, -1)
            first += unmatched.view(np.int8)
        return first.take(self.rows)

    def has_label(self, key: str) -> bool:
        """False only if no node has it."""
        return key in self._table.label_keys

    def integers(self, node_key: NodeKey) -> Array:
        """The node key itself, with 0 for None."""
        return self.numbers(node_key, _itself, None, dtype=np.int64).values

    def allocatable(self, resource: str) -> Array:
        if resource not in _ON_EVERY_NODE:  # A pod can make up thousands of others.
            return self.integers(node_keys.allocatable(resource))
        return self.by_row(resource, lambda nodes: nodes.integers(node_keys.allocatable(resource)))

    def by_row(self, key: Hashable, compute: Callable[["View"], Array]) -> Array:
        """`compute` reads only nodes. It is run for all rows, and again only after a node has changed."""
        memo = self._table.memo()
        values: Array | None = memo.get(key)
        if values is None:
            values = compute(View(self.cluster, self._table, np.arange(self._table.size)))
            memo.remember(key, values, values.nbytes + footprint(key))
        return values.take(self.rows, -1)

    def largest_allocatable(self, resource: str) -> int:
        """Of any node, so that it does not depend on which ones a call offers."""
        largest = self.cluster.nodes.derived(resource, lambda: self._every_row().allocatable(resource)).max(initial=0)
        return int(largest if self._table is self.cluster.nodes else self.allocatable(resource).max(initial=largest))

    def share_of_allocatable(self, resource: str, ratio: tuple[int, int], domain: NodeKey | None = None) -> Array:
        """That part of what is allocatable on each node, or on all the nodes that share its `domain`."""
        if self._table is self.cluster.nodes:
            key = resource, ratio, domain
            return self._table.derived(key, lambda: self._every_row()._shares(*key)).take(self.rows)
        return self._shares(resource, ratio, domain)

    def requested(self, resource: str) -> Array:
        return self.count(REQUESTS, resource)

    def free(self, resource: str) -> Array:
        free: Array = self.allocatable(resource) - self.requested(resource)
        return free

    def count(self, count: Count, group: Hashable = None, domain: NodeKey | None = None) -> Array:
        """The total on each node, or on all the nodes that share its `domain`. A domain of None holds no others."""
        column = self._column(count, group)
        totals: Array = column.take(self.rows)
        if domain:
            totals = np.maximum(totals, self._in_domain(column, domain))
        if self._victims:
            totals -= self.count_of_victims(count, group)
        return totals

    def count_of_victims(self, count: Count, group: Hashable) -> Array | int:
        """What each node's own victims, those given to `each_without`, count for."""
        if not self._victims:
            return 0
        amounts = (self._hypothesis or Hypothesis(self.cluster, self.now)).amounts
        sums = [sum([each.get(group, 0) for pod in pods if (each := amounts(count, pod))]) for pods in self._victims]
        return np.array([min(each, MAX_INT64) for each in sums], np.int64)

    def count_split(self, count: Count, group: Hashable, node_key: NodeKey, key: Hashable) -> tuple[int, int]:
        """The total on all the cluster's nodes that have this key, and on all its others. Victims still count."""
        classes, column = self.cluster.nodes.classes(node_key), self._column(count, group)
        rows = (column != 0).nonzero()[0]
        sums = np.bincount(classes.of_row.take(rows), column.take(rows), len(classes.keys))
        with_key = int(sums[classes.ids[key]]) if key in classes.ids else 0
        return with_key, int(sums[1:].sum()) - with_key

    def has_faults(self) -> bool:
        """A quick test of whether `unreadable` could find anything."""
        return self._table.had_fault or any(map(_UNREADABLE, self.cluster.tallies.values()))

    def unreadable(self, keys: Iterable[NodeKey], counts: Iterable[Count]) -> tuple[Array, str] | None:
        """The nodes for which one of these has raised, on the node itself or on a pod there, and one of the causes."""
        faults = []
        for key in keys:
            classes = self._table.classes(key)
            faults += [(classes.of_row[self.rows] == each, cause) for each, cause in classes.unreadable.items()]
        for count in counts:
            if pods := self.cluster.tally(count).unreadable:
                rows, causes = zip(*pods.values(), strict=True)
                faults.append((np.isin(self.rows, rows), causes[0]))
        return (np.any([nodes for nodes, _ in faults], axis=0), faults[0][1]) if faults else None

    def next_expiry(self, counts: Iterable[Count], queries: Iterable[str]) -> float:
        """When time alone next changes one of these."""
        times = [self.cluster.tally(count).next_expiry() for count in counts]
        results = filter(None, map(self.cluster.query_results.get, queries))
        return min([*times, *(each.expires for each in results if each.expires >= self.now)], default=math.inf)

    def metric(self, query: str) -> Array:
        """NaN where there is no fresh value."""
        result = self.cluster.query_results.get(query)
        if result is None or result.expires < self.now:
            return np.full(len(self.rows), np.nan)
        return result.column(self._table).take(self.rows)

    def _with_rows(self, rows: Array) -> "View":
        view = View(self.cluster, self._table, rows)
        view.now, view._hypothesis, view._certain = self.now, self._hypothesis, self._certain
        return view

    def _shares(self, resource: str, ratio: tuple[int, int], domain: NodeKey | None) -> Array:
        own = self.numbers(node_keys.allocatable(resource), _times, ratio, dtype=np.int64).values
        if not domain:
            return own
        shares: Array = np.maximum(own, self._in_domain(self._every_row().allocatable(resource), domain, ratio))
        return shares

    def _every_row(self) -> "View":
        """Those without a node too, so that its arrays line up with a tally's."""
        return View(self.cluster, self.cluster.nodes, np.arange(self.cluster.nodes.size))

    def _column(self, count: Count, group: Hashable) -> Array:
        """The totals of all rows, with pods added and removed. Not always a copy."""
        tally = self.cluster.tally(count)
        if count.lasts is not None:
            tally.expire(self.now)
        column = tally.column(group)
        if self._hypothesis and (shifts := self._hypothesis.shifts(count).get(group)):
            exact, column = tally.totals.get(group, {}), column.copy()
            column[list(shifts)] = [min(exact.get(row, 0) + shift, MAX_INT64) for row, shift in shifts.items()]
        return column

    def _in_domain(self, column: Array, domain: NodeKey, ratio: tuple[int, int] = (1, 1)) -> Array:
        known = self.cluster.nodes.classes(domain)
        sums = np.bincount(known.of_row[: len(column)], column, len(known.keys))
        sums = np.minimum(sums * ratio[0] / ratio[1], _LARGEST_SUM).astype(np.int64)
        sums[[0, known.ids.get(None, 0)]] = 0
        own = self._table.classes(domain)
        if own is not known:
            sums = sums[[known.ids.get(key, 0) for key in own.keys]]
        return sums.take(own.of_row.take(self.rows))


def _times(ratio: tuple[int, int], value: int | None) -> int:
    return min((value or 0) * ratio[0] // ratio[1], MAX_INT64)


def _itself(_: None, value: int | None) -> int:
    return value or 0
