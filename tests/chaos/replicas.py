"""The installation under test: two replicas, each a kube-scheduler with its own extender, and the extenders' rights."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import yaml

from tests.chaos.policy import policy
from tests.harness import wait_until
from tests.harness.relay import Relay

RBAC = Path(__file__).parents[2] / "config/kubeadm/rbac.yaml"
LEASE = "kube-system/kube-scheduler"
GET_LEASE = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]}
ACCOUNT = "scheduler-extender"
# Shorter than the defaults, so that a run of seconds has time for a failover and for many retries.
QUICK = {
    "leaderElection": {"leaderElect": True, "leaseDuration": "6s", "renewDeadline": "5s", "retryPeriod": "500ms"},
    "podMaxBackoffSeconds": 2,
}


def on_host(name):
    """A command that runs another under a hostname of its own, by which an extender knows its scheduler's Lease."""
    return ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', name]


def can_name_hosts():
    """Not where user namespaces are forbidden, as in many containers."""
    command = [*on_host("first"), "true"]
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True, check=False).returncode == 0


class Rights:
    """A service account with the role that the project ships for kubeadm, and the right to read the Lease."""

    def __init__(self, api):
        self._api = api
        self._role, binding = (
            next(each for each in yaml.safe_load_all(RBAC.read_text()) if each["kind"] == kind)
            for kind in ("ClusterRole", "ClusterRoleBinding")
        )
        self._role["rules"].append(GET_LEASE)
        accounts, rbac = "/api/v1/namespaces/default/serviceaccounts", "/apis/rbac.authorization.k8s.io/v1"
        self._path = f"{rbac}/clusterroles/{self._role['metadata']['name']}"
        subject = {"kind": "ServiceAccount", "name": ACCOUNT, "namespace": "default"}
        api.request("POST", accounts, {"metadata": {"name": ACCOUNT}})
        api.request("POST", f"{rbac}/clusterroles", self._role)
        api.request("POST", f"{rbac}/clusterrolebindings", binding | {"subjects": [subject]})
        token = api.request("POST", f"{accounts}/{ACCOUNT}/token", {"spec": {"expirationSeconds": 86400}})
        self.token = token["status"]["token"]

    def grant(self, *, but=None):
        """All of the role, except any right on one resource."""
        rules = [rule | {"resources": [r for r in rule["resources"] if r != but]} for rule in self._role["rules"]]
        self._api.request("PUT", self._path, self._role | {"rules": [rule for rule in rules if rule["resources"]]})


class Replica:
    """Only the extender goes through the relay, so the scheduler knows the cluster better than it does."""

    def __init__(self, cluster, name, token, *, follow_lease):
        self.name = name
        self._host, flags = (on_host(name), [f"--follow-lease={LEASE}"]) if follow_lease else ([], [])
        self.relay = cluster.enter(Relay(cluster.plane, cluster.directory / f"{name}-kubeconfig", token=token))
        self.extender = cluster.start_extender(
            policy(), *flags, name=f"{name}-extender", kubeconfig=self.relay.kubeconfig, through=self._host
        )
        command = [sys.executable, "-m", "extender", "scheduler-config", "--url", self.extender.url]
        self._config = yaml.safe_load(subprocess.check_output(command)) | QUICK
        self._cluster = cluster
        self.restarting = threading.Lock()  # Held while a fault has the processes down on purpose.
        self._start_scheduler()

    def __str__(self):
        return self.name

    def leads(self):
        return self.scheduler.running and "successfully acquired lease" in self.scheduler.output().lower()

    def supervise(self):
        """Restarts a scheduler that has ended, as it does on losing its lease. An extender has no cause to end."""
        if self.restarting.acquire(blocking=False):
            try:
                self.extender.process.check()
                if not self.scheduler.running:
                    self._start_scheduler()
            finally:
                self.restarting.release()

    def _start_scheduler(self):
        name = f"{self.name}-scheduler"
        self.scheduler = self._cluster.start_scheduler(self._config, "-v=2", name=name, through=self._host)


class Installation:
    def __init__(self, cluster, *, follow_lease):
        self.api_server = cluster.plane.api_server
        self.rights = Rights(cluster.api)
        self.replicas = [
            Replica(cluster, name, self.rights.token, follow_lease=follow_lease) for name in ("first", "second")
        ]
        self.policy_revision = 0
        self._leader = self.replicas[0]
        wait_until(lambda: any(replica.leads() for replica in self.replicas), "a leader")

    def leader(self):
        """During an election, the last one."""
        self._leader = next((replica for replica in self.replicas if replica.leads()), self._leader)
        return self._leader
