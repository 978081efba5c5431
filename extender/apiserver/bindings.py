"""Creating a pod's Binding."""

import asyncio
from collections.abc import Callable, Mapping

from extender.apiserver.client import Api, pod_path
from extender.apiserver.errors import ApiError
from extender.kube.meta import UNREADABLE, identify
from extender.kube.pod import Pod, parse_pod

# With the read that may follow, within the 10 s that the scheduler waits, as `scheduler-config` sets it.
TIMEOUT = 7
_LAST_TRY_NEEDS = 4
_SHORTEST_TIMEOUT = 1


async def create_binding(
    api: Api, pod: Pod, version: str, annotations: Mapping[str, str], hung_up: Callable[[], bool], *, spent: float = 0
) -> None:
    """Bind a pod to its `node_name`. The annotations reach the pod in the same write.

    A Binding can be held up on its way until the scheduler, or another replica's, has given the room away. By then that
    scheduler has as a rule written to the pod's status. So the Binding is only for this `version` of the pod, and is
    repeated for a later one only while the caller still waits for it. The seconds that the bind call has already
    `spent` come off its time.
    """
    # The UID keeps a recreated pod of the same name from being bound.
    metadata = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid, "annotations": annotations}
    binding = {"apiVersion": "v1", "kind": "Binding", "target": {"kind": "Node", "name": pod.node_name}}
    path, loop = pod_path(pod.namespace, pod.name), asyncio.get_running_loop()
    deadline = loop.time() + max(TIMEOUT - spent, _SHORTEST_TIMEOUT)
    while True:
        try:
            left = round(deadline - loop.time(), 1)
            query = {"timeout": f"{left}s"}  # So that the server gives up when we do.
            body = binding | {"metadata": metadata | {"resourceVersion": version}}
            await api.call("POST", f"{path}/binding", query=query, body=body, timeout=left, right="create pods/binding")
            return
        except ApiError as error:
            spare = deadline - loop.time() - _LAST_TRY_NEEDS
            if error.status == 429 and 0 < error.retry_after < spare:
                await asyncio.sleep(error.retry_after)
            elif error.status == 409 and spare > 0 and (later := await _version(api, pod, spare)) not in ("", version):
                version = later
            else:
                raise
            if hung_up():
                raise


async def _version(api: Api, pod: Pod, timeout: float) -> str:
    """That of the pod as it is now, if it is still to be bound."""
    try:
        raw = await api.call("GET", pod_path(pod.namespace, pod.name), timeout=timeout, right="get pods")
        now = parse_pod(raw)
    except (ApiError, *UNREADABLE):
        return ""
    return identify(raw).metadata.resource_version if now.uid == pod.uid and not now.node_name else ""
