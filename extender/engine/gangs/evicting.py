"""Finding the victims that make room for a whole gang."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from extender.cache.columns import Array
from extender.engine.gangs.placing import place_in
from extender.engine.gangs.search import Domain, Placement, Search, Steps, Trial
from extender.engine.gangs.survey import Survey, shape
from extender.engine.preemption.budgets import Allowances, Charges
from extender.engine.preemption.reselection import reselect
from extender.engine.preemption.victims import Appraiser
from extender.engine.stats import UNRECORDED
from extender.kube.pod import Pod

K = TypeVar("K")

_COVER_STEPS = 200  # On one node.
_ENOUGH_WORK = 10_000  # After this many steps, the best plan so far is taken.
_SPARING_WORK = 3000  # Steps for trying a plan without some of its victims.


class _Price(NamedTuple):
    violations: int
    priority: float  # The highest among the victims.
    costs: Sequence[float]  # By term.
    victims: float


class _Option(NamedTuple):
    victims: list[Pod]
    price: _Price
    seats: int  # How many members fit on the node once they are gone.


class Evicting:
    """Owns one search for victims. As for one pod, it keeps budgets first, then priorities low, then costs."""

    def __init__(self, search: Search, survey: Survey, charges: Charges, going: Collection[str]) -> None:
        """`charges` and `going` are of the evictions that other pods have begun."""
        self._search, self._survey, self._charges, self._going = search, survey, charges, going
        self._preemptor = min(survey.members, key=lambda pod: pod.priority)
        self._index = {name: index for index, name in enumerate(survey.names)}

    def plan(self) -> Steps[Placement | None]:
        search, freed = self._search, (yield from self._free_without_lower())
        found: dict[Trial, _Price] = {}
        for domain in self._survey.nearest_first(search.request.needed, freed.__getitem__):
            if trial := (yield from self._fill(domain)):
                trial = yield from self._spare(trial)
                if price := (yield from self._price_of(trial)):
                    found[trial] = price
            if found and search.work > _ENOUGH_WORK:
                break
        return self._cheapest(found).placement if found else None

    def _free_without_lower(self) -> Steps[dict[str, Array]]:
        search, survey = self._search, self._survey
        free = {name: amounts.astype(float) for name, amounts in survey.free.items()}
        for index in survey.usable.nonzero()[0].tolist():
            yield from search.step()
            lower = self._evictable(survey.names[index])
            for name, amounts in free.items() if lower else ():
                amounts[index] += sum([pod.requests.needs.get(name, 0) for pod in lower])
        search.work = 0
        return free

    def _fill(self, domain: Domain) -> Steps[Trial | None]:
        """Each member goes where there is room, or else where room costs the least for each member that it seats."""
        request, trial = self._search.request, Trial(self._search, domain)
        options: defaultdict[Hashable, dict[int, _Option | None]] = defaultdict(dict)  # By shape and node.
        members, spare = self._survey.members, len(request.members) - request.needed
        for pod in members[::-1] if spare else members:  # With members to spare, the smallest will do.
            yield from self._search.step()
            if trial.place(pod) or (yield from self._evict_for(pod, trial, options)):
                if len(trial.members) == request.needed:
                    return trial
            elif (spare := spare - 1) < 0:
                break
        return None

    def _evict_for(self, pod: Pod, trial: Trial, by_shape: Mapping[Hashable, dict[int, _Option | None]]) -> Steps[bool]:
        options, left = by_shape[shape(pod)], self._search.request.needed - len(trial.members)
        appraiser = self._appraiser(pod, trial, [*trial.victims.values()])
        fresh = set()
        for index in range(len(trial.domain.nodes)):
            if index not in options:
                yield from self._search.step()
                options[index] = self._option(appraiser, trial, index)
                fresh.add(index)
        while prices := {index: _per_seat(each, left) for index, each in options.items() if each}:
            yield from self._search.step()
            if (index := self._cheapest(prices)) not in fresh:  # Earlier picks may have used its budget or its room.
                options[index] = self._option(appraiser, trial, index)
                fresh.add(index)
            elif option := options.pop(index):
                for stale in self._touched(trial, option.victims):
                    for each in by_shape.values():
                        each.pop(stale, None)
                trial.put(pod, trial.domain.nodes[index], option.victims)
                return True
        return False

    def _option(self, appraiser: Appraiser, trial: Trial, index: int) -> _Option | None:
        search, view, pod = self._search, trial.view, appraiser.preemptor
        name = trial.domain.nodes[index]
        if not (lower := [each for each in self._evictable(name) if each.uid not in trial.victims]):
            return None
        nominees = [each for each in search.nominated if each.node_name == name]
        if not (victims := reselect(appraiser, view, index, (), nominees, _COVER_STEPS, among=lower)):
            return None
        cleared = view.part([index]).each_without([victims])
        price = self._price(appraiser, trial, [(index, victims)])
        if price is None or not search.schedulable(pod, cleared).passing[0]:
            return None
        seats = min((int(cleared.free(each)[0]) // amount for each, amount in search.needs(pod).items()), default=1)
        return _Option(victims, price, max(seats, 1))

    def _evictable(self, node: str) -> list[Pod]:
        """Pods of lower priority, but not the gang's own members: it would be no nearer to whole."""
        search, priority = self._search, self._preemptor.priority
        lower = [pod for pod in search.cluster.pods_on(node).values() if pod.priority < priority]
        if not (lower and search.policy.gangs and node in search.request.placed_on):
            return lower
        return [pod for pod in lower if search.policy.gangs.gang_of_placed(pod, search.cluster) != search.request.gang]

    def _touched(self, trial: Trial, victims: list[Pod]) -> list[int]:
        """The nodes on which victims have become cheaper, as they belong to a gang that is now being broken."""
        cluster, gangs = self._search.cluster, self._search.policy.gangs
        assert gangs
        earlier = {gangs.gang_of_placed(pod, cluster) for pod in trial.victims.values()}
        broken = filter(None, {gangs.gang_of_placed(pod, cluster) for pod in victims} - earlier)
        rows = [row for gang in broken for row in gangs.placed(gang, cluster)]
        indices: list[int] = np.isin(trial.view.rows, rows).nonzero()[0].tolist()
        return indices

    def _spare(self, trial: Trial) -> Steps[Trial]:
        """Take back the victims that later ones have made needless, those of the highest priority first."""
        search, survey, work_left = self._search, self._survey, _SPARING_WORK
        free = {name: amounts.astype(float) for name, amounts in survey.free.items()}

        def free_up(pod: Pod, sign: int) -> None:
            for name, amounts in free.items():
                amounts[self._index[pod.node_name]] += sign * pod.requests.needs.get(name, 0)

        for victim in trial.victims.values():
            free_up(victim, +1)
        for victim in sorted(trial.victims.values(), key=lambda pod: (pod.terminating, -pod.priority)):
            yield from search.step()
            free_up(victim, -1)
            if survey.may_hold(self._index[victim.node_name], search.request.needed, free.__getitem__):
                if self._fit_beside(victim, trial):
                    trial.spare(victim)
                elif work_left > 0:
                    members, before = [*trial.members.values()], search.work
                    rest = [pod for pod in trial.victims.values() if pod is not victim]
                    trial = (yield from place_in(search, trial.domain, members, len(members), rest)) or trial
                    work_left -= search.work - before
            if victim.uid in trial.victims:
                free_up(victim, +1)
        return trial

    def _fit_beside(self, victim: Pod, trial: Trial) -> bool:
        view = trial.view.on([victim.node_name]).assuming(added=[victim])
        members = [pod for pod in trial.members.values() if pod.node_name == victim.node_name]
        return all(self._search.schedulable(pod, view.assuming(removed=[pod])).passing[0] for pod in members)

    def _price_of(self, trial: Trial) -> Steps[_Price | None]:
        """Node by node, each with the victims of those before it counted as gone."""
        by_node: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in trial.victims.values():
            by_node[pod.node_name].append(pod)
        yield from self._search.step()
        nodes = [(index, by_node[name]) for index, name in enumerate(trial.domain.nodes) if name in by_node]
        return self._price(self._appraiser(self._preemptor, trial, []), trial, nodes)

    def _price(self, appraiser: Appraiser, trial: Trial, nodes: list[tuple[int, list[Pod]]]) -> _Price | None:
        """None if a cost cannot be evaluated. A pod that is already ending is no loss."""
        view, totals = trial.view.without_nominated(), []
        nodes = [(index, [pod for pod in pods if not pod.terminating]) for index, pods in nodes]
        for rule in self._search.policy.preemption.costs:
            costs: list[float | None] = []
            gone: set[str] = set()
            for index, pods in nodes:
                costs += appraiser.costs(rule, pods, view, index, gone)
                gone.update(pod.uid for pod in pods)
            if None in costs:
                return None
            totals.append(math.fsum(filter(None, costs)))
        victims = [pod for _, pods in nodes for pod in pods]
        priority = max((pod.priority for pod in victims), default=-math.inf)
        return _Price(appraiser.allowances.violations(victims), priority, totals, len(victims))

    def _appraiser(self, pod: Pod, trial: Trial, taken: list[Pod]) -> Appraiser:
        """For a member with the gang's priority, and with the budgets that are left once `taken` have gone."""
        search, charges = self._search, dict(self._charges)
        allowances = Allowances(search.cluster, charges)
        charges |= {
            each.uid: budgets for each in taken if not each.terminating and (budgets := allowances.charged(each))
        }
        going = {*self._going, *(each.uid for each in taken)}
        preemptor = replace(pod, priority=self._preemptor.priority)
        return Appraiser(search.policy, trial.view, preemptor, Allowances(search.cluster, charges), UNRECORDED, going)

    def _cheapest(self, prices: Mapping[K, _Price]) -> K:
        """Each term is scaled by its largest value, as terms have no common unit. The first of equals wins."""
        costs = np.array([each.costs for each in prices.values()], float)
        weights = [rule.weight for rule in self._search.policy.preemption.costs]
        totals = (costs / np.abs(costs).max(axis=0).clip(1e-300) * weights).sum(axis=1).round(9).tolist()
        ranks = {
            key: (*each[:2], total, each.victims) for (key, each), total in zip(prices.items(), totals, strict=True)
        }
        return min(ranks, key=ranks.__getitem__)


def _per_seat(option: _Option, members: int) -> _Price:
    price, seats = option.price, min(option.seats, members)
    return price._replace(costs=[cost / seats for cost in price.costs], victims=price.victims / seats)
