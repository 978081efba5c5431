"""One test's use of a control plane. All that it starts ends with the test."""

import contextlib
import os
import subprocess

from extender.protocol.scheduler_config import scheduler_config
from extender.sandbox import binaries
from extender.sandbox.api import ApiError
from extender.sandbox.kubelet import Kubelet
from extender.sandbox.process import reserved_port
from extender.sandbox.restore import Restorer
from tests.harness.etcd import Etcd
from tests.harness.extender import Extender
from tests.harness.waiting import TIMEOUT, wait_until


class Cluster:
    """Pods are named "web" (in the default namespace) or "shop/web"."""

    def __init__(self, plane, directory):
        self.plane = plane
        self.directory = directory
        self.version = plane.version
        self.api = plane.api
        self.etcd = Etcd(plane.etcd_url)
        self._restorer = Restorer(plane.api)
        self._stack = contextlib.ExitStack()
        self._processes = []

    def __enter__(self):
        self._revision = self.etcd.revision()
        return self

    def __exit__(self, *exception):
        # pytest shows what is printed here when the test has failed.
        for process in self._processes:
            print(f"--- {process.name} ({process.log})", *process.output().splitlines()[-25:], sep="\n")
        self._stack.close()
        if not self.plane.api_server.running:
            self.plane.start_api_server()
        self.wipe()

    def wipe(self):
        """Deletes every object that was created during the test."""
        self.etcd.delete_created_after(self._revision)
        self._restorer = Restorer(self.api)

        def cached(kind):  # what a scheduler that started now would be told
            return self.api.items(kind, resourceVersion="0")

        wait_until(lambda: not cached("Pod") and not cached("Node"), "the API server to notice the wipe")

    # Starting things

    def enter(self, context):
        """Keeps a context manager, such as a Process, open until the test ends."""
        return self._stack.enter_context(context)

    def port(self):
        return self.enter(reserved_port())

    def start(self, policy=None, *flags, scheduler_flags=()):
        """An extender, and a scheduler that calls it. Returns the extender."""
        extender = self.start_extender(policy, *flags)
        self.start_scheduler(scheduler_config(url=extender.url), *scheduler_flags)
        return extender

    def start_extender(self, policy=None, *flags, kubeconfig=None, **options):
        source = ("--kubeconfig", kubeconfig or self.plane.kubeconfig)
        extender = self.enter(Extender(self.directory, *source, *flags, policy=policy, **options))
        self._processes.append(extender.process)
        return extender

    def start_scheduler(self, config, *flags, **options):
        return self._adopt(self.plane.start_scheduler(config, *flags, **options))

    def start_controller_manager(self):
        return self._adopt(self.plane.start_controller_manager())

    def start_kubelet(self, *, delay=0):
        return self.enter(Kubelet(self.api, delay=delay))

    def _adopt(self, process):
        self._processes.append(process)
        return self.enter(process)

    # Changing things

    def create(self, *objects):
        """Creates them in order, with their status, and any namespace or priority class that they need."""
        return [self._restorer.restore(obj) for obj in objects]

    def delete_pod(self, pod, *, grace=0):
        self.api.delete("Pod", *_name_and_namespace(pod), grace=grace)

    def set_ready(self, pod, ready=True):
        name, namespace = _name_and_namespace(pod)
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        self.api.patch("Pod", name, {"status": status}, namespace, status=True)

    def kubectl(self, *args, input=None):
        """Returns what it printed; fails the test if it fails."""
        command = [binaries.find("kubectl", self.version), f"--cache-dir={self.plane.directory}/kubectl", *args]
        env = {**os.environ, "KUBECONFIG": str(self.plane.kubeconfig)}
        done = subprocess.run(command, input=input, env=env, capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == 0, done.stderr
        return done.stdout

    # Looking

    def pod(self, pod):
        """The Pod, or None if it is gone."""
        try:
            return self.api.get("Pod", *_name_and_namespace(pod))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def node_of(self, pod):
        return self.api.get("Pod", *_name_and_namespace(pod))["spec"].get("nodeName")

    def placements(self, namespace=None, **query):
        """The node of each pod, by the pod's bare name; None for one that is pending."""
        return {p["metadata"]["name"]: p["spec"].get("nodeName") for p in self.api.items("Pod", namespace, **query)}

    def is_evicted(self, pod):
        found = self.pod(pod)
        return found is None or "deletionTimestamp" in found["metadata"]

    def refusal(self, pod):
        """The message of the pod's PodScheduled=False condition, or the empty string."""
        conditions = self.api.get("Pod", *_name_and_namespace(pod))["status"].get("conditions", ())
        return "".join(
            c.get("message", "") for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False")
        )

    def events(self, pod=None, *, reason=None):
        """The messages of the events about one pod, or about anything."""
        name, namespace = _name_and_namespace(pod) if pod else (None, None)
        fields = {"involvedObject.name": name, "reason": reason}
        selector = ",".join(f"{key}={value}" for key, value in fields.items() if value)
        return [event["message"] for event in self.api.items("Event", namespace, fieldSelector=selector)]

    # Waiting

    def wait_bound(self, pod, **options):
        """Returns the name of its node."""
        __tracebackhide__ = True
        try:
            return wait_until(lambda: self.node_of(pod), f"{pod} to be bound", **options)
        except AssertionError as error:
            raise AssertionError(f"{error}; its condition says: {self.refusal(pod)!r}") from None

    def wait_all_bound(self, namespace=None, **options):
        """Returns `placements()`."""
        __tracebackhide__ = True

        def none_pending():
            return not self.api.items("Pod", namespace, fieldSelector="spec.nodeName=", limit="1")

        wait_until(none_pending, "every pod to be bound", **{"interval": 0.2, **options})
        return self.placements(namespace)

    def wait_refused(self, pod, text="", **options):
        """Returns the pod's refusal once that holds the text. Fails at once if the pod is bound instead."""
        __tracebackhide__ = True

        def refused():
            assert not (node := self.node_of(pod)), f"{pod} was bound to {node}"
            return message if text in (message := self.refusal(pod)) else None

        try:
            return wait_until(refused, f"{pod} to be refused with {text!r}", **options)
        except AssertionError as error:
            raise AssertionError(f"{error}; its condition says: {self.refusal(pod)!r}") from None

    def wait_event(self, pod, reason, text="", **options):
        """Returns the message of the first such event that holds the text."""
        __tracebackhide__ = True

        def found():
            return next((message for message in self.events(pod, reason=reason) if text in message), None)

        return wait_until(found, f"a {reason} event about {pod} with {text!r}", **options)


def _name_and_namespace(pod):
    namespace, _, name = pod.rpartition("/")
    return name, namespace or "default"
