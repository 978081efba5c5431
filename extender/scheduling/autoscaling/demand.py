"""Whether a new node would help a pod, and what that node must be like. Nothing here keeps state."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from extender.cache import table
from extender.cache.cluster import Cluster
from extender.cache.columns import FAILED, Array
from extender.cache.view import View
from extender.engine.filtering import FilterResult
from extender.engine.stats import UNRECORDED
from extender.kube.affinity import NODE_NAME, Term
from extender.kube.labels import Requirement
from extender.kube.node_terms import as_text, both, is_possible
from extender.kube.pod import Pod
from extender.kube.taints import Tolerations
from extender.policy.autoscaling import PRIORITIES
from extender.policy.schema import Policy
from extender.rules.base import Filter
from extender.rules.need import HOSTNAME, Limit, Need
from extender.rules.scheduler.claims import CLAIMS, volume_of

_ZONE = "topology.kubernetes.io/zone"
_PREEMPTION_CANDIDATES = 64


@dataclass(frozen=True)
class Demand:
    """What a new node must be like for one pod, by its own constraints and those of all the filters."""

    rules: tuple[str, ...]  # Those that hold the pod and may add nodes.
    requests: dict[str, int]
    node_selector: Term
    terms: tuple[Term, ...]
    pins: Term  # Among the terms: the domains that the scheduler offered, for constraints that a stand-in lacks.
    tolerations: Tolerations
    priority_class: str
    limits: tuple[Limit, ...]
    most: int | None  # As in `Need`, and so is `alone`.
    alone: bool
    own_tolerations: Tolerations  # The pod's. Unlike `tolerations`, they do not vary with the cluster's taints.

    @cached_property
    def shape(self) -> str:
        """The same for pods that can share stand-ins, in any process. It leaves out what varies with the cluster."""
        terms = [as_text(term) for term in (self.node_selector, *self.terms)]
        limits = [limit[:3] for limit in self.limits]
        return digest((self.rules, self.requests, terms, self.own_tolerations, self.priority_class, limits))


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def needs(policy: Policy, pod: Pod, view: View) -> Iterator[tuple[Filter, Need | None]]:
    """Of each enforced filter that holds the pod. None where no new node is expected to pass."""
    namespace = view.namespace(pod)
    for rule in () if policy.exempts(pod, namespace) else policy.filters:
        if rule.audit:
            continue
        try:
            if not rule.applies(pod, namespace) or rule.is_relaxed(pod, view):
                if need := rule.need_of_other(pod, view):
                    yield rule, need
            elif (need := rule.need(pod, view)) and rule.new_nodes:
                yield rule, need._replace(terms=both(need.terms, [rule.new_nodes.requirements]))
            else:
                yield rule, need
        except Exception:  # The filter call reports it.
            if not rule.ignores_failure:
                yield rule, None


def demand_of(policy: Policy, pod: Pod, view: View, pins: Term = ()) -> Demand | None:
    """None if no new node would do. Of the nodes of `view` it reads the taints, and the room in their domains."""
    terms = both([pins], ((),) if pod.affinity.node_terms is None else pod.affinity.node_terms)
    for name in pod.claims:
        claim = view.cluster.optional[CLAIMS].get(name, pod.namespace)
        if claim and (volume := volume_of(claim, view.cluster)) and volume.node_terms is not None:
            terms = both(terms, volume.node_terms)
    requests = {resource: amount for resource, amount in pod.requests.needs.items() if resource != "pods"}
    rules, limits, tolerations, most, alone = [], list(_own_limits(pod, view)), pod.tolerations, None, False
    for rule, need in needs(policy, pod, view):
        if need is None:
            return None
        terms = both(terms, need.terms)
        if rule.scales:
            rules.append(rule.name)
            requests |= {name: max(amount, requests.get(name, 0)) for name, amount in need.requests.items()}
            limits += [need.limit] if need.limit else []
            if need.tolerations is not None:
                tolerations = need.tolerations if tolerations is pod.tolerations else _in_both(tolerations, need)
            most = need.most if most is None else min(most, need.most or most)
            alone |= need.alone
    terms = tuple(_for_new_node(terms, pod.affinity.node_selector))
    if not (rules and terms) or _is_tied_to_a_node(pod):
        return None
    return Demand(
        rules=tuple(rules),
        requests=requests,
        node_selector=pod.affinity.node_selector,
        terms=terms,
        pins=pins,
        tolerations=tolerations,
        priority_class=pod.priority_class,
        limits=tuple(limits),
        most=most,
        alone=alone,
        own_tolerations=pod.tolerations,
    )


def pins_of(pod: Pod, offered: View) -> Term:
    """A stand-in has no volumes, pod affinity or spread. The domains of the offered nodes satisfy those."""
    neighbours = pod.neighbours
    keys = {each.topology_key for each in (*neighbours.affinity, *neighbours.anti_affinity)}
    keys.update(each.pods.topology_key for each in neighbours.spread)
    pins = []
    for key in sorted((keys | ({_ZONE} if "volumes" in pod.unchecked else set())) - {HOSTNAME}):
        if values := set(offered.distinct(table.label(key))) - {None}:
            pins.append(Requirement(key, "In", frozenset(map(str, values))))
    return tuple(pins)


def calls_for_a_node(policy: Policy, pod: Pod, view: View, result: FilterResult, spared: Collection[int] = ()) -> bool:
    """Whether only rules that may add nodes keep the pod off nodes that have room for it.

    A node that is refused for a passing reason alone is worth waiting for. That goes for all but the `spared` rows.
    """
    assert policy.autoscaling
    patient = view.waited(pod) < policy.autoscaling.patience
    with_room, closed = np.ones(len(view), bool), np.isin(view.rows, list(spared))
    for rule, column in result.columns:
        if rule.built_in:
            with_room &= column.values == 0
        elif not rule.audit:
            if len(view) and (column.values == FAILED).all():
                return False  # A new node could not be checked either.
            if rule.scales and not (patient and rule.refuses_new_nodes and rule.scale_up is None):
                closed |= column.values > FAILED
    return bool(with_room.any() and closed[with_room].all())


def could_preempt(policy: Policy, pod: Pod, view: View) -> bool:
    """Whether some node would pass without its pods of lower priority. `view` has all nodes."""
    lower = [each for each in view.cluster.tallies[PRIORITIES].totals if isinstance(each, int) and each < pod.priority]
    if not lower or pod.document.get("spec", {}).get("preemptionPolicy") == "Never":
        return False
    victims: Array = np.sum([view.count(PRIORITIES, priority) for priority in lower], axis=0)
    # The scheduler tries no evictions on a node that it has offered, and that a listed rule has refused.
    lacks_room = np.zeros(len(view), bool)
    for rule, column in FilterResult(policy, pod, view, UNRECORDED, policy.with_scheduler_filters).columns:
        if rule.resolvable:
            lacks_room |= column.values > 0
        elif not (rule.audit or rule.reads_pods):
            victims[column.values > 0] = 0
    victims[~lacks_room] = 0
    likeliest = np.argsort(-victims, kind="stable")[: min(np.count_nonzero(victims), _PREEMPTION_CANDIDATES)]
    candidates = view.part(likeliest)
    cleared = candidates.each_without(
        [[each for each in view.pods_on(name).values() if each.priority < pod.priority] for name in candidates.names()]
    )
    return bool(FilterResult(policy, pod, cleared, UNRECORDED, policy.with_scheduler_filters).passing.any())


def movable_pods(cluster: Cluster, node: str) -> list[Pod]:
    """Those that need another node if this one is removed. A mirror pod's owner is its node."""
    pods = cluster.pods_on(node).values()
    return [pod for pod in pods if pod.owner_kind not in ("DaemonSet", "Node") and not pod.terminating]


