"""Which nodes a stand-in rules out by hostname, and which it leaves for the autoscaler to count on."""

from collections.abc import Generator
from datetime import datetime

import numpy as np

from extender.cache.cluster import Cluster
from extender.cache.columns import FAILED
from extender.cache.view import View
from extender.kube.fields import document
from extender.kube.node import Node
from extender.kube.node_terms import admits
from extender.kube.pod import Pod
from extender.rules.need import HOSTNAME
from extender.scheduling.autoscaling.demand import Demand, movable_pods
from extender.scheduling.autoscaling.scale_ups import Group
from extender.scheduling.extender import Extender

_BOOT_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)


def rule_out(
    cluster: Cluster, demand: Demand, spared: set[str]
) -> Generator[None, None, tuple[list[str], frozenset[str]]]:
    """An order's `hostnames` and its group's `old_nodes`, in steps."""
    terms = [(*term, *demand.node_selector) for term in demand.terms]
    hostnames, old_nodes = set(), []
    for node in list(cluster.nodes.nodes.values()):
        admitted = admits(terms, node.labels)
        if not (admitted and node.name in spared):
            old_nodes.append(node.name)
            if admitted and (hostname := node.labels.get(HOSTNAME)):
                hostnames.add(hostname)
        yield
    return sorted(hostnames), frozenset(old_nodes)


def starting(extender: Extender, pod: Pod, patience: float) -> set[str]:
    """Nodes that an autoscaler counts as on their way. If they were ruled out, it would buy them again."""
    view = View.everything(extender.cluster)
    suspects = view.where(_is_booting, _is_true, None).copy()
    for rule, column in extender.feasible(pod, view).columns:
        if rule.refuses_new_nodes and not rule.audit:
            suspects |= column.values > 0
    nodes, since = (view.node(index) for index in suspects.nonzero()[0].tolist()), view.now - patience
    return {node.name for node in nodes if not movable_pods(view.cluster, node.name) and _created(node) > since}


def unproven(extender: Extender, group: Group) -> set[str]:
    """Empty nodes that came for other pods under the same rules. If those are useless, so are more of the kind."""
    cluster, names = extender.cluster, set[str]()
    for other in extender.scale_ups.groups.values() if group.attempt == 1 else ():
        if other is not group and other.demand.rules == group.demand.rules:
            names |= other.new_nodes(cluster)
    return {name for name in names if not movable_pods(cluster, name)}


def still_open(extender: Extender, group: Group, pod: Pod) -> set[str]:
    """New nodes that the group's pods will get when the scheduler next tries them, or soon after."""
    view = View.of(extender.cluster, list(group.new_nodes(extender.cluster)))
    closed = np.zeros(len(view), bool)
    for rule, column in extender.schedulable(pod, view).columns:
        if rule.scales or (rule.built_in and rule.resolvable):
            closed |= column.values > FAILED
    return set(view.names(~closed))


def _is_booting(node: Node) -> bool:
    unfinished = "karpenter.sh/registered" in node.labels and "karpenter.sh/initialized" not in node.labels
    tainted = any(taint.key.startswith(_BOOT_TAINTS) for taint in node.taints)
    return unfinished or tainted or ("Ready", "True") not in node.conditions


def _is_true(_: None, value: bool) -> bool:
    return value


def _created(node: Node) -> float:
    created = document(node.raw)["metadata"].get("creationTimestamp")
    return datetime.fromisoformat(created).timestamp() if created else 0.0
