"""The cheapest set of pods that frees enough of every resource: a covering problem, solved by branch and bound."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from operator import add, sub, truediv
from typing import NamedTuple


class Item(NamedTuple):
    cost: float
    frees: tuple[int, ...]  # By resource.
    uses: tuple[Hashable, ...] = ()  # It takes one from each of these allowances.


def cheapest_cover(
    items: Sequence[Item], lacking: tuple[int, ...], allowances: Mapping[Hashable, int], steps: int
) -> list[int] | None:
    """The indices of a set with no needless member. Exact if the search ends within `steps`, else the best found."""
    return _Search(items, lacking, allowances, steps).run()


class _Search:
    def __init__(
        self, items: Sequence[Item], lacking: tuple[int, ...], allowances: Mapping[Hashable, int], steps: int
    ) -> None:
        # The best value first, so that the first set found is the greedy one.
        useful = [sum(map(truediv, map(min, item.frees, lacking), lacking)) for item in items]
        self._order = sorted((i for i in range(len(items)) if useful[i]), key=lambda i: items[i].cost / useful[i])
        self._items = [items[index] for index in self._order]
        self._lacking = lacking
        self._allowances = dict(allowances)
        self._steps = steps + len(items)
        self._best: list[int] = []
        self._best_cost = math.inf
        # Bounds for the items from each position on: the sum of their negative costs and, by resource, all that they
        # free and their lowest price for a unit.
        last_first = self._items[::-1]
        self._rebates = [*accumulate((min(item.cost, 0) for item in last_first), initial=0.0)][::-1]
        self._totals, self._prices = [], []
        for resource in range(len(lacking)):
            self._totals.append([*accumulate([item.frees[resource] for item in last_first], initial=0)][::-1])
            prices = [max(cost, 0) / frees[resource] if frees[resource] else math.inf for cost, frees, _ in last_first]
            self._prices.append([*accumulate(prices, min, initial=math.inf)][::-1])

    def run(self) -> list[int] | None:
        self._extend([], 0, self._lacking, 0.0)
        return [self._order[position] for position in self._best] or None

    def _extend(self, chosen: list[int], start: int, lacking: tuple[int, ...], cost: float) -> None:
        short = [(resource, amount) for resource, amount in enumerate(lacking) if amount > 0]
        if not short:
            self._consider(chosen, lacking)
            return
        tried = set()  # Of items that are alike but for their cost, the first is the cheapest.
        for position in range(start, len(self._items)):
            self._steps -= 1
            margin = self._best_cost - cost - self._rebates[position]
            if self._steps < 0:
                return
            for resource, amount in short:
                if self._totals[resource][position] < amount or self._prices[resource][position] * amount >= margin:
                    return
            price, frees, uses = self._items[position]
            if price >= margin or (frees, uses) in tried or not any(frees[resource] for resource, _ in short):
                continue
            tried.add((frees, uses))
            if all(self._allowances[each] > 0 for each in uses):
                self._use(uses, -1)
                self._extend([*chosen, position], position + 1, tuple(map(sub, lacking, frees)), cost + price)
                self._use(uses, +1)

    def _use(self, uses: tuple[Hashable, ...], change: int) -> None:
        for each in uses:
            self._allowances[each] += change

    def _consider(self, chosen: list[int], lacking: tuple[int, ...]) -> None:
        """Spare the members that later ones have made needless, the dearest first."""
        needed = []
        for position in sorted(chosen, key=lambda position: -self._items[position].cost):
            spared = tuple(map(add, lacking, self._items[position].frees))
            if max(spared) > 0:
                needed.append(position)
            else:
                lacking = spared
        if (cost := sum(self._items[position].cost for position in needed)) < self._best_cost:
            self._best, self._best_cost = needed, cost