def _in_both(tolerations: Tolerations, need: Need) -> Tolerations:
    return tuple(each for each in tolerations if each in (need.tolerations or ()))


def _own_limits(pod: Pod, view: View) -> Iterator[Limit]:
    """How the pod keeps its like away, by means that a stand-in lacks."""
    for port in pod.host_ports[:1]:
        yield Limit(tuple(port), 1)
    for term in pod.neighbours.anti_affinity:
        if term.covers(pod.namespace, view.namespace(pod).labels) and term.selects(pod.labels):
            yield Limit((pod.namespace, pod.owner_uid), 1, term.topology_key)
    for spread in pod.neighbours.spread:
        if spread.pods.topology_key != HOSTNAME:
            yield Limit((pod.namespace, pod.owner_uid), spread.max_skew, spread.pods.topology_key)


def _is_tied_to_a_node(pod: Pod) -> bool:
    beside_others = any(term.topology_key == HOSTNAME for term in pod.neighbours.affinity)
    return beside_others or "resource claims" in pod.unchecked


def _for_new_node(terms: tuple[Term, ...], node_selector: Term) -> Iterator[Term]:
    """A new node has a name that nobody has listed, and Karpenter ignores a pod that requires anything of it."""
    for term in terms:
        named = [each for each in (*term, *node_selector) if each.key in (NODE_NAME, HOSTNAME)]
        if all(each.operator in ("NotIn", "Exists") for each in named) and is_possible([*term, *node_selector]):
            yield tuple(each for each in term if each not in named)
