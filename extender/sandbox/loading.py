"""Loads a snapshot into the sandbox, so that the controllers running there leave it as it was."""

from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool

from extender.sandbox.api import Api, ApiError, Object
from extender.sandbox.restore import Restorer

# In the order in which they depend on each other.
LOADED_KINDS = ("Namespace", "PriorityClass", "Node", "PodDisruptionBudget", "Pod")

# The garbage collector deletes an object whose owner is missing, unless it cannot look that owner up.
_UNSERVED_API = "snapshot.scheduler-extender/v1"

# Nothing is placed by these, and the API server would refuse them: a pod cannot be created with ephemeral containers,
# and support bundles blank out addresses.
_DROPPED = {"ephemeralContainers", "ephemeralContainerStatuses", "podCIDR", "podCIDRs"}
_DROPPED |= {"podIP", "podIPs", "hostIP", "hostIPs"}


def load(api: Api, objects: Sequence[Object]) -> Iterator[tuple[Object, str | None]]:
    """Yields each object of LOADED_KINDS once it is dealt with, and why the API server refused it, if it did."""
    restorer = Restorer(api)

    def attempt(obj: Object) -> tuple[Object, str | None]:
        try:
            if not _is_built_in(obj):
                restorer.restore(_adapted(obj))
        except ApiError as error:
            return obj, str(error)
        except (AttributeError, KeyError, TypeError):
            return obj, f"it does not have the shape of a {obj['kind']}"
        return obj, None

    with ThreadPool(4) as pool:
        for kind in LOADED_KINDS:
            yield from pool.imap(attempt, (obj for obj in objects if obj["kind"] == kind))


def _is_built_in(obj: Object) -> bool:
    return bool(obj["kind"] == "PriorityClass" and obj["metadata"]["name"].startswith("system-"))


def _adapted(obj: Object) -> Object:
    meta, spec, status = dict(obj["metadata"]), _pruned(obj.get("spec")), _pruned(obj.get("status"))
    meta["ownerReferences"] = [
        # A manifest written by hand often gives an owner no UID.
        {"uid": f"{owner.get('kind')}/{owner.get('name')}", **owner, "apiVersion": _UNSERVED_API}
        for owner in meta.get("ownerReferences") or ()
    ]
    if obj["kind"] == "PodDisruptionBudget" and "desiredHealthy" in status:
        # Any other form needs the size of the workload, and without that the budget would allow nothing.
        spec = {"selector": spec.get("selector"), "minAvailable": status["desiredHealthy"]}
    return {**obj, "metadata": meta, "spec": spec, "status": status}


def _pruned(fields: Object | None) -> Object:
    return {key: value for key, value in (fields or {}).items() if key not in _DROPPED}
