"""The API server's own account of a run: every change to a pod or a node, in the order in which etcd took them."""

import json
import ssl
import threading
import time
import urllib.request
from dataclasses import dataclass, field
from datetime import UTC, datetime


@dataclass(frozen=True)
class Pod:
    """Names are never used twice in a run, so a name stands for a UID. CPUs are whole numbers."""

    name: str
    app: str = ""
    cpu: int = 1
    priority: int = 0
    node: str | None = None
    nominated: str | None = None
    terminating: bool = False
    preempted: bool = False  # The scheduler has set its DisruptionTarget condition.
    gang: str = ""
    gang_size: int = 0
    woken_at: str = ""  # It changes in the write with which an extender wakes the pod.

    def __str__(self):
        where = f"on {self.node}" if self.node else f"nominated to {self.nominated}" if self.nominated else "pending"
        marks = [mark for mark in ("preempted", "terminating") if getattr(self, mark)]
        marks += [f"last woken {self.woken_at[11:-1]}"] if self.woken_at and not self.node else []
        return f"pod {self.name} (cpu {self.cpu}, priority {self.priority}) {', '.join([where, *marks])}"


@dataclass(frozen=True)
class Node:
    name: str
    cpu: int = 4
    labels: dict = field(default_factory=dict)
    cordoned: bool = False

    def __str__(self):
        return f"node {self.name}{' cordoned' if self.cordoned else ''}"


@dataclass(frozen=True)
class Change:
    time: float  # When the watch delivered it.
    object: Pod | Node
    deleted: bool = False

    def __str__(self):
        return f"{clock_time(self.time)} {self.object}{', deleted' if self.deleted else ''}"


@dataclass(frozen=True)
class Record:
    changes: list[Change]
    preemptors: dict[str, str]  # For each victim, the pod that the scheduler's Preempted event names.


def clock_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%H:%M:%S.%f")[:-3]


class Recorder:
    """Watches the API server, directly, from when it is entered."""

    def __init__(self, plane):
        self._plane = plane
        self._changes = []  # Each with its resourceVersion.
        self._preempted = []
        self._failures = []
        self._stopped = False

    def __enter__(self):
        version = self._plane.api.request("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
        watches = {
            "pods?": lambda *event: self._note_change(_pod, *event),
            "nodes?": lambda *event: self._note_change(_node, *event),
            "events?fieldSelector=reason=Preempted&": lambda _, event: self._preempted.append(event),
        }
        for query, note in watches.items():
            threading.Thread(target=self._watch, args=[query, version, note], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._stopped = True

    def record(self):
        """All that has happened so far."""
        assert not self._failures, f"the record has a gap: {self._failures}"
        # Both kinds are in one etcd, so their resourceVersions are points in one sequence.
        changes, latest = [], {}
        for _, change in sorted(self._changes, key=lambda each: each[0]):
            if change.deleted or latest.get(change.object.name) != change.object:
                latest[change.object.name] = change.object
                changes.append(change)
        # A later preemptor may name a victim that is already terminating. The first one evicted it.
        newest_first = sorted(self._preempted, key=lambda event: event["eventTime"], reverse=True)
        return Record(changes, {event["involvedObject"]["name"]: event["related"]["name"] for event in newest_first})

    def _note_change(self, parse, kind, obj):
        change = Change(time.time(), parse(obj), kind == "DELETED")
        self._changes.append((int(obj["metadata"]["resourceVersion"]), change))

    def _watch(self, query, version, note):
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self._plane.ca))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        opener.addheaders = [("Authorization", f"Bearer {self._plane.token}")]
        try:
            while not self._stopped:
                with opener.open(f"{self._plane.url}/api/v1/{query}watch=true&resourceVersion={version}") as watch:
                    for event in map(json.loads, watch):
                        if self._stopped:
                            return
                        assert event["type"] != "ERROR", event["object"]
                        version = event["object"]["metadata"]["resourceVersion"]
                        note(event["type"], event["object"])
        except Exception as error:
            self._failures.append(error)


def _pod(obj):
    meta, spec, status = obj["metadata"], obj["spec"], obj["status"]
    reasons = {each.get("reason") for each in status.get("conditions", ()) if each["status"] == "True"}
    return Pod(
        name=meta["name"],
        app=meta["labels"]["app"],
        cpu=int(spec["containers"][0]["resources"]["requests"]["cpu"]),
        priority=spec["priority"],
        node=spec.get("nodeName"),
        nominated=None if "nodeName" in spec else status.get("nominatedNodeName"),
        terminating="deletionTimestamp" in meta,
        preempted="PreemptionByScheduler" in reasons,
        gang=meta.get("annotations", {}).get("scheduler-extender/gang", ""),
        gang_size=int(meta.get("annotations", {}).get("scheduler-extender/gang-size", 0)),
        woken_at=meta.get("annotations", {}).get("scheduler-extender/woken-at", ""),
    )


def _node(obj):
    meta = obj["metadata"]
    cordoned = obj["spec"].get("unschedulable", False)
    return Node(meta["name"], int(obj["status"]["allocatable"]["cpu"]), meta["labels"], cordoned)
