import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from extender.cache.columns import Array, Column, refuse_where
from extender.cache.table import NodeKey
from extender.cache.tally import Count, one_of
from extender.cache.view import View
from extender.kube import node_terms
from extender.kube.objects import Namespace
from extender.kube.pod import Pod
from extender.rules.amounts import Part
from extender.rules.base import Filter
from extender.rules.inventory import Findings, Inventory
from extender.rules.need import Need
from extender.rules.node_set import NodeSet

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def _workload(pod: Pod) -> Hashable:
    return pod.namespace, pod.owner_uid


_WORKLOADS = Count(lambda pod, _: one_of(_workload(pod)) if pod.owner_uid and not pod.terminating else None)


class Share(Filter, NodeSet):
    """At most such a part of each workload in a set of nodes."""

    has_surplus: ClassVar[bool] = True
    relies_on_siblings: ClassVar[bool] = True

    type: Literal["Share"]
    invert: bool = False
    """The set is all the other nodes. So it can be those with any one of several labels."""
    max: Part
    """The percentage of a workload's pods that may be in the set."""
    min_outside: Annotated[int, Field(ge=0, le=2**31)] = 0
    """None goes into the set until the workload has this many pods outside it."""
    deletion_cost: bool = True
    """Annotate each pod at bind, so that a ReplicaSet which scales down deletes those in the set first."""

    @property
    def annotates(self) -> bool:
        return self.deletion_cost

    def node_keys(self) -> list[NodeKey]:
        return [self.of_node]

    def counts(self) -> list[Count]:
        return [_WORKLOADS]

    def unmatched(self, inventory: Inventory) -> Findings:
        return self.unmatched_nodes(inventory)

    def applies(self, pod: Pod, namespace: Namespace) -> bool:
        return bool(pod.owner_uid) and self.of_namespace(namespace) is not None and super().applies(pod, namespace)

    def contains(self, view: View, namespace: Namespace) -> Array:
        selected = super().contains(view, namespace)
        return ~selected if self.invert else selected

    def refuse(self, pod: Pod, view: View) -> Column | None:
        inside, outside = self._siblings(pod, view)
        if (over := self._is_over(inside, outside)) is False:
            return None
        in_set = self.contains(view, view.namespace(pod))
        return refuse_where(in_set if over is True else in_set & over, self._reason)  # It varies only with victims.

    def surplus(self, pod: Pod, view: View) -> int:
        others, outside = self._siblings(pod, view)
        inside, (part, whole) = int(others) + 1, self.max.share.as_integer_ratio()
        total = inside + outside
        return inside - max(min(total * part // whole, total - self.min_outside), 0)

    def need(self, pod: Pod, view: View) -> Need:
        """While the set is closed: nodes outside it, for as many pods as it takes to open it."""
        inside, outside = self._siblings(pod, view)
        inside = int(np.max(inside, initial=0))
        if not self._is_over(inside, outside):
            return Need()
        selected = self.requirements(view.namespace(pod)) or []
        terms = (tuple(selected),) if self.invert else node_terms.outside(selected).required or ((),)
        if not (share := self.max.share):
            return Need(terms)
        return Need(terms, most=max(self.min_outside, math.ceil((inside + 1) * (1 - share) / share)) - outside)

    def relied_on(self, pod: Pod, view: View, siblings: Sequence[Pod]) -> list[Pod]:
        namespace = view.namespace(pod)
        if not self.contains(view, namespace)[0]:
            return []
        in_set = self.contains(view.on([each.node_name for each in siblings]), namespace).tolist()
        outside = [each for each, inside in zip(siblings, in_set, strict=True) if not inside]
        return outside if outside and self.refuse(pod, view.assuming(removed=outside)) else []

    def annotate(self, pod: Pod, view: View, earlier: Mapping[str, str]) -> Mapping[str, str]:
        """Pods in the set are deleted first. An order that mixed them in would go stale as pods are replaced."""
        if DELETION_COST in pod.annotations:
            return {}
        cost = -1 if self.contains(view, view.namespace(pod))[0] else 1
        return {DELETION_COST: str(int(earlier.get(DELETION_COST, 0)) + cost)}

    def details(self, pod: Pod, view: View) -> list[str]:
        limit = f"the limit is {self.max.text}" + (f" and at least {self.min_outside} outside" * bool(self.min_outside))
        inside, outside = (np.broadcast_to(each, len(view)).tolist() for each in self._siblings(pod, view))
        return [
            f"would have {within + 1} of {within + 1 + without} pod(s) in the set, {limit}"
            for within, without in zip(inside, outside, strict=True)
        ]

    @cached_property
    def _reason(self) -> str:
        outside = f", with at least {self.min_outside} elsewhere" if self.min_outside else ""
        return self.reason(f"node(s) were in a set that may have {self.max.text} of this workload's pods{outside}")

    def _is_over(self, inside: Array | int, outside: int) -> Array | bool:
        part, whole = self.max.share.as_integer_ratio()
        return outside < self.min_outside or (inside + 1) * whole > (inside + 1 + outside) * part

    def _siblings(self, pod: Pod, view: View) -> tuple[Array | int, int]:
        """The workload's other pods in the set and outside it, as a node in the set finds them.

        A pod that may never arrive counts inside, where it closes the set, but not outside, where it would open it.
        """
        inside, outside = self._split(pod, view)
        if (certain := view.without_tentative(pod)) is not view:
            _, outside = self._split(pod, certain)
        return inside - view.count_of_victims(_WORKLOADS, _workload(pod)), outside

    def _split(self, pod: Pod, view: View) -> tuple[int, int]:
        key = self.of_namespace(view.namespace(pod))
        selected, others = view.count_split(_WORKLOADS, _workload(pod), self.of_node, key)
        return (others, selected) if self.invert else (selected, others)
