"""The pods that keep a preemptor off a node by something other than the room that they take."""

from collections.abc import Sequence

from extender.cache.view import View
from extender.kube.pod import Pod
from extender.policy.schema import Policy
from extender.rules.builtin import NodePorts
from extender.rules.scheduler import SCHEDULER_FILTERS
from extender.rules.scheduler.base import not_checked

# Evictions change no other filter's answer, so a node that the scheduler proposes has passed those for any victims.
_FILTERS = {NodePorts.__name__, *(rule.__name__ for rule in SCHEDULER_FILTERS if rule.resolvable)}


def are_known(policy: Policy, preemptor: Pod, view: View) -> bool:
    """Whether every reason that the scheduler could have to evict a pod for this one can be checked here."""
    if disabled := _FILTERS.intersection(policy.built_in.disabled):
        return not (preemptor.unchecked or preemptor.host_ports or "InterPodAffinity" in disabled)
    return not not_checked([rule for rule in policy.scheduler_filters if rule.resolvable], preemptor, view)


class Obstacles:
    """Judges one node, without some of its pods, by ports, pod affinity, spread and volumes."""

    def __init__(self, policy: Policy, preemptor: Pod, view: View) -> None:
        self._rules = [rule for rule in policy.with_scheduler_filters if rule.built_in and rule.name in _FILTERS]
        self._preemptor, self._view = preemptor, view

    def cleared_by(self, victims: Sequence[Pod]) -> bool:
        view = self._view.each_without([victims])
        try:
            return not any((column := rule.refuse(self._preemptor, view)) and column.values[0] for rule in self._rules)
        except Exception:  # Nobody is evicted on a guess.
            return False

    def must_go(self, pods: list[Pod], others: Sequence[Pod] = ()) -> list[Pod]:
        """Those of `pods` that must go besides `others`. Earlier ones are spared first.

        The caller has checked that evicting all of them clears the node.
        """
        if self.cleared_by(others):
            return []
        if len(pods) <= 1:
            return pods
        first, last = pods[: len(pods) // 2], pods[len(pods) // 2 :]
        first = self.must_go(first, [*others, *last])
        return first + self.must_go(last, [*others, *first])
