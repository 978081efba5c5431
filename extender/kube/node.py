"""The node record."""

import re
from sys import intern

from msgspec import Raw, Struct

from extender.kube.labels import Labels
from extender.kube.meta import LabelMap, decoder
from extender.kube.quantity import parse_quantity, scheduler_units
from extender.kube.resources import ResourceList
from extender.kube.taints import Taints

# Wider than the API's rule, and nothing that JSON escapes: replies quote these names as they are.
_NAME = re.compile(r"[!#-\[\]-~]{1,253}")


class Node(Struct, gc=False, kw_only=True):
    name: str
    labels: Labels
    taints: Taints
    unschedulable: bool
    conditions: tuple[tuple[str, str], ...]  # type, status
    allocatable: dict[str, int]  # in scheduler units
    addresses: tuple[str, ...]
    raw: bytes


class _Metadata(Struct, gc=False):
    name: str = ""
    labels: LabelMap | None = None


class _Spec(Struct, gc=False):
    taints: Taints | None = None
    unschedulable: bool = False


class _Condition(Struct, gc=False):
    type: str = ""
    status: str = ""


class _Address(Struct, gc=False):
    address: str = ""


class _Status(Struct, gc=False):
    allocatable: ResourceList | None = None
    capacity: ResourceList | None = None
    conditions: list[_Condition] | None = None
    addresses: list[_Address] | None = None


class _Node(Struct, gc=False):
    metadata: _Metadata
    spec: _Spec | None = None
    status: _Status | None = None


_decode = decoder(_Node)


def parse_node(raw: bytes | Raw) -> Node:
    node: _Node = _decode(raw)
    spec, status = node.spec or _Spec(), node.status or _Status()
    if not _NAME.fullmatch(node.metadata.name):
        raise ValueError(f"{node.metadata.name[:300]!r} is not a node name")
    # The API server fills in a missing allocatable from the capacity.
    allocatable = status.allocatable or status.capacity or {}
    return Node(
        name=intern(node.metadata.name),
        labels={intern(key): intern(value or "") for key, value in (node.metadata.labels or {}).items()},
        taints=spec.taints or (),
        unschedulable=spec.unschedulable,
        conditions=tuple((intern(each.type), intern(each.status)) for each in status.conditions or ()),
        allocatable={
            intern(name): scheduler_units(name, parse_quantity(amount)) for name, amount in allocatable.items()
        },
        addresses=tuple(each.address for each in status.addresses or ()),
        raw=bytes(raw),
    )
