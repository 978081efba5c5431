"""What a gang asks for, and the trials in which its members are placed on nodes."""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from extender.cache.closure import GangKey
from extender.cache.cluster import Cluster
from extender.cache.columns import Array
from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.engine.scoring import Scores
from extender.engine.stats import UNRECORDED
from extender.kube.pod import Pod
from extender.policy.schema import Policy
from extender.rules.gangs.settings import Levels
from extender.support.cpu_limit import Limit

T = TypeVar("T")
Steps = Generator[None, None, T]  # Work that pauses at each yield. The cluster may change there.

STEP_LIMIT = 0.06  # Of CPU time, for work that a pod's own spec can draw out.
_SLICE = 0.008  # Each pause costs a new view, which takes a few milliseconds for the largest gangs.


class Stale(Exception):
    """A node that the search was using went away during a pause, or its policy did."""


@dataclass(frozen=True)
class Request:
    gang: GangKey
    members: Sequence[Pod]  # Those without a node, oldest first.
    needed: int  # How many of them must fit.
    levels: Levels
    placed_on: Collection[str] = ()  # The nodes of the members that have one.
    avoided: Collection[str] = ()  # Nodes not to use.

    @property
    def priority(self) -> int:
        return min(pod.priority for pod in self.members)


class Domain(NamedTuple):
    name: str  # label=value, or empty for the whole cluster.
    nodes: list[str]
    ranks: Array  # For each node. Those with the lowest are filled first.


class Placement(NamedTuple):
    domain: Domain
    members: dict[str, Pod]  # By UID, each with its `node_name`.
    victims: dict[str, Pod]  # By UID.


@dataclass(eq=False)
class Search:
    """Owns the pace of one search for a plan, and the pods that it adds to or removes from every view."""

    policy: Policy
    cluster: Cluster
    request: Request
    schedulable: Callable[[Pod, View], FilterResult]
    nominated: Sequence[Pod] = ()
    ignored: Sequence[Pod] = ()  # The members of plans that would yield to this one.
    pauses: int = 0
    work: int = 0  # Steps so far. Limits go by this, since with time a plan would depend on the machine.
    _pause_at: float = field(default_factory=lambda: perf_counter() + _SLICE)

    def step(self) -> Steps[None]:
        self.work += 1
        if perf_counter() > self._pause_at:
            yield
            if not self.policy.counts <= self.cluster.tallies.keys():
                raise Stale
            self.pauses += 1
            self.begin_slice()

    def begin_slice(self, extra: float = 0) -> None:
        self._pause_at = perf_counter() + _SLICE + min(extra, _SLICE)

    def view(self, nodes: Sequence[str]) -> View:
        try:
            return View.of(self.cluster, nodes).assuming(removed=self.ignored, nominated=self.nominated)
        except KeyError:
            raise Stale from None

    def needs(self, pod: Pod) -> dict[str, int]:
        return {name: amount for name, amount in pod.requests.needs.items() if not self.policy.ignores_resource(name)}


class Trial:
    """Owns the members placed and the victims taken so far in one domain. Unlike a view, it outlasts a pause."""

    def __init__(self, search: Search, domain: Domain, victims: Iterable[Pod] = (), *, scored: bool = True) -> None:
        self.search, self.domain = search, domain
        self.members: dict[str, Pod] = {}
        self.victims = {pod.uid: pod for pod in victims}
        self._scored = scored and bool(search.policy.scores)
        self._view: View | None = None
        self._pauses = search.pauses

    @property
    def view(self) -> View:
        if self._view is None or self._pauses != self.search.pauses:
            started, view = perf_counter(), self.search.view(self.domain.nodes)
            self._view = view.assuming(added=[*self.members.values()], removed=[*self.victims.values()])
            if self._pauses != self.search.pauses:
                self._view.requested("pods")  # It works out its totals on first use.
                # A fresh slice, since a view that is slow to make could otherwise leave no time to use it.
                self.search.begin_slice(perf_counter() - started)
            self._pauses = self.search.pauses
        return self._view

    @property
    def placement(self) -> Placement:
        return Placement(self.domain, self.members, self.victims)

    def place(self, pod: Pod) -> bool:
        """On the best node that takes it, if any does."""
        indices = self.search.schedulable(pod, self.view).passing.nonzero()[0]
        if not len(indices):
            return False
        ranks = self.domain.ranks[indices]
        indices = indices[ranks == ranks.min()]
        if self._scored and len(indices) > 1:
            with Limit(STEP_LIMIT):
                scores = Scores(self.search.policy, pod, self.view.part(indices).without_nominated(), UNRECORDED).mean
            indices = indices[scores >= scores.max() - 1e-9]
        if len(indices) > 1:  # The fullest, which leaves whole nodes for the members and gangs to come.
            view = self.view.part(indices)
            indices = indices[[room(self.search.needs(pod), view.free, len(view)).argmin()]]
        self.put(pod, self.domain.nodes[indices[0]])
        return True

    def put(self, pod: Pod, node: str, victims: Sequence[Pod] = ()) -> None:
        placed = replace(pod, node_name=node)
        self._view = self.view.assuming(added=[placed], removed=victims)
        self.members[pod.uid] = placed
        self.victims |= {victim.uid: victim for victim in victims}

    def spare(self, victim: Pod) -> None:
        self._view = self.view.assuming(added=[victim])
        del self.victims[victim.uid]


def room(needs: dict[str, int], free: Callable[[str], Array], size: int) -> Array:
    """How many pods with these needs each node has the resources for, with the fraction."""
    fits: Array = np.full(size, 1e6)
    for resource, amount in needs.items():
        fits = np.minimum(fits, free(resource) / amount)
    return fits.clip(0)
