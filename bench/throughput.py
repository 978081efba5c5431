"""Pods a second under the real kube-scheduler, API server and etcd."""

import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import orjson

from bench import servers
from bench.results import Row
from bench.workload import POLICY, large, read_objects
from extender.protocol.scheduler_config import scheduler_config
from extender.sandbox.api import UNREACHABLE
from extender.sandbox.controlplane import ControlPlane
from extender.sandbox.restore import Restorer

ROUNDS = 5
NONE, SHORTLIST, PLAIN, NO_OP = "no extender", "shortlist", "no shortlist", "no-op in Go"


class Offering(NamedTuple):
    label: str
    percentage: int  # percentageOfNodesToScore, where 0 is the scheduler's default
    pods: int  # in a run, so that each lasts a few seconds
    extenders: tuple[str, ...]
    goal: float


OFFERINGS = (
    Offering("all offered", 100, 100, (NONE, SHORTLIST, PLAIN), 0.9),
    Offering("default sampling", 0, 300, (NONE, SHORTLIST, NO_OP), 0.7),
)


class Run(NamedTuple):
    rate: float
    scheduler_cpu_ms: float
    extender_cpu_ms: float


class Binds:
    """Follows the pods of one run at a time, and takes a reading at its first bind and at its last."""

    def __init__(self, api):
        self._left, self._read, self.readings = set(), None, []
        threading.Thread(target=self._follow, args=[api], daemon=True).start()

    def expect(self, names, read):
        self._read, self.readings, self._left = read, [], set(names)

    def _follow(self, api):
        try:
            while True:
                for _, pod in api.follow("Pod"):
                    if pod["spec"].get("nodeName") and pod["metadata"]["name"] in self._left:
                        self._left.remove(pod["metadata"]["name"])
                        if not (self.readings and self._left):
                            self.readings.append(self._read())
        except UNREACHABLE:
            pass  # the control plane has been stopped


def _config(offering, extender):
    config = scheduler_config(percentage_of_nodes=offering.percentage, **({"url": extender.url} if extender else {}))
    if not isinstance(extender, servers.Extender):
        config["extenders"][0] |= {"preemptVerb": "", "bindVerb": ""}
    return config | {"clientConnection": {"qps": 5000, "burst": 5000}} | ({} if extender else {"extenders": []})


@contextmanager
def _paused(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def _load(api, workload):
    """Create the nodes and the mesh agents that the policy waits for. Returns how many pods that is."""
    objects = [
        orjson.loads(raw)
        for header, raw in read_objects(workload.cluster)
        if header.kind == "Node" or header.metadata.namespace == "istio-system"
    ]
    with ThreadPoolExecutor(4) as threads:
        return sum(item["kind"] == "Pod" for item in threads.map(Restorer(api).restore, objects))


def _run(plane, offering, extender, binds, names):
    """`extender` is None for a run without one."""
    started = Future()  # The first bind may come a moment before the start returns.

    def read():
        return time.monotonic(), servers.cpu_seconds(started.result()), extender.cpu_seconds() if extender else 0

    def bound_by_extender():
        return extender.metric("extender_binds_total", '"success"')

    it_binds = isinstance(extender, servers.Extender)
    before = bound_by_extender() if it_binds else 0
    binds.expect(names, read)
    with plane.start_scheduler(_config(offering, extender)) as scheduler:
        started.set_result(scheduler)
        scheduler.wait_until(lambda: len(binds.readings) == 2, timeout=300)
        if it_binds:
            scheduler.wait_until(lambda: bound_by_extender() - before == len(names))
    seconds, *cpu = ((last - first) / (len(names) - 1) for first, last in zip(*binds.readings, strict=True))
    return Run(1 / seconds, *(1000 * each for each in cpu))


def _runs(workload):
    # Without an extender any pod may go into team-a's small pool, which would leave that team's own pods without room.
    pods = (turn.pod for turn in workload.turns() if turn.pod["metadata"]["namespace"] != "team-a")
    runs = {(offering, name): [] for offering in OFFERINGS for name in offering.extenders}
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as plane, ExitStack() as stack:
        known, restorer, binds = _load(plane.api, workload), Restorer(plane.api), Binds(plane.api)
        extenders = {
            name: stack.enter_context(
                servers.extender("--kubeconfig", plane.kubeconfig, policy=policy, name=name.replace(" ", "-"))
            )
            for name, policy in ((SHORTLIST, servers.with_shortlist(POLICY)), (PLAIN, POLICY))
        }
        callees = extenders | {NO_OP: stack.enter_context(servers.baseline("-noop=100"))}
        for number in range(ROUNDS):
            for offering, name in reversed(runs) if number % 2 else runs:
                names = [restorer.restore(pod)["metadata"]["name"] for pod in islice(pods, offering.pods)]
                known += len(names)
                with ExitStack() as idle:
                    for other, extender in extenders.items():
                        extender.wait_for_pods(known)
                        if other != name:
                            idle.enter_context(_paused(extender))
                    runs[offering, name].append(run := _run(plane, offering, callees.get(name), binds, names))
                print(f"  {offering.label}, {name}: {_describe([run])}", file=sys.stderr)
    return runs


def _describe(runs):
    rate, scheduler_ms, extender_ms = map(median, zip(*runs, strict=True))
    rates = [run.rate for run in runs]
    spread = f" ({min(rates):.0f} to {max(rates):.0f})" if len(runs) > 1 else ""
    cpu = f"scheduler {scheduler_ms:.1f} ms" + (f", extender {extender_ms:.1f} ms" if extender_ms else "")
    return f"{rate:.0f} a second{spread}; CPU a pod: {cpu}"


def scheduler_5000(seed):
    """Pods a second under the real scheduler with 5,000 nodes, against the same scheduler with no extender.

    The pods are created, a scheduler is started, and the rate is taken from the first bind to the last, as is the CPU
    time of the scheduler and of the extender. The scheduler's client is not rate-limited. It either offers every
    feasible node, with 100 pods a run, or samples as it does by default, with 300. The cluster holds the nodes, the
    mesh agents and the pods of earlier runs. The set-ups take turns, five times, and a figure is their median.

    The extender runs policy.yaml, with `shortlist: 100` or without. It has all four verbs, as `extender
    scheduler-config` prints them, so it also binds. It is paused during the runs that do not call it.

    The no-op is baseline.go, passing on the first 100 names and scoring none. It watches nothing and does not bind. So
    it shows what the two calls cost the scheduler, whichever extender answers them.
    """
    runs = _runs(large(seed))
    for (offering, name), each in runs.items():
        measure, values = f"Pods a second, {offering.label}, {name}", {"runs": [run._asdict() for run in each]}
        share = median(run.rate for run in each) / median(run.rate for run in runs[offering, NONE])
        figure = _describe(each) if name == NONE else f"{share:.2f} of no extender: {_describe(each)}"
        goal, met = (f"at least {offering.goal}", share >= offering.goal) if name == SHORTLIST else ("", None)
        yield Row(measure, figure, goal, met, values)
