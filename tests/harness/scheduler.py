"""The queues of a kube-scheduler, which only its metrics show."""

import re

import trustme

from tests.harness.http import fetch


class SchedulerQueues:
    """Start the scheduler with `flags`."""

    def __init__(self, directory, port):
        self._url = f"https://127.0.0.1:{port}/metrics"
        self._ca, served = directory / "scheduler-ca.pem", directory / "scheduler.pem"
        (ca := trustme.CA()).cert_pem.write_to_path(self._ca)
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(served)
        self.flags = [
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            "--permit-address-sharing",
            f"--tls-cert-file={served}",
            f"--tls-private-key-file={served}",
            "--authorization-always-allow-paths=/metrics",
        ]

    def occupied(self):
        """Which of "active", "backoff", "unschedulable" and "gated" hold a pod."""
        status, text = fetch(self._url, ca=self._ca)
        assert status == 200, f"the scheduler's /metrics: {status} {text}"
        return set(re.findall(r'^scheduler_pending_pods\{queue="(\w+)"} [1-9]', text, re.MULTILINE))
