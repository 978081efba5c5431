"""The pod record: what scheduling needs of a Pod, small enough to keep 150,000."""

from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from extender.kube.affinity import Affinity
from extender.kube.devices import PodClaim, parse_pod_claims
from extender.kube.fields import Projection, document
from extender.kube.labels import Labels
from extender.kube.meta import NULL, decoder, shared, shared_labels
from extender.kube.neighbours import Neighbours
from extender.kube.oversized import parse_unless_oversized
from extender.kube.pod_volumes import NO_INLINE_VOLUMES, InlineVolumes, parse_volumes
from extender.kube.resources import Requests, pod_requests
from extender.kube.taints import Tolerations
from extender.support.caching import memoized, parsed_size

ANY_ADDRESS = "0.0.0.0"
SYSTEM_CRITICAL = 2_000_000_000
# Volume sources that no scheduler plugin looks at.
_PLAIN_VOLUMES = {"name", "configMap", "downwardAPI", "emptyDir", "hostPath", "image", "nfs", "projected", "secret"}


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str


class Pod(Struct, gc=False):
    uid: str
    namespace: str
    name: str
    labels: Labels
    owner_kind: str
    owner_uid: str
    scheduler_name: str
    priority: int
    priority_class: str
    requests: Requests
    host_ports: tuple[HostPort, ...]
    tolerations: Tolerations
    affinity: Affinity
    neighbours: Neighbours
    claims: tuple[str, ...]  # The names of its PersistentVolumeClaims, those of ephemeral volumes included.
    volumes: InlineVolumes
    resource_claims: tuple[PodClaim, ...]
    unchecked: tuple[str, ...]  # Its constraints that a filter call leaves to the scheduler.
    gated: bool
    scheduling_group: str  # The PodGroup that the scheduler places and evicts as one, if any.
    node_name: str
    nominated_node: str
    ready: bool
    terminating: bool
    finished: bool
    # Unix times, None where the object has none.
    created: float | None
    scheduled: float | None
    started: float | None
    raw: bytes  # Its JSON. Of a bound pod, only the fields that the policy reads are kept.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def document(self) -> dict[str, Any]:
        return document(self.raw)

    @property
    def annotations(self) -> dict[str, Any]:
        annotations: dict[str, Any] = self.document["metadata"]["annotations"]
        return annotations

    @property
    def placed(self) -> float:
        """When it got its node, as nearly as the object tells."""
        return self.scheduled or self.started or self.created or 0.0


