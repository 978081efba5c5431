"""Starts what is measured, each in a process of its own, and reads its use of CPU and memory from /proc."""

import http.client
import os
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from bench.client import Connection
from bench.workload import HERE, OUT, POLICY, SHORTLIST, BenchError
from extender.sandbox import binaries
from extender.sandbox.process import Process, reserved_port


def cpu_seconds(process):
    """User and system time, its own and its children's."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


class Server:
    def __init__(self, process, port):
        self.process, self.port = process, port
        self.url = f"http://127.0.0.1:{port}"

    def connect(self, shortlist=None):
        return Connection(self.port, shortlist)

    def request(self, method, path, body=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read()

    def is_ready(self):
        try:
            return self.request("GET", "/readyz")[0] == 200
        except ConnectionError:
            return False

    def cpu_seconds(self):
        return cpu_seconds(self.process)

    def memory_mb(self):
        return self._status_mb("VmRSS")

    def peak_memory_mb(self):
        return self._status_mb("VmHWM")

    def _status_mb(self, key):
        return int(re.search(rf"{key}:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())[1]) * 1024e-6


class Extender(Server):
    def metric(self, name, label=""):
        """The sum of the series of that name whose labels hold that text."""
        samples = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.request("GET", "/metrics")[1].decode(), re.MULTILINE)
        if not samples:
            raise BenchError(f"the extender has no metric {name}")
        return sum(float(value) for labels, value in samples if label in labels)

    def wait_for_pods(self, count):
        self.process.wait_until(lambda: self.metric("extender_cache_objects", '"Pod"') == count)

    def wait_for_binds(self, count):
        """Until it has answered that many bind calls with success."""
        answered = "extender_request_duration_seconds_count", 'result="success",verb="bind"'
        self.process.wait_until(lambda: self.metric(*answered) >= count)

    def check_no_errors(self):
        """A rule that breaks still gives a reply of the right shape."""
        failed = self.metric("extender_request_duration_seconds_count", '"error"')
        failed -= self.metric("extender_binds_total", '"refused"')  # that is a limit holding in a burst
        if failed or self.metric("extender_rule_errors_total"):
            raise BenchError(f"the extender counted errors; see {self.process.log}")


class ScriptedApi(Server):
    def control(self, **order):
        status, reply = self.request("POST", "/control", orjson.dumps(order))
        if status != 200:
            raise BenchError(f"the scripted API server failed; see {self.process.log}")
        return orjson.loads(reply)

    def kubeconfig(self):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "bench", "cluster": {"server": self.url}}],
            "users": [{"name": "bench", "user": {"token": "none"}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
            "current-context": "bench",
        }
        path = scratch("kubeconfig")
        path.write_bytes(orjson.dumps(config))
        return path


def scratch(name):
    """A path for a log or a file that one run needs. It stays until the next, in case that one failed."""
    (OUT / "run").mkdir(parents=True, exist_ok=True)
    return OUT / "run" / name


def with_shortlist(policy):
    path = scratch(f"shortlist-{policy.name}")
    path.write_text(f"{policy.read_text()}shortlist: {SHORTLIST}\n")
    return path


@contextmanager
def _serving(kind, name, command):
    log = scratch(f"{name}.log")
    log.unlink(missing_ok=True)
    with reserved_port() as port, Process(name, command(port), log, env={"PYTHONPATH": str(HERE.parent)}) as process:
        server, start = kind(process, port), time.monotonic()
        process.wait_until(server.is_ready, timeout=300)
        server.start_seconds, server.start_cpu_seconds = time.monotonic() - start, server.cpu_seconds()
        yield server


@contextmanager
def extender(*source, policy=POLICY, python=("-m", "extender"), name="extender", may_fail=False):
    """`extender serve`, once it is ready. `may_fail` is for a measure in which rules are meant to."""
    command = [sys.executable, *python, "serve", "--policy", policy, *source]
    with _serving(Extender, name, lambda port: [*command, f"--listen=127.0.0.1:{port}"]) as server:
        yield server
        if not may_fail:
            server.check_no_errors()


@contextmanager
def live_extender(workload, **options):
    """The scripted API server with the workload's cluster, and an extender that lists and watches it."""
    command = [sys.executable, "-m", "bench.apiserver", workload.cluster, str(workload.seed)]
    with (
        _serving(ScriptedApi, "apiserver", lambda port: [*command, str(port)]) as api,
        extender("--kubeconfig", api.kubeconfig(), **options) as server,
    ):
        server.wait_for_pods(workload.pods)
        yield api, server


def baseline(*flags, name="baseline"):
    program, source = OUT / "baseline", HERE / "baseline.go"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        print("  building baseline.go", file=sys.stderr)
        settings = {"GOCACHE": str(OUT / "go-cache"), "GOPROXY": "off", "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}
        subprocess.run([binaries.find("go"), "build", "-o", program, source], env=os.environ | settings, check=True)
    return _serving(Server, name, lambda port: [program, f"-listen=127.0.0.1:{port}", *flags])
