"""The cheapest set of pods that frees enough of every resource: a covering problem, solved by branch and bound."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple


class Item(NamedTuple):
    cost: float
    frees: tuple[int, ...]  # By resource.
    uses: tuple[Hashable, ...] = ()  # One of each of these allowances.


def cheapest_cover(
    items: Sequence[Item], lacking: tuple[int, ...], allowances: Mapping[Hashable, int], steps: int
) -> list[int] | None:
    """The indices of a set with no needless member. Exact if the search ends within `steps`, else the best found."""
    return _Search(items, lacking, allowances, steps).run()


class _Search:
    def __init__(
        self, items: Sequence[Item], lacking: tuple[int, ...], allowances: Mapping[Hashable, int], steps: int
    ) -> None:
        def useful(item: Item) -> float:
            return sum(min(freed, needed) / needed for freed, needed in zip(item.frees, lacking, strict=True))

        # The best value first, so that the first set found is the greedy one.
        ranked = sorted((item.cost / useful(item), index) for index, item in enumerate(items) if any(item.frees))
        self._order = [index for _, index in ranked]
        self._items = [items[index] for index in self._order]
        self._lacking = lacking
        self._allowances = dict(allowances)
        self._steps = steps + len(items)
        self._best: list[int] | None = None
        self._best_cost = math.inf
        # For the items from each position on: all that they free, their lowest price for each, and their rebates.
        self._rest = [([0] * len(lacking), [math.inf] * len(lacking), 0.0)]
        for cost, frees, _ in reversed(self._items):
            totals, prices, rebate = self._rest[-1]
            totals = [total + freed for total, freed in zip(totals, frees, strict=True)]
            prices = [min(price, max(cost, 0) / n) if n else price for price, n in zip(prices, frees, strict=True)]
            self._rest.append((totals, prices, rebate + min(cost, 0)))
        self._rest.reverse()

    def run(self) -> list[int] | None:
        self._extend([], 0, self._lacking, 0.0)
        return self._best and [self._order[position] for position in self._best]

    def _extend(self, chosen: list[int], start: int, lacking: tuple[int, ...], cost: float) -> None:
        short = [(resource, amount) for resource, amount in enumerate(lacking) if amount > 0]
        if not short:
            self._consider(chosen, lacking)
            return
        tried = set()  # Of items that are alike but for their cost, the first is the cheapest.
        for position in range(start, len(self._items)):
            totals, prices, rebate = self._rest[position]
            self._steps -= 1
            if self._steps < 0 or any(totals[resource] < amount for resource, amount in short):
                return
            if cost + rebate + max(prices[resource] * amount for resource, amount in short) >= self._best_cost:
                return
            price, frees, uses = self._items[position]
            if (frees, uses) in tried or any(self._allowances[each] <= 0 for each in uses):
                continue
            tried.add((frees, uses))
            if any(frees[resource] for resource, _ in short):
                self._use(uses, -1)
                left = tuple(amount - freed for amount, freed in zip(lacking, frees, strict=True))
                self._extend([*chosen, position], position + 1, left, cost + price)
                self._use(uses, +1)

    def _use(self, uses: tuple[Hashable, ...], change: int) -> None:
        for each in uses:
            self._allowances[each] += change

    def _consider(self, chosen: list[int], lacking: tuple[int, ...]) -> None:
        needed = []
        for position in sorted(chosen, key=lambda position: -self._items[position].cost):
            spared = tuple(amount + freed for amount, freed in zip(lacking, self._items[position].frees, strict=True))
            if max(spared) > 0:
                needed.append(position)
            else:
                lacking = spared
        if (cost := sum(self._items[position].cost for position in needed)) < self._best_cost:
            self._best, self._best_cost = needed, cost
