"""A scenario on a real control plane. The benchmark plays the kubelets, and learns of evictions from a watch."""

import queue
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import reduce
from multiprocessing.pool import ThreadPool
from typing import NamedTuple

from bench import servers
from bench.preemption.scenario import Size
from extender.protocol.scheduler_config import scheduler_config
from extender.sandbox.api import UNREACHABLE, ApiError
from extender.sandbox.controlplane import ControlPlane
from extender.sandbox.restore import Restorer
from extender.support.errors import ExtenderError

# A second of the trace is written as two minutes, so that tasks barely age while the benchmark runs.
STRETCH = 120
GIVE_UP = 10  # Seconds after which a pod that is refused and not nominated counts as not placed.
PATIENCE = 120
_LOW, _HIGH = 0, 1000


class Outcome(NamedTuple):
    evicted: list[str]
    unplaced: list[str]


class Trial:
    def __init__(self, plane, scenario):
        self._plane, self._api, self._scenario = plane, plane.api, scenario
        self._restorer = Restorer(plane.api)
        self._epoch = time.time()
        self._absent = set(scenario.running)
        self._free, self._stopping, self._uids = {}, {}, set()
        self._events = queue.SimpleQueue()

    @classmethod
    @contextmanager
    def start(cls, scenario):
        with ControlPlane(servers.scratch("preemption")) as plane:
            trial = cls(plane, scenario)
            trial._create(_node(name, size) for name, size in scenario.nodes.items())
            threading.Thread(target=trial._watch, daemon=True).start()
            yield trial

    def run(self, policy):
        """From the scenario's start, with a new scheduler. Without a policy it has no extender."""
        self._reset()
        with ExitStack() as stack:
            config = scheduler_config()
            if policy:
                source = ("--kubeconfig", self._plane.kubeconfig)
                extender = stack.enter_context(servers.extender(*source, policy=policy, name="preemption-extender"))
                extender.wait_for_pods(len(self._scenario.running))
                config = scheduler_config(url=extender.url)
            else:
                del config["extenders"]
            stack.enter_context(self._plane.start_scheduler(config))
            unplaced = [task.name for task in self._scenario.preemptors if not self._send(task)]
            if policy:
                # The watch can show the last pod bound before its bind call is answered. If the scheduler were stopped
                # then, the extender would count the reply that it cannot send as an error.
                extender.wait_for_binds(len(self._scenario.preemptors) - len(unplaced))
        # What counts is the API server's word, whoever chose the victims and whether or not they were needed.
        pods = [pod["metadata"] for pod in self._api.items("Pod")]
        alive = {meta["name"] for meta in pods if "deletionTimestamp" not in meta}
        self._absent = self._scenario.running.keys() - alive
        return Outcome(sorted(self._absent), unplaced)

    def _reset(self):
        for pod in self._api.items("Pod"):
            if (name := pod["metadata"]["name"]) in self._absent or name not in self._scenario.running:
                self._api.delete("Pod", name)
        self._create(self._running(self._scenario.running[name]) for name in sorted(self._absent))
        self._free = dict(self._scenario.nodes)
        for task in self._scenario.running.values():
            self._free[task.node] = self._free[task.node].plus(task.size, -1)
        self._stopping = {}
        self._uids = {pod["metadata"]["uid"] for pod in self._api.items("Pod")}

    def _send(self, task):
        """Whether the pod was placed. Its victims end together, once enough of them have been told to."""
        uid = self._restorer.restore(_pod(task, _HIGH))["metadata"]["uid"]
        nominated, refused = None, False
        while pod := self._next_event(GIVE_UP if refused else PATIENCE):
            meta, status = pod["metadata"], pod["status"]
            if meta["uid"] == uid:
                if node := pod["spec"].get("nodeName"):
                    self._free[node] = self._free[node].plus(task.size, -1)
                    self._end(list(self._stopping.values()))
                    return True
                nominated = status.get("nominatedNodeName")
                refused = nominated not in self._free and bool(status.get("conditions"))
            elif meta["uid"] in self._uids and "deletionTimestamp" in meta:
                self._uids.remove(meta["uid"])
                self._stopping[meta["name"]] = self._scenario.running[meta["name"]]
            if nominated in self._free:
                victims = [each for each in self._stopping.values() if each.node == nominated]
                if reduce(Size.plus, [each.size for each in victims], self._free[nominated]).holds(task.size):
                    self._end(victims)
        if not refused:
            raise ExtenderError(f"{task.name} was neither placed nor refused; see {self._plane.directory}")
        self._api.delete("Pod", task.name)
        return False

    def _end(self, victims):
        for victim in victims:
            self._api.delete("Pod", victim.name)
            self._free[victim.node] = self._free[victim.node].plus(victim.size)
            del self._stopping[victim.name]

    def _next_event(self, timeout):
        with suppress(queue.Empty):
            return self._events.get(timeout=timeout)

    def _watch(self):
        with suppress(*UNREACHABLE, ApiError):  # The control plane has ended.
            while True:
                for _, pod in self._api.follow("Pod"):
                    self._events.put(pod)

    def _create(self, objects):
        with ThreadPool(2) as pool:
            pool.map(self._restorer.restore, objects)

    def _running(self, task):
        pod = _pod(task, _LOW)
        pod["spec"]["nodeName"] = task.node
        started = datetime.fromtimestamp(int(self._epoch - task.seconds * STRETCH), UTC)
        return {**pod, "status": {"phase": "Running", "startTime": started.isoformat()}}


def _resources(size):
    gpus = {"nvidia.com/gpu": str(size.gpus)} if size.gpus else {}
    return {"cpu": f"{size.millicores}m", "memory": f"{size.mebibytes}Mi", **gpus}


def _node(name, size):
    resources = {**_resources(size), "pods": "110"}
    return {"kind": "Node", "metadata": {"name": name}, "status": {"capacity": resources, "allocatable": resources}}


def _pod(task, priority):
    container = {"name": "main", "image": "example.com/task", "resources": {"limits": _resources(task.size)}}
    return {"kind": "Pod", "metadata": {"name": task.name}, "spec": {"containers": [container], "priority": priority}}
