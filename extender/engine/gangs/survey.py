"""Which domains could hold a gang, by arithmetic alone. It spares a trial in each of the others."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from extender.cache import table
from extender.cache.columns import Array
from extender.cache.view import View
from extender.engine.filtering import rules_holding
from extender.engine.gangs.search import Domain, Search, room
from extender.kube.pod import Pod

_MOST_SHAPES = 8  # Members of any further shape are assumed to fit.
_MOST_RESOURCES = 16

Free = Callable[[str], Array]  # For a resource, the amount on each node of a survey.


def shape(pod: Pod) -> Hashable:
    """Members of one shape need the same room, and the same kind of node."""
    return tuple(pod.requests.needs.items()), pod.tolerations, pod.affinity


class Survey:
    """Owns a copy of what all nodes have free and where they are, so that it outlasts a pause."""

    def __init__(self, search: Search) -> None:
        request = search.request
        self.names = sorted(search.cluster.nodes.rows.keys() - request.avoided)
        view = search.view(self.names)
        self.members = _largest_first(search, view)
        counts = Counter(map(shape, self.members))
        examples = [*{shape(pod): pod for pod in self.members}.values()][:_MOST_SHAPES]
        self._shapes = [
            (_counted(search, pod, view), _may_use(search, pod, view), counts[shape(pod)]) for pod in examples
        ]
        self._unsurveyed = len(self.members) - sum(count for _, _, count in self._shapes)
        self.free = {name: view.free(name) for needs, _, _ in self._shapes for name in needs}
        self.allocatable = {name: view.allocatable(name) for name in self.free}
        self._placed = view.having(table.name, request.placed_on)
        self._levels = [*request.levels.preferred, request.levels.required]
        self._domains = {label: _domains_by(label, view) for label in self._levels}
        tiered = rules_holding(search.policy, search.policy.tiered, self.members[0], view)
        tiers = (rule.tier_of(self.members[0], view) for rule in tiered if not rule.audit)
        self._tiers = next(tiers, np.zeros(len(view), np.intp))
        self.usable: Array = np.any([usable for _, usable, _ in self._shapes], axis=0) & self._in_required()

    def tiers(self) -> Iterator[Array]:
        """The nodes of the best tier, then those of the best two, and so on."""
        return (self._tiers <= tier for tier in np.unique(self._tiers[self.usable]))

    def room(self, free: Free | None = None) -> Array:
        """How many of the largest members each node has the resources for, with the fraction."""
        needs, usable, _ = self._shapes[0]
        rooms: Array = room(needs, free or self.free.__getitem__, len(self.names)) * usable
        return rooms

    def fitting(
        self, level: str, wanted: int, among: Array | bool = True, free: Free | None = None
    ) -> Iterator[Domain]:
        """The domains that may hold `wanted` members, the fullest first."""
        ids, nodes = self._ids(level), self.usable & among
        possible = (self._most(ids, nodes, free) >= max(wanted, 1)) & self._open(level, ids)
        fullness = np.bincount(ids, np.floor(self.room()) * nodes, len(possible))
        for each in sorted(possible.nonzero()[0].tolist(), key=fullness.__getitem__):
            yield self._domain(level, (nodes & (ids == each)).nonzero()[0])

    def nearest_first(self, wanted: int, free: Free | None = None) -> Iterator[Domain]:
        """The required domains that may hold `wanted` members if `free` were free, the roomiest now first."""
        level = self._levels[-1]
        ids = self._ids(level)
        possible = (self._most(ids, self.usable, free) >= wanted) & self._open(level, ids)
        rooms = self.room() * self.usable
        whole, partly = np.bincount(ids, np.floor(rooms), len(possible)), np.bincount(ids, rooms, len(possible))
        for each in sorted(possible.nonzero()[0].tolist(), key=lambda each: (-whole[each], -partly[each])):
            if len(indices := (self.usable & (ids == each)).nonzero()[0]):
                yield self._domain(level, indices)

    def may_hold(self, index: int, wanted: int, free: Free) -> bool:
        """Whether the required domain of one node may hold `wanted` members if `free` were free."""
        ids = self._domains[self._levels[-1]][0]
        return bool(self._most(ids, self.usable, free)[ids[index]] >= wanted)

    def _most(self, ids: Array, nodes: Array, free: Free | None) -> Array:
        """For each domain, a number of members that no trial there could exceed."""
        most = np.full(ids.max(initial=0) + 1, self._unsurveyed, float) * (np.bincount(ids, nodes, 1) > 0)
        for needs, usable, count in self._shapes:
            fits = np.floor(room(needs, free or self.free.__getitem__, len(ids))) * (usable & nodes)
            most += np.bincount(ids, fits, len(most)).clip(max=count)
        return most

    def _ids(self, level: str) -> Array:
        """0 for a node without the label. Two racks of the same name in different required zones are two domains."""
        own, required = self._domains[level][0], self._domains[self._levels[-1]][0]
        ids: Array = np.unique(own * (required.max(initial=0) + 1) + required, return_inverse=True)[1] + 1
        return ids * (own > 0)

    def _open(self, level: str, ids: Array) -> Array:
        """For each domain, whether the gang may use it. A preferred one must have all the members that are placed."""
        placed = np.bincount(ids, self._placed, ids.max(initial=0) + 1)
        possible: Array = placed >= (0 if level == self._levels[-1] else self._placed.sum())
        possible[0] = False
        return possible

    def _in_required(self) -> Array:
        ids = self._domains[self._levels[-1]][0]
        taken = ids[self._placed & (ids > 0)]
        return np.isin(ids, taken) if len(taken) else ids > 0

    def _domain(self, level: str, indices: Array) -> Domain:
        """Its nodes are ranked so that the gang takes few of the narrower domains, and first those that it has."""
        rooms, keys = np.floor(self.room()[indices]), [self._tiers[indices]]
        for narrower in reversed(self._levels[: self._levels.index(level)]):
            ids = self._domains[narrower][0][indices]
            keys += [ids == 0, -np.bincount(ids, self._placed[indices])[ids], -np.bincount(ids, rooms)[ids], ids]
        ranks = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel() if keys[1:] else keys[0]
        ids, values = self._domains[level]
        name = f"{level}={values[ids[indices[0]]]}" if level else ""
        return Domain(name, [self.names[index] for index in indices.tolist()], ranks)


def _domains_by(label: str, view: View) -> tuple[Array, Sequence[str]]:
    """A number for each node, 0 if it lacks the label, and the label's value by number. No label is one domain."""
    if not label or not view.has_label(label):
        return np.full(len(view), not label, np.intp), ["", ""]
    classes = view.cluster.nodes.classes(table.label(label))
    values = sorted(value for value in classes.ids if isinstance(value, str))
    numbers = np.zeros(len(classes.keys), np.intp)
    numbers[[classes.ids[value] for value in values]] = np.arange(1, len(values) + 1)
    return numbers[classes.of_row[view.rows]], ["", *values]


def _largest_first(search: Search, view: View) -> list[Pod]:
    """By the largest share that a member takes of the largest node. Members of one shape stay together."""
    order: dict[Hashable, tuple[float, int]] = {}
    for pod in search.request.members:
        if shape(pod) not in order:
            needs = _counted(search, pod, view).items() if len(order) < 8 * _MOST_SHAPES else ()
            shares = [amount / view.allocatable(name).max() for name, amount in needs]
            order[shape(pod)] = -max(shares, default=0), len(order)
    return sorted(search.request.members, key=lambda pod: order[shape(pod)])


def _counted(search: Search, pod: Pod, view: View) -> dict[str, int]:
    """A resource that no node has may come from a device driver, so only a trial can tell."""
    needs = [*search.needs(pod).items()][:_MOST_RESOURCES]
    return {name: amount for name, amount in needs if view.allocatable(name).any()}


def _may_use(search: Search, pod: Pod, view: View) -> Array:
    """By the filters that read nothing of a pod but its shape."""
    usable = np.ones(len(view), bool)
    for rule in search.policy.all_filters:
        if rule.built_in and not rule.reads_pods and (column := rule.refuse(pod, view)):
            usable &= column.values == 0
    return usable
