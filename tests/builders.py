"""Kubernetes objects as plain dicts, with only what a test names. Other keywords go into `spec` as written."""

import uuid

STARTED = "2024-01-01T00:00:00Z"


def uid(name, namespace="default"):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}"))


def node(
    name,
    *,
    cpu="4",
    memory="16Gi",
    pods=110,
    allocatable=None,
    labels=None,
    annotations=None,
    taints=(),
    conditions=None,
    **spec,
):
    """A Ready node. Taints are written as for kubectl, conditions as {"Ready": "False"}."""
    resources = {"cpu": str(cpu), "memory": str(memory), "pods": str(pods), **(allocatable or {})}
    statuses = {"Ready": "True", **(conditions or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _present(
            name=name,
            uid=uid(name, ""),
            labels={"kubernetes.io/hostname": name, **(labels or {})},
            annotations=annotations,
        ),
        "spec": {**_present(taints=[taint(text) for text in taints] or None), **spec},
        "status": {
            "capacity": dict(resources),
            "allocatable": resources,
            "conditions": [{"type": kind, "status": status} for kind, status in statuses.items()],
        },
    }


def pod(
    name,
    *,
    namespace="default",
    cpu=None,
    memory=None,
    requests=None,
    node=None,
    labels=None,
    annotations=None,
    owner=None,
    tolerations=(),
    phase=None,
    ready=True,
    started=STARTED,
    terminating=False,
    **spec,
):
    """A pending pod, or with `node` one that is Running there. `owner` is written "ReplicaSet/web"."""
    metadata = _present(
        name=name, namespace=namespace, uid=uid(name, namespace), labels=labels, annotations=annotations
    )
    if owner:
        kind, owner_name = owner.split("/")
        reference = {"apiVersion": "batch/v1" if kind == "Job" else "apps/v1", "kind": kind, "name": owner_name}
        metadata["ownerReferences"] = [{**reference, "uid": uid(owner, namespace), "controller": True}]
    if terminating:
        metadata |= {"deletionTimestamp": STARTED, "deletionGracePeriodSeconds": 30}
    status = {"phase": phase or ("Running" if node else "Pending")}
    if node:
        is_ready = ready and status["phase"] == "Running"
        status["startTime"] = started
        status["conditions"] = [
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": started},
            {"type": "Ready", "status": str(is_ready), "lastTransitionTime": started},
        ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "containers": [container(cpu=cpu, memory=memory, requests=requests)],
            **_present(nodeName=node, tolerations=[toleration(text) for text in tolerations] or None),
            **spec,
        },
        "status": status,
    }


def container(name="main", *, cpu=None, memory=None, requests=None, **fields):
    wanted = {key: str(value) for key, value in {**_present(cpu=cpu, memory=memory), **(requests or {})}.items()}
    # The API server wants a limit equal to the request for whatever cannot be overcommitted.
    limits = {key: value for key, value in wanted.items() if "/" in key or key.startswith("hugepages-")}
    resources = _present(requests=wanted or None, limits=limits or None)
    return {"name": name, "image": "example.com/app", "resources": resources, **fields}


def namespace(name, *, labels=None):
    metadata = {"name": name, "uid": uid(name, ""), "labels": {"kubernetes.io/metadata.name": name, **(labels or {})}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def priority_class(name, value, *, annotations=None, **fields):
    metadata = _present(name=name, uid=uid(name, ""), annotations=annotations)
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": value,
        **fields,
    }


def budget(name, labels, *, allowed=0, namespace="default", **status):
    """A PodDisruptionBudget over the pods with these labels. Other keywords go into its status."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": namespace, "uid": uid(name, namespace), "generation": 1},
        "spec": {"selector": _present(matchLabels=labels or None), "maxUnavailable": allowed},
        "status": {"observedGeneration": 1, "disruptionsAllowed": allowed, **status},
    }


def taint(text):
    """From `key:Effect` or `key=value:Effect`. A dict stays as it is."""
    if isinstance(text, dict):
        return text
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return _present(key=key or None, value=value or None, effect=effect or None)


def toleration(text):
    """From `key`, `key:Effect` or `key=value:Effect`; the empty string tolerates everything."""
    if isinstance(text, dict):
        return text
    return {**taint(text), "operator": "Equal" if "=" in text else "Exists"}


def _present(**fields):
    return {key: value for key, value in fields.items() if value is not None}
