"""Creates objects as they were in another cluster, with the status and surroundings that a plain create would lack."""

import time

from extender.sandbox.api import Api, ApiError, Object

_KEPT_METADATA = ("name", "namespace", "generateName", "labels", "annotations", "ownerReferences")


class Restorer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._present: set[tuple[str, str]] = set()
        self._default_priority = 0

    def restore(self, obj: Object) -> Object:
        """Returns the object as the API server now holds it, with a new UID."""
        kind, meta = obj["kind"], obj["metadata"]
        namespace = meta.get("namespace") or "default"
        fresh = {**obj, "metadata": {key: meta[key] for key in _KEPT_METADATA if key in meta}}
        if kind not in ("Node", "Namespace", "PriorityClass"):
            self._ensure({"kind": "Namespace", "metadata": {"name": namespace}})
        if kind == "Pod":
            fresh["spec"] = self._with_priority_class(obj["spec"])
        held = self._create(fresh)
        name = held["metadata"]["name"]
        if kind == "PriorityClass" and held.get("globalDefault"):
            self._default_priority = held["value"]
        if kind in ("Pod", "PodDisruptionBudget") and obj.get("status") not in (None, {}, {"phase": "Pending"}):
            # The API server derives the class itself, and refuses another.
            status = {key: value for key, value in obj["status"].items() if key != "qosClass"}
            try:
                held = self._api.patch(kind, name, {"status": status}, namespace, status=True)
            except ApiError:
                self._api.delete(kind, name, namespace)  # Without its status, a finished pod would run again.
                raise
        if kind == "Pod" and meta.get("deletionTimestamp"):
            held = self._api.delete(kind, name, namespace, grace=meta.get("deletionGracePeriodSeconds") or 30)
        return held

    def _with_priority_class(self, spec: Object) -> Object:
        """A pod's priority can only come from a PriorityClass, so one that is missing is made up from the pod."""
        priority, policy = spec.get("priority"), spec.get("preemptionPolicy") or "PreemptLowerPriority"
        is_default = priority in (None, self._default_priority) and policy == "PreemptLowerPriority"
        if is_default and not spec.get("priorityClassName"):
            return spec
        priority = priority or 0
        name = spec.get("priorityClassName") or f"priority-{priority}{'-never' if policy == 'Never' else ''}"
        if not name.startswith("system-"):
            self._ensure(
                {"kind": "PriorityClass", "metadata": {"name": name}, "value": priority, "preemptionPolicy": policy}
            )
        return {**spec, "priorityClassName": name}

    def _ensure(self, obj: Object) -> None:
        key = obj["kind"], obj["metadata"]["name"]
        if key in self._present:
            return
        try:
            self._api.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise
        self._present.add(key)

    def _create(self, obj: Object) -> Object:
        deadline = time.monotonic() + 10
        while True:
            try:
                return self._api.create(obj)
            except ApiError as error:
                if error.status == 409 and obj["kind"] == "Namespace":
                    return self._api.patch("Namespace", obj["metadata"]["name"], {"metadata": obj["metadata"]})
                # Admission learns of a new PriorityClass through a watch, so a moment late.
                if "no PriorityClass with name" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
