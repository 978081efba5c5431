"""Real etcd, kube-apiserver, kube-scheduler and kube-controller-manager, on loopback and without kubelets."""

import contextlib
import json
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from extender.sandbox import binaries
from extender.sandbox.api import UNREACHABLE, Api, ApiError
from extender.sandbox.process import Process, reserved_port

# The controllers that look after nodes are in neither list. They would evict everything, as no kubelet renews a lease.
WORKLOAD_CONTROLLERS = (
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "replicaset",
    "replicationcontroller",
    "statefulset",
)
CLAIM_CONTROLLERS = (
    "ephemeral-volume",
    "persistentvolume-binder",
    "pv-protection",
    "pvc-protection",
    "resource-claim-controller",
)
_MEMORY = Path("/dev/shm")


class ControlPlane:
    """Entering starts etcd and the API server; leaving ends all that it started. Logs go to `directory`."""

    api: Api
    api_server: Process

    def __init__(self, directory: Path, *, version: str = binaries.KUBERNETES, api_flags: Sequence[str] = ()) -> None:
        self.directory = directory.absolute()
        self.version = version
        self.kubeconfig = self.directory / "kubeconfig"
        self.ca = self.directory / "pki" / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self._api_flags = api_flags
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self._stack)
            self.port, etcd_port, peer_port = (self._stack.enter_context(reserved_port()) for _ in range(3))
            self.url = f"https://127.0.0.1:{self.port}"
            self.etcd_url = f"http://127.0.0.1:{etcd_port}"
            self.ca.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for made_by_an_earlier_run in self.ca, self.ca.with_suffix(".key"):
                made_by_an_earlier_run.unlink(missing_ok=True)
            _write_private(self.ca.with_name("tokens.csv"), f"{self.token},admin,admin,system:masters\n")
            self.write_kubeconfig(self.kubeconfig, self.token)
            self.etcd = self._start_etcd(f"http://127.0.0.1:{peer_port}")
            self.start_api_server()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def write_kubeconfig(self, path: Path, token: str) -> Path:
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        }
        _write_private(path, json.dumps(config, indent=2))
        return path

    def start_api_server(self) -> None:
        """Returns once it is ready. After `api_server.kill()`, this brings it back with the same port and data."""
        key = self.ca.with_suffix(".key")
        self.api_server = self._start(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            # It makes itself a certificate there, in time for the key to sign service account tokens too.
            f"--cert-dir={self.ca.parent}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--token-auth-file={self.ca.with_name('tokens.csv')}",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            # These wait for controllers that do not run here, or for objects that a snapshot does not hold.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,RuntimeClass",
            "--enable-priority-and-fairness=false",
            *self._api_flags,
        )
        self.api_server.wait_until(key.exists)  # written after the certificate
        self.api = Api(self.port, self.ca, self.token)
        self.api_server.wait_until(self._api_is_ready)

    def start_scheduler(
        self,
        config: dict[str, Any],
        *flags: str,
        name: str = "kube-scheduler",
        kubeconfig: Path | None = None,
        through: Sequence[str] = (),
    ) -> Process:
        """Runs a KubeSchedulerConfiguration. Leader election is off unless it has a `leaderElection` section.

        `through` is a command that runs the scheduler, as `env` or `nice` would.
        """
        connection = {"qps": 1000, "burst": 1000, **config.get("clientConnection", {})}
        connection["kubeconfig"] = str(kubeconfig or self.kubeconfig)
        path = self.directory / f"{name}.json"
        complete = {"leaderElection": {"leaderElect": False}, **config, "clientConnection": connection}
        path.write_text(json.dumps(complete, indent=2))
        flags = (f"--config={path}", "--secure-port=0", *flags)
        scheduler = self._start("kube-scheduler", *flags, name=name, through=through)
        scheduler.wait_until(lambda: "Starting Kubernetes Scheduler" in scheduler.output())
        return scheduler

    def start_controller_manager(self, controllers: Sequence[str] = WORKLOAD_CONTROLLERS) -> Process:
        return self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            # It would create its default, under /usr/libexec.
            f"--flex-volume-plugin-dir={self.directory}/pki",
        )

    def _start(self, program: str, *flags: str, name: str | None = None, through: Sequence[str] = ()) -> Process:
        name = name or program
        command: list[str | Path] = [*through, binaries.find(program, self.version), *flags]
        return self._stack.enter_context(Process(name, command, self.directory / f"{name}.log"))

    def _start_etcd(self, peer_url: str) -> Process:
        program = binaries.find("etcd")
        # This etcd cannot skip fsync, so its data is kept in memory where there is room.
        roomy = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > 2**31
        data = Path(tempfile.mkdtemp(prefix="etcd-", dir=_MEMORY if roomy else self.directory))
        command: list[str | Path] = [
            program,
            f"--data-dir={data}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--heartbeat-interval=10",
            "--election-timeout=100",
            f"--max-request-bytes={2**23}",
        ]
        return self._stack.enter_context(Process("etcd", command, self.directory / "etcd.log", scratch=data))

    def _api_is_ready(self) -> bool:
        self.etcd.check()
        try:
            self.api.raw("GET", "/readyz")
            self.api.get("Namespace", "default")
        except (*UNREACHABLE, ApiError):
            return False
        return True


def _write_private(path: Path, text: str) -> None:
    """Nobody else can read it, and nobody sees it half written."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)
