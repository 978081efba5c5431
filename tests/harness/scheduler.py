"""The queues of a kube-scheduler, which only its metrics show."""

import ssl

import trustme

from tests.harness.http import scrape


class SchedulerQueues:
    """Start the scheduler with `flags`."""

    def __init__(self, directory, port):
        self._url = f"https://127.0.0.1:{port}/metrics"
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        ca, served = trustme.CA(), directory / "scheduler.pem"
        ca.configure_trust(self._tls)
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
        samples = scrape(self._url, tls=self._tls)
        return {s.labels["queue"] for s in samples if s.name == "scheduler_pending_pods" and s.value > 0}