class _Owner(Struct, gc=False):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class _Metadata(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Raw = NULL
    annotations: dict[str, Raw] | None = None
    owner_references: list[_Owner] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class _Port(Struct, rename="camel", gc=False):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


class _Container(Struct, rename="camel", gc=False):
    name: str = ""
    resources: Raw = NULL
    ports: list[_Port] | None = None
    restart_policy: str | None = None


class _SchedulingGroup(Struct, rename="camel", gc=False):
    pod_group_name: str = ""


class _Spec(Struct, rename="camel", gc=False):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resources: Raw = NULL
    overhead: Raw = NULL
    tolerations: Raw = NULL
    node_selector: Raw = NULL
    affinity: Raw = NULL
    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    host_network: bool = False
    volumes: list[dict[str, Raw]] | None = None
    topology_spread_constraints: Raw = NULL
    resource_claims: list[Raw] | None = None
    scheduling_gates: list[Raw] | None = None
    scheduling_group: _SchedulingGroup | None = None


class _Condition(Struct, rename="camel", gc=False):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class _ContainerStatus(Struct, rename="camel", gc=False):
    name: str = ""
    resources: Raw = NULL
    allocated_resources: Raw = NULL


class _Status(Struct, rename="camel", gc=False):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: list[_Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None
    resources: Raw = NULL
    allocated_resources: Raw = NULL
    resource_claim_statuses: list[Raw] | None = None


class _Pod(Struct, gc=False):
    metadata: _Metadata | None = None
    spec: _Spec | None = None
    status: _Status | None = None


_UNCONSTRAINED = parse_unless_oversized(b"null", b"null", b"null", "", {}, stored=True)
_decode = decoder(_Pod)
_decode_tolerations = decoder(Tolerations | None, "spec.tolerations")


def parse_pod(raw: bytes | Raw, keep: Projection | None = None) -> Pod:
    """`keep` says which fields of a bound pod's JSON stay in the record; without it, all do."""
    pod: _Pod = _decode(raw)
    meta, spec, status = pod.metadata or _Metadata(), pod.spec or _Spec(), pod.status or _Status()
    namespace = intern(meta.namespace or "default")
    priority = spec.priority or 0
    if not -(2**31) <= priority < 2**31:
        raise ValueError("spec.priority is out of range")

    owner_kind = owner_uid = ""
    for owner in meta.owner_references or ():
        if owner.controller:
            owner_kind, owner_uid = shared(owner.kind), shared(owner.uid or f"{namespace}/{owner.kind}/{owner.name}")

    ready = resize_infeasible = False
    scheduled = None
    for condition in status.conditions or ():
        if condition.type == "Ready":
            ready = condition.status == "True"
        elif condition.type == "PodScheduled" and condition.status == "True":
            scheduled = condition.last_transition_time
        elif condition.type == "PodResizePending":
            resize_infeasible = condition.reason == "Infeasible" and bool(spec.node_name)

    labels = shared_labels(bytes(meta.labels))
    selector, terms, spread = bytes(spec.node_selector), bytes(spec.affinity), bytes(spec.topology_spread_constraints)
    if selector == terms == spread == b"null":
        affinity, neighbours = _UNCONSTRAINED
    else:
        affinity, neighbours = parse_unless_oversized(selector, terms, spread, namespace, labels, stored=bool(meta.uid))
    claims, volumes = parse_volumes(meta.name, spec.volumes) if spec.volumes else ((), NO_INLINE_VOLUMES)
    if keep is None or not spec.node_name:
        kept = bytes(raw)
    elif keep.paths:
        kept = shared(keep(bytes(raw)))
    else:
        kept = b"{}"
    # By position: so many keywords go through a dict, which takes a fifth of the time to read a pod.
    return Pod(
        meta.uid or f"{namespace}/{meta.name}",
        namespace,
        meta.name,
        labels,
        owner_kind,
        owner_uid,
        intern(spec.scheduler_name or "default-scheduler"),
        priority,
        intern(spec.priority_class_name),
        _requests(spec, status, resize_infeasible),
        _host_ports(spec),
        _tolerations(bytes(spec.tolerations)),
        affinity,
        neighbours,
        claims,
        volumes,
        parse_pod_claims(spec.resource_claims, status.resource_claim_statuses),
        _unchecked(spec, neighbours),
        bool(spec.scheduling_gates),  # gated
        shared(spec.scheduling_group.pod_group_name) if spec.scheduling_group else "",
        intern(spec.node_name),
        status.nominated_node_name,
        ready,
        meta.deletion_timestamp is not None,  # terminating
        status.phase in ("Succeeded", "Failed"),  # finished
        _unix_time(meta.creation_timestamp),  # created
        _unix_time(scheduled),
        _unix_time(status.start_time),  # started
        kept,  # raw
    )


@lru_cache(
    maxsize=256
)  # Most pods are created, scheduled and started in one second, so one number serves for all three.
def _unix_time(time: datetime | None) -> float | None:
    return time.timestamp() if time else None


@memoized(parsed_size)
def _tolerations(raw: bytes) -> Tolerations:
    return _decode_tolerations(raw) or ()


def _requests(spec: _Spec, status: _Status, resize_infeasible: bool) -> Requests:
    statuses, own_status = {}, None
    if spec.node_name:
        own_status = bytes(status.resources), bytes(status.allocated_resources)
        for each in (*(status.container_statuses or ()), *(status.init_container_statuses or ())):
            statuses[each.name] = (bytes(each.resources), bytes(each.allocated_resources))
    containers = [(bytes(each.resources), statuses.get(each.name)) for each in spec.containers or ()]
    init_containers = [
        ((bytes(each.resources), statuses.get(each.name)), each.restart_policy == "Always")
        for each in spec.init_containers or ()
    ]
    whole_pod = bytes(spec.resources), own_status
    return pod_requests(tuple(containers), tuple(init_containers), whole_pod, bytes(spec.overhead), resize_infeasible)


def _host_ports(spec: _Spec) -> tuple[HostPort, ...]:
    containers = spec.containers or []
    if spec.init_containers:
        containers = containers + [each for each in spec.init_containers if each.restart_policy == "Always"]
    ports = []
    for container in containers:
        for port in container.ports or ():
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number > 0:
                ports.append(HostPort(port.protocol or "TCP", number, port.host_ip or ANY_ADDRESS))
    return tuple(ports)


def _unchecked(spec: _Spec, neighbours: Neighbours) -> tuple[str, ...]:
    found = []
    if spec.volumes and any(volume.keys() - _PLAIN_VOLUMES for volume in spec.volumes):
        found.append("volumes")
    if neighbours.affinity or neighbours.anti_affinity:
        found.append("pod affinity")
    if neighbours.spread:
        found.append("topology spread")
    if spec.resource_claims:
        found.append("resource claims")
    return tuple(found)
