"""Costs that the pod record alone decides."""

from typing import Literal

from extender.cluster.view import View
from extender.kube.pod import Pod
from extender.rules.base import Cost


class Victims(Cost):
    """The number of victims."""

    type: Literal["Victims"]

    def cost(self, victim: Pod, preemptor: Pod, view: View, index: int) -> float:
        return 1


class Priority(Cost):
    """The sum of the victims' priorities."""

    type: Literal["Priority"]

    def cost(self, victim: Pod, preemptor: Pod, view: View, index: int) -> float:
        return victim.priority


class LostWork(Cost):
    """Seconds that a victim has run, times its share of the node in the resource where that is largest."""

    type: Literal["LostWork"]

    def cost(self, victim: Pod, preemptor: Pod, view: View, index: int) -> float:
        if victim.terminating or victim.started is None:
            return 0
        allocatable = view.node(index).allocatable
        shares = [
            amount / allocatable[resource]
            for resource, amount in victim.requests.needs.items()
            if allocatable.get(resource)
        ]
        return max(view.now - victim.started, 0) * max(shares, default=0)
