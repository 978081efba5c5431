"""The pod that a manifest would lead to, with what controllers and the API server add on the way."""

from collections.abc import Mapping
from typing import Any

import orjson

from extender.kube.objects import PriorityClass
from extender.kube.pod import SYSTEM_CRITICAL, Pod, parse_pod

DIRECT_OWNERS = {"Deployment": "ReplicaSet", "CronJob": "Job"}
SYSTEM_CLASSES = {"system-cluster-critical": SYSTEM_CRITICAL, "system-node-critical": SYSTEM_CRITICAL + 1000}
_LOST_NODE = ("not-ready", "unreachable")
_DAEMON_IGNORES = ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")


def pod_from_manifest(raw: bytes, priority_classes: Mapping[str, PriorityClass]) -> Pod:
    """From a Pod, or anything with a pod template. Raises one of UNREADABLE."""
    try:
        pod = _pod_in(orjson.loads(raw))
        _apply_defaults(pod, priority_classes)
        return parse_pod(orjson.dumps(pod))
    except (AttributeError, KeyError, TypeError):
        raise ValueError("it does not have the shape of a pod or a pod template") from None


def has_pod(manifest: dict[str, Any]) -> bool:
    return _template(manifest) is not None


def _template(value: Any) -> dict[str, Any] | None:
    for _ in range(6):
        if not isinstance(value, dict):
            break
        if isinstance(spec := value.get("spec"), dict) and "containers" in spec:
            return value
        value = value.get("template") or value.get("jobTemplate") or spec
    return None


def _pod_in(manifest: dict[str, Any]) -> dict[str, Any]:
    template = _template(manifest)
    if template is None:
        raise ValueError("it is neither a Pod with containers, nor has a pod template")
    if template is manifest:
        return manifest
    kind, meta = manifest.get("kind", ""), manifest.get("metadata") or {}
    own = _identity(meta)
    if (owner := DIRECT_OWNERS.get(kind, kind)) and kind != "PodTemplate":
        uid = meta.get("uid", "") if owner == kind else ""
        own["ownerReferences"] = [{"kind": owner, "name": own["name"], "uid": uid, "controller": True}]
    pod = {"metadata": (template.get("metadata") or {}) | own, "spec": template["spec"]}
    if kind == "StatefulSet":
        for claim in manifest["spec"].get("volumeClaimTemplates") or ():
            name = (claim.get("metadata") or {}).get("name", "")
            volume = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{own['name']}-0"}}
            pod["spec"]["volumes"] = [*(pod["spec"].get("volumes") or ()), volume]
    if kind == "DaemonSet":
        scheduling = (*_DAEMON_IGNORES, *(["network-unavailable"] if pod["spec"].get("hostNetwork") else []))
        added = [_toleration(key, "NoExecute") for key in _LOST_NODE] + [
            _toleration(key, "NoSchedule") for key in scheduling
        ]
        pod["spec"]["tolerations"] = [*added, *(pod["spec"].get("tolerations") or ())]
    return pod


def _apply_defaults(pod: dict[str, Any], priority_classes: Mapping[str, PriorityClass]) -> None:
    meta, spec = pod.setdefault("metadata", {}), pod["spec"]
    meta |= _identity(meta)
    if "resourceVersion" in meta:
        return  # It has been through an API server.
    if not meta.get("uid"):
        meta["uid"] = f"new {meta['namespace']}/{meta['name']}"
    spec.setdefault("schedulerName", "default-scheduler")
    spec.setdefault("serviceAccountName", "default")
    spec.setdefault("restartPolicy", "Always")
    for container in (*(spec["containers"] or ()), *(spec.get("initContainers") or ())):
        resources = container["resources"] = container.get("resources") or {}
        if limits := resources.get("limits"):
            resources["requests"] = limits | (resources.get("requests") or {})

    tolerations = spec["tolerations"] = list(spec.get("tolerations") or ())
    for default in (_toleration(key, "NoExecute") for key in _LOST_NODE):
        if not any(
            each.get("key") in (default["key"], "", None) and each.get("effect") in ("NoExecute", "", None)
            for each in tolerations
        ):
            tolerations.append(default | {"tolerationSeconds": 300})

    if spec.get("priority") is None:
        defaults = sorted((each.value, each.name) for each in priority_classes.values() if each.global_default)
        if defaults and not spec.get("priorityClassName"):
            spec["priorityClassName"] = defaults[0][1]
        name = spec.get("priorityClassName")
        spec["priority"] = priority_classes[name].value if name in priority_classes else SYSTEM_CLASSES.get(name, 0)


def _identity(meta: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": meta.get("name") or meta.get("generateName") or "pod",
        "namespace": meta.get("namespace") or "default",
    }


def _toleration(key: str, effect: str) -> dict[str, Any]:
    return {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
