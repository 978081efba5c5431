"""Other victims for a node on which the scheduler's own may not go, and more where they leave a limit exceeded."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from extender.cache.selections import Selection
from extender.cache.tally import REQUESTS, Count
from extender.cache.view import View
from extender.engine.preemption.cover import Item, cheapest_cover
from extender.engine.preemption.obstacles import Obstacles
from extender.engine.preemption.victims import Appraiser
from extender.kube.node import Node
from extender.kube.pod import Pod
from extender.policy.schema import Policy

_MOST_CONSIDERED = 500  # On one node, which bounds the depth of the search.
_PER_VICTIM = 1e-9  # So that of two sets at the same cost the smaller wins.


class Need(NamedTuple):
    """So much of a sum that victims must free."""

    total: Count
    group: Hashable
    amount: int


def reselect(
    appraiser: Appraiser,
    view: View,
    index: int,
    proposed: Sequence[Pod],
    nominees: Sequence[Pod],
    steps: int,
    excess: Sequence[Need] = (),
    among: Sequence[Pod] | None = None,
) -> list[Pod] | None:
    """The cheapest pods on a node that may go, and without which it passes the scheduler's filters.

    They also free the `excess` over the policy's limits.
    """
    preemptor, node = appraiser.preemptor, view.node(index)
    pods = list(view.without_nominated().pods_on(node.name).values())
    if not (eligible := _eligible(appraiser, pods if among is None else among)):
        return None
    # The cache may not have all of the scheduler's victims yet.
    unknown = [pod for pod in proposed if not appraiser.cluster.placement(pod)]
    obstacles = Obstacles(appraiser.policy, preemptor, view.part([index]).assuming(added=unknown, nominated=nominees))
    # Evicting a pod that the preemptor must be near could close the node to it.
    if preemptor.neighbours.affinity:
        near = {pod.uid for pod in Selection(preemptor.neighbours.affinity).among(appraiser.cluster, eligible)}
        eligible = [pod for pod in eligible if pod.uid not in near]
    going: list[Pod] = []
    if not obstacles.cleared_by([]):
        if not obstacles.cleared_by(eligible):
            return None
        priced = sorted(_price(appraiser, eligible, view, index), key=lambda each: (-each[0].priority, -each[1]))
        going = obstacles.must_go([pod for pod, _ in priced])
    lacking = _lacking(appraiser, node, [*pods, *nominees], proposed)
    if not (lacking or going):  # The scheduler saw some obstacle that is not known here.
        return None
    needs = _left_by(going, [*(Need(REQUESTS, *each) for each in lacking.items()), *excess], appraiser)
    others = [pod for pod in eligible if pod not in going]
    if (further := _cheapest(appraiser, view, index, others, needs, steps, going) if needs else []) is None:
        return None
    victims = going + further
    if appraiser.strict and going and appraiser.allowances.violations(victims):
        return None
    return victims if obstacles.cleared_by(victims) else None


def further_victims(
    appraiser: Appraiser, view: View, index: int, victims: Sequence[Pod], excess: Sequence[Need], steps: int
) -> list[Pod] | None:
    """The cheapest pods on a node that may go besides `victims`, and that free the `excess` which those leave."""
    going = {victim.uid for victim in victims}
    others = [pod for uid, pod in view.without_nominated().pods_on(view.node(index).name).items() if uid not in going]
    return _cheapest(appraiser, view, index, _eligible(appraiser, others), excess, steps, victims)


def _left_by(victims: Sequence[Pod], needs: Sequence[Need], appraiser: Appraiser) -> list[Need]:
    left = []
    for total, group, amount in needs:
        members = appraiser.cluster.tally(total).members
        left.append(Need(total, group, amount - sum(members.get(pod.uid, {}).get(group, 0) for pod in victims)))
    return [need for need in left if need.amount > 0]


def _eligible(appraiser: Appraiser, pods: Sequence[Pod]) -> list[Pod]:
    priority, assumed, allowances = appraiser.preemptor.priority, appraiser.cluster.assumed, appraiser.allowances
    # The scheduler may not know an assumed pod as running, and one unknown victim fails the whole reply.
    lower = [pod for pod in pods if pod.priority < priority and pod.uid not in assumed]
    eligible = appraiser.unprotected(_worth_evicting(appraiser.policy, lower))
    if appraiser.strict:
        return [pod for pod in eligible if all(allowances.left(each) > 0 for each in allowances.charged(pod))]
    return eligible


def _cheapest(
    appraiser: Appraiser,
    view: View,
    index: int,
    eligible: list[Pod],
    needs: Sequence[Need],
    steps: int,
    going: Sequence[Pod] = (),
) -> list[Pod] | None:
    """Those of `eligible` that meet all needs. The pods `going` anyway have the first claim on disruption budgets."""
    allowances, cluster = appraiser.allowances, appraiser.cluster
    sums = [(cluster.tally(need.total).members, need.group) for need in needs]
    frees = {pod.uid: tuple([each.get(pod.uid, {}).get(group, 0) for each, group in sums]) for pod in eligible}
    needed = tuple([need.amount for need in needs])
    if any(sum([each[i] for each in frees.values()]) < amount for i, amount in enumerate(needed)):
        return None

    eligible.sort(key=attrgetter("priority"))
    priced = _price(appraiser, eligible[:_MOST_CONSIDERED], view, index)
    items = [Item(cost, frees[pod.uid], tuple(allowances.charged(pod))) for pod, cost in priced]
    used = Counter(budget for pod in going for budget in allowances.charged(pod))
    budgets = {budget for pod, _ in priced for budget in allowances.charged(pod)}
    left: dict[Hashable, int] = {budget: allowances.left(budget) - used[budget] for budget in budgets}
    # The pods are tried up to the end of each priority in turn, starting with the lowest that can free enough.
    enough = max(bisect_left([*accumulate(item.frees[i] for item in items)], n) for i, n in enumerate(needed))
    ends = [end for end in {pod.priority: end for end, (pod, _) in enumerate(priced, 1)}.values() if end > enough]
    # In the order in which candidates rank: keep the budgets, then keep the top priority low, then the cost.
    unlimited = [dict.fromkeys(left, len(items))] if left and not appraiser.strict else []
    for limits in left, *unlimited:
        for end in ends:
            if chosen := cheapest_cover(items[:end], needed, limits, steps):
                return [priced[each][0] for each in chosen]
    return None


def _worth_evicting(policy: Policy, pods: list[Pod]) -> list[Pod]:
    """Without the pods whose eviction would not help.

    A static pod keeps running when its mirror is deleted, a node without its agent is refused, and a scheduling group
    is evicted only as a whole.
    """
    pods = [pod for pod in pods if pod.owner_kind != "Node" and not pod.scheduling_group]
    for rule in policy.filters:
        if rule.reads_pods and not rule.audit:
            pods = [pod for pod in pods if not rule.needs_pod(pod)]
    return pods


def _lacking(appraiser: Appraiser, node: Node, pods: Sequence[Pod], proposed: Sequence[Pod]) -> dict[str, int]:
    lacking = {}
    for resource, amount in appraiser.preemptor.requests.needs.items():
        short = amount + _total(pods, resource) - node.allocatable.get(resource, 0)
        # The scheduler may mind a resource that the policy ignores. If it does, its victims free enough.
        ignored = appraiser.policy.ignores_resource(resource) and _total(proposed, resource) < short
        if short > 0 and not ignored:
            lacking[resource] = short
    return lacking


def _total(pods: Sequence[Pod], resource: str) -> int:
    return sum([pod.requests.needs.get(resource, 0) for pod in pods])


def _price(appraiser: Appraiser, pods: list[Pod], view: View, index: int) -> list[tuple[Pod, float]]:
    """The weighted cost of each pod that has one, with each term scaled by its largest among them."""
    prices = dict.fromkeys(range(len(pods)), _PER_VICTIM)
    for rule in appraiser.policy.preemption.costs:
        costs = appraiser.costs_alone(rule, pods, view, index)
        scale = rule.weight / max(map(abs, filter(None, costs)), default=1)
        prices = {i: price + cost * scale for i, price in prices.items() if (cost := costs[i]) is not None}
    # A pod that is already ending costs less than any other.
    ending = min([_PER_VICTIM, *prices.values()]) - _PER_VICTIM
    return [(pods[i], ending if pods[i].terminating else price) for i, price in prices.items()]
