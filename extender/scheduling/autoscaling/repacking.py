"""Whether the pods of a node could go elsewhere under the policy."""

from collections.abc import Container, Generator, Iterable, Iterator
from itertools import filterfalse, islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from extender.cache.columns import FAILED
from extender.cache.view import View
from extender.engine.filtering import run_filters
from extender.engine.stats import UNRECORDED
from extender.kube.node_terms import implies
from extender.kube.pod import Pod
from extender.rules.base import Filter
from extender.scheduling.autoscaling.demand import movable_pods, needs
from extender.scheduling.extender import Extender

_PODS_PER_STEP = 8
_CANDIDATES = 2  # Of each sort.


class Repacking(NamedTuple):
    rules: frozenset[str]  # Those that the autoscaler would overlook in moving the node's pods.
    moves: tuple[Pod, ...] | None  # The pods on their destinations, or None if one of them has none.


class Others(NamedTuple):
    """What has been decided for other nodes."""

    incoming: dict[str, dict[str, list[Pod]]]  # By destination and source, the latest destination last.
    held: Container[str]
    released: Container[str]


def repack(
    extender: Extender, node: str, others: Others, earlier: Iterable[str]
) -> Generator[None, None, Repacking | None]:
    """None if the autoscaler can judge the node by itself.

    It works in steps, and tries only a few nodes for each pod, so it errs towards holding. Its own `earlier`
    destinations come first, and then the latest ones of other nodes. That usually spares a search of all nodes.
    """
    cluster = extender.cluster
    # A replacement has not waited yet, so `relaxAfter` does not help it.
    pods = [replace(pod, created=None) for pod in movable_pods(cluster, node)]
    rules, by_kind = {}, dict[object, frozenset[str]]()
    for pod in pods:
        kind = pod.namespace, pod.owner_uid or pod.uid, id(pod.labels), pod.raw
        if kind not in by_kind:
            by_kind[kind] = frozenset(_overlooked(extender, pod))
            yield
        rules[pod.uid] = by_kind[kind]
    if not any(rules.values()):
        return None

    pods.sort(key=lambda pod: [bool(rules[pod.uid]), *(pod.requests.needs.get(each, 0) for each in ("cpu", "memory"))])
    pods.reverse()
    likely = dict.fromkeys([*earlier, *islice(reversed(others.incoming), _CANDIDATES)])
    candidates, moves = [name for name in likely if movable_pods(cluster, name)], list[Pod]()

    def on_candidates() -> View:
        candidates[:] = [name for name in candidates if name in cluster.nodes.rows]
        promised = [pod for name in candidates for each in others.incoming.get(name, {}).values() for pod in each]
        return View.of(cluster, candidates).assuming(removed=pods, added=[*promised, *moves])

    view = on_candidates()
    for count, pod in enumerate(pods, 1):
        if not (passing := extender.schedulable(pod, view).passing).any():
            everywhere = View.everything(cluster).assuming(removed=pods, added=moves)
            open_nodes = everywhere.part(extender.schedulable(pod, everywhere).passing)
            candidates += _likeliest(open_nodes, others, {node, *candidates})
            yield
            view = on_candidates()
            passing = extender.schedulable(pod, view).passing
        if passing.any():
            moves.append(replace(pod, node_name=candidates[int(passing.argmax())]))
            view = view.assuming(added=moves[-1:])
        elif rules[pod.uid]:
            return Repacking(rules[pod.uid], None)
        if count % _PODS_PER_STEP == 0:
            yield
            view = on_candidates()
    return Repacking(frozenset().union(*rules.values()), tuple(moves))


def _overlooked(extender: Extender, pod: Pod) -> Iterator[str]:
    """The rules that could refuse the pod a node, old or new, which the autoscaler believes will do."""
    own = [(*term, *pod.affinity.node_selector) for term in pod.affinity.node_terms or [()]]
    for rule, need in needs(extender.policy, pod, View.of(extender.cluster, [])):
        if rule.scales and not rule.passes_soon:
            beyond_the_pod = need is None or rule.is_limit or not implies(own, need.terms)
            if beyond_the_pod or _refuses_a_node_with_room(extender, rule, pod):
                yield rule.name


def _refuses_a_node_with_room(extender: Extender, rule: Filter, pod: Pod) -> bool:
    view = View.everything(extender.cluster)
    for _, column in run_filters(extender.policy, pod, view, UNRECORDED, [rule]):
        refused = view.part((column.values > FAILED) & (view.rows != extender.cluster.rows.get(pod.node_name)))
        built_in = [each for each in extender.policy.all_filters if each.built_in]
        with_room = np.ones(len(refused), bool)
        for _, of_scheduler in run_filters(extender.policy, pod, refused, UNRECORDED, built_in):
            with_room &= of_scheduler.values == 0
        return bool(with_room.any())
    return False


def _likeliest(open_nodes: View, others: Others, tried: set[str]) -> list[str]:
    """Nodes that stay anyway come first, and then the fullest. An empty one may be removed at any moment."""
    pods = open_nodes.requested("pods").clip(max=10_000).astype(np.int16)  # numpy sorts 16 bits in linear time.
    names = open_nodes.part(np.argsort(-pods, kind="stable")).names()
    is_open, is_held = set(names).__contains__, others.held.__contains__

    def unused(sort: Iterable[str]) -> Iterator[str]:
        return (name for name in sort if name not in others.incoming and name not in others.released)

    def usable(sort: Iterable[str]) -> Iterator[str]:
        return (name for name in sort if name not in tried and movable_pods(open_nodes.cluster, name))

    sorts = (
        filter(is_open, reversed(others.incoming)),
        unused(filter(is_held, names)),
        unused(filterfalse(is_held, names)),
    )
    return [name for sort in sorts for name in islice(usable(sort), _CANDIDATES)]
