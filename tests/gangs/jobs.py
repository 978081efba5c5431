"""Racks of GPU nodes, and the pods of gangs."""

from collections import Counter

from tests.builders import node, pod

GPU, RACK, ZONE = "nvidia.com/gpu", "example.com/rack", "topology.kubernetes.io/zone"
IN_ONE_RACK = {"topology": {"required": RACK}}
PREEMPTING = {**IN_ONE_RACK, "preempt": True}


def rack(name, size, *, gpus=1, zone="z", labels=None, **fields):
    """Nodes named after it: a0, a1 and so on."""
    labels = {RACK: name, ZONE: zone, **(labels or {})}
    return [node(f"{name}{i}", cpu=64, allocatable={GPU: str(gpus)}, labels=labels, **fields) for i in range(size)]


def member(gang, index, size, *, gpus=1, annotations=None, labels=None, **fields):
    annotations = {"scheduler-extender/gang": gang, "scheduler-extender/gang-size": str(size), **(annotations or {})}
    labels = {"job": gang, **(labels or {})}
    return pod(f"{gang}-{index}", requests={GPU: gpus}, annotations=annotations, labels=labels, **fields)


def job(gang, size, *, on=None, **fields):
    """Pending, or with `on` running on those nodes."""
    return [member(gang, index, size, **fields, **({"node": on[index]} if on else {})) for index in range(size)]


def filler(where, *, gpus=1, name=None, **fields):
    return pod(name or f"on-{where}", node=where, requests={GPU: gpus}, **fields)


def single(name="p", *, gpus=1, **fields):
    return pod(name, requests={GPU: gpus}, **fields)


def repelling(gang):
    term = {"labelSelector": {"matchLabels": {"job": gang}}, "topologyKey": "kubernetes.io/hostname"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def name_of(obj):
    return obj["metadata"]["name"]


def racks_of(nodes):
    return dict(Counter(name[0] for name in nodes if name))
