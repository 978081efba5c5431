"""Reading the scheduler's calls. Parts that are only passed on, or parsed by others, stay as bytes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from extender.cache.cluster import Cluster
from extender.cache.view import View
from extender.engine.preemption.decision import Proposal
from extender.kube.manifests import NewPod, new_pods
from extender.kube.meta import NULL, UNREADABLE, describe
from extender.kube.pod import Pod, parse_pod
from extender.protocol.offer import Offer
from extender.protocol.sizes import MAX_NODES, check_counts

MAX_POD = 8 << 20  # etcd stores 1.5 MiB by default.


class InvalidCall(Exception):
    pass


class NodesCall(NamedTuple):
    """Filter or prioritize."""

    pod: Pod
    offer: Offer
    nodes: list[Raw] | None  # If they came whole.


class Binding(NamedTuple):
    namespace: str
    name: str
    uid: str
    node: str


_NOT_TOO_MANY = msgspec.Meta(max_length=MAX_NODES)


class _NodeList(Struct):
    items: Annotated[list[Raw], _NOT_TOO_MANY] | None = None


class _Args(Struct, rename="pascal"):
    pod: Raw = NULL
    nodes: _NodeList | None = None
    node_names: Raw = NULL
    # As old schedulers, and the tutorials written for them, spell the keys.
    old_pod: Raw = field(default=NULL, name="pod")
    old_nodes: _NodeList | None = field(default=None, name="nodes")
    old_node_names: Raw = field(default=NULL, name="nodenames")


class _MetaPod(Struct):
    uid: str = field(name="UID")


class _Victims(Struct):
    pods: list[Raw] | None = field(default=None, name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class _MetaVictims(Struct):
    pods: list[_MetaPod] | None = field(default=None, name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class _PreemptArgs(Struct, rename="pascal"):
    pod: Raw = NULL
    node_name_to_victims: Annotated[dict[str, _Victims | None], _NOT_TOO_MANY] | None = None
    node_name_to_meta_victims: Annotated[dict[str, _MetaVictims | None], _NOT_TOO_MANY] | None = None


class _BindArgs(Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    uid: str = field(name="PodUID")


_decode_args = msgspec.json.Decoder(_Args).decode
_parse_once = lru_cache(maxsize=1)(parse_pod)  # Prioritize follows filter, with the same pod.
_MOST_BEFORE_NAMES = 2 << 20  # Any more could hold too many nodes, which are counted before they are decoded.
_NAMES_KEY = (b',"NodeNames":', b', "NodeNames": ')
_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.:]{0,252}")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise InvalidCall(f"cannot read {what}: {describe(error)}") from None


def _check_size(pod: bytes | Raw) -> None:
    if len(pod) > MAX_POD:
        raise InvalidCall(f"the pod is larger than {MAX_POD >> 20} MiB")


def _pod(raw: Raw) -> Pod:
    if raw == NULL:
        raise InvalidCall("the call has no Pod")
    _check_size(raw)
    try:
        return _parse_once(bytes(raw))
    except UNREADABLE as error:
        raise InvalidCall(f"cannot read the pod: {describe(error)}") from None


def read_nodes_call(body: bytes, cluster: Cluster) -> NodesCall:
    return _with_known_names(body, cluster) or _with_any_nodes(body, cluster)


def _with_known_names(body: bytes, cluster: Cluster) -> NodesCall | None:
    """The call as the scheduler writes it, with the names last. They never pass through the JSON decoder."""
    start = body.rfind(b"[")
    if start > _MOST_BEFORE_NAMES or not (body.endswith((b"]}", b"]}\n")) and body.endswith(_NAMES_KEY, 0, start)):
        return None
    if (rows := cluster.nodes.index.find(body, start, body.rindex(b"]") + 1)) is None:
        return None
    pod = _pod_before_names(body[:start])
    return NodesCall(pod, Offer(View(cluster, cluster.nodes, rows)), None) if pod else None


@lru_cache(maxsize=1)  # Prioritize follows filter, with the same pod.
def _pod_before_names(start: bytes) -> Pod | None:
    try:
        args = _decode_args(start + b"[]}")
    except UNREADABLE:
        return None
    return None if args.nodes or args.old_nodes or args.pod == NULL else _pod(args.pod)


def _with_any_nodes(body: bytes, cluster: Cluster) -> NodesCall:
    with _reading("the call"):
        check_counts(body)
        args = _decode_args(body)
        pod = _pod(args.old_pod if args.pod == NULL else args.pod)
        names = args.old_node_names if args.node_names == NULL else args.node_names
        nodes = args.nodes or args.old_nodes
        if nodes and (nodes.items or names == NULL):
            copies = nodes.items or []
            return NodesCall(pod, Offer.of_nodes(cluster, copies), copies)
    if names == NULL:
        raise InvalidCall("the call has neither Nodes nor NodeNames")
    if len(names) > 256 * MAX_NODES or bytes(names).count(b'"') > 2 * MAX_NODES:
        raise InvalidCall(f"the call has more than {MAX_NODES:,} nodes")
    with _reading("NodeNames"):
        return NodesCall(pod, Offer.of_names(cluster, msgspec.json.decode(names, type=list[str])), None)


def read_preempt_call(body: bytes) -> tuple[Pod, dict[str, Proposal]]:
    with _reading("the call"):
        check_counts(body)
        args = msgspec.json.decode(body, type=_PreemptArgs)
    pod = _pod(args.pod)
    if args.node_name_to_victims is None and args.node_name_to_meta_victims is None:
        raise InvalidCall("the call has neither NodeNameToVictims nor NodeNameToMetaVictims")
    proposals = {}
    for node, meta in (args.node_name_to_meta_victims or {}).items():
        proposals[node] = Proposal([each.uid for each in meta.pods or ()], meta.violations) if meta else Proposal([])
    for node, whole in (args.node_name_to_victims or {}).items():
        proposals[node] = Proposal(list(map(_victim, whole.pods or ())), whole.violations) if whole else Proposal([])
    return pod, proposals


def _victim(raw: Raw) -> Pod | str:
    try:
        return parse_pod(raw)
    except UNREADABLE:
        return ""  # No pod has this UID, so it costs its node and not the call.


def read_explain_call(body: bytes) -> list[NewPod]:
    _check_size(body)
    with _reading("the pod"):
        return new_pods(body)


def read_bind_call(body: bytes) -> Binding:
    with _reading("the call"):
        args = msgspec.json.decode(body, type=_BindArgs)
    for key, value in (("PodName", args.pod_name), ("PodNamespace", args.pod_namespace), ("Node", args.node)):
        if not _NAME.fullmatch(value):
            raise InvalidCall(f"{key} is not a name: {value!r:.300}")
    return Binding(args.pod_namespace, args.pod_name, args.uid or f"{args.pod_namespace}/{args.pod_name}", args.node)
