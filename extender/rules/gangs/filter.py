"""The part of `gangs` that judges one pod at a time. Starting a gang whole is in `extender.scheduling.gangs`."""

import math
from functools import cached_property

import numpy as np

from extender.cache import table
from extender.cache.columns import Column, refuse_where
from extender.cache.view import View
from extender.kube.pod import Pod
from extender.rules.base import Filter
from extender.rules.gangs.settings import Gangs
from extender.rules.gangs.spelling import Membership


class GangFilter(Filter):
    """Keeps a member in the domain of its gang, and other pods off the nodes that are closed for a waiting gang."""

    gangs: Gangs

    @cached_property
    def audit(self) -> bool:
        return self.gangs.audit

    @property
    def scales_by_default(self) -> bool:
        """Closed nodes open again, so a pod that is kept off them needs no new one."""
        return False

    def refuse(self, pod: Pod, view: View) -> Column | None:
        cluster = view.cluster
        if pod.uid in cluster.assumed:
            return None  # It passed when its room was reserved.
        membership, closure = self.gangs.membership(pod, view.namespace(pod)), cluster.closure
        column = membership and self._outside_domain(pod, membership, view)
        # A gang that has started may never end, and free its room, unless its missing members get in.
        let_in = (
            closure and membership and (membership.gang == closure.gang or self.gangs.placed(membership.gang, cluster))
        )
        if closure and pod.priority <= closure.priority and not let_in:
            closed, reason = view.having(table.name, closure.nodes), self.reason("node(s) were kept for a waiting gang")
            # A preemptor of the gang's own priority keeps the room that it has made, or it would evict again.
            place = pod.node_name or closure.kept_node(pod.uid) or pod.nominated_node
            if pod.priority == closure.priority and place:
                closed = closed & ~view.having(table.name, [place])
            if not column:
                return refuse_where(closed, reason)
            return Column(
                np.where(column.values, column.values, closed * len(column.reasons)), [*column.reasons, reason]
            )
        return column

    def next_change(self, pod: Pod, view: View) -> float:
        relax_after = self.gangs.topology.relax_after
        left = math.inf if relax_after is None else relax_after - view.waited(pod)
        return view.now + left if left > 0 else math.inf

    def _outside_domain(self, pod: Pod, membership: Membership, view: View) -> Column | None:
        required = self.gangs.topology.of_gang(membership.topology, view.waited(pod)).required
        if not (required and (rows := self.gangs.placed(membership.gang, view.cluster))):
            return None
        nodes = view.cluster.nodes.nodes
        if not (values := {nodes[row].labels.get(required) for row in rows if row in nodes} - {None}):
            return None
        reason = self.reason(f"node(s) were not in the {required} of the pod's gang")
        return refuse_where(~view.having(table.label(required), values), reason)
