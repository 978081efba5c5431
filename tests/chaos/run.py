"""One run: set up, let workloads and faults loose for a while, wait for the cluster to settle, and judge."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.chaos.checks import stranded_pods
from tests.chaos.faults import FAULTS
from tests.chaos.record import Recorder
from tests.chaos.replicas import Installation
from tests.chaos.report import Report
from tests.chaos.state import replay
from tests.chaos.workloads import WORKLOADS

POD_DELAY = 1  # The seconds that a pod takes to start, and to end.
# Long enough for an election and every backoff, and far short of the scheduler's own retry after five minutes.
SETTLES_WITHIN = 60


def run(cluster, seed, seconds, groups=FAULTS, *, follow_lease):
    return _Run(cluster, seed, follow_lease).play(seconds, groups)


class _Run:
    def __init__(self, cluster, seed, follow_lease):
        self._cluster = cluster
        self._seed = seed
        self._recorder = cluster.enter(Recorder(cluster.plane))
        cluster.start_controller_manager()
        cluster.start_kubelet(delay=POD_DELAY)
        self._installation = Installation(cluster, follow_lease=follow_lease)
        self._over = threading.Event()
        self._faults = []  # When each began or ended, and the words for that.

    def play(self, seconds, groups):
        workloads = []
        for workload in WORKLOADS:
            actions = workload(self._cluster, self._random(workload.__name__))
            workloads.append((next(actions), actions))
            self._settle(quiet=0.3)
        with ThreadPoolExecutor(len(workloads) + len(groups)) as pool:
            try:
                tasks = [pool.submit(self._work, *each) for each in workloads]
                tasks += [pool.submit(self._disturb, faults, self._random(group)) for group, faults in groups.items()]
                self._supervise(seconds, until=lambda: any(task.done() and task.exception() for task in tasks))
            finally:
                self._over.set()
        for task in tasks:
            task.result()
        return Report(self._seed, self._settle(quiet=2 * POD_DELAY), self._faults, self._cluster.directory)

    def _random(self, purpose):
        """Each has numbers of its own, so that a new workload leaves the others of a seed as they were."""
        return Random(f"{self._seed}/{purpose}")

    def _work(self, pause, actions):
        while pause is not None and not self._over.wait(pause):
            pause = next(actions, None)

    def _disturb(self, faults, random):
        """Goes through all the faults in a random order before any comes again."""
        while True:
            for fault in random.sample(faults, len(faults)):
                if self._over.wait(random.uniform(1, 4)):
                    return
                began = time.time()
                with fault(self._installation, random) as (details, seconds):
                    self._faults.append((began, f"{fault.__name__} {details}".strip()))
                    self._over.wait(seconds)
                self._faults.append((time.time(), f"{fault.__name__} is over"))

    def _settle(self, *, quiet):
        """Returns the record once nothing has changed for `quiet` seconds and no pod is stranded, or time is up."""
        began, record = time.time(), None

        def settled():
            nonlocal record
            record = self._recorder.record()
            last_change = max([began] + [change.time for change in record.changes[-1:]])
            return time.time() - last_change >= quiet and not any(stranded_pods(record, replay(record)))

        self._supervise(SETTLES_WITHIN, until=settled)
        return record

    def _supervise(self, seconds, *, until):
        deadline = time.monotonic() + seconds
        while not until() and time.monotonic() < deadline:
            for replica in self._installation.replicas:
                replica.supervise()
            time.sleep(0.3)
