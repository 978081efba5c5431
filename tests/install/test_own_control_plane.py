"""For those who configure kube-scheduler themselves: the extender behind mutual TLS, or as a static pod."""

import base64
import ssl
import subprocess
import sys
import textwrap

import pytest
import trustme
import yaml

from extender.scheduler_config import scheduler_config
from tests.builders import namespace, node, pod
from tests.harness import wait_until
from tests.install.helm import EXTENDER_ONLY, NAME, NAMESPACE, ROOT, install
from tests.install.replica import METRICS, VERBS, Replica, fetch_tls

KUBEADM = ROOT / "config" / "kubeadm"
POLICY = {"filters": [{"type": "NodeSelector", "names": ["small"]}]}
NODES = node("small", cpu=1), node("large", cpu=64)


def store_certificates(cluster, ca):
    server = ca.issue_cert(f"{NAME}.{NAMESPACE}.svc", "127.0.0.1")
    files = {"tls.crt": server.cert_chain_pems[0], "tls.key": server.private_key_pem, "ca.crt": ca.cert_pem}
    data = {name: base64.b64encode(pem.bytes()).decode() for name, pem in files.items()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls", "namespace": NAMESPACE}, "data": data}
    cluster.kubectl("apply", "--server-side", "--filename=-", input=yaml.safe_dump(secret))


def status_for(replica, *, trusting, signed_by):
    """What a client gets on the port of the verbs; 0 if it is turned away."""
    context = ssl.create_default_context()
    trusting.configure_trust(context)
    if signed_by:
        signed_by.issue_cert("kube-scheduler").configure_cert(context)
    return fetch_tls(f"https://127.0.0.1:{replica.ports[VERBS]}/healthz", context)[0]


def test_the_scheduler_calls_over_mutual_tls_and_certificates_rotate(cluster, tmp_path):
    ca, next_ca = trustme.CA(), trustme.CA()
    cluster.create(*NODES, namespace(NAMESPACE))
    store_certificates(cluster, ca)
    notes = install(cluster, {**EXTENDER_ONLY, "policy": POLICY})
    replica = Replica(cluster).start()

    # The scheduler gets the configuration that helm printed.
    client = ca.issue_cert("kube-scheduler")
    ca.cert_pem.write_to_path(tmp_path / "ca.crt")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.crt")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    printed = textwrap.dedent(notes.partition("KubeSchedulerConfiguration:")[2])
    printed = printed.replace("/etc/kubernetes/scheduler-extender", str(tmp_path))
    printed = printed.replace(f"https://{NAME}.{NAMESPACE}.svc", f"https://127.0.0.1:{replica.ports[VERBS]}")
    cluster.start_scheduler(scheduler_config() | yaml.safe_load(printed))
    cluster.create(pod("web", cpu="500m"))
    assert cluster.wait_bound("web") == "small"

    assert status_for(replica, trusting=ca, signed_by=ca) == 200
    assert status_for(replica, trusting=ca, signed_by=None) == 0
    assert status_for(replica, trusting=ca, signed_by=next_ca) == 0
    assert replica.get(VERBS, "/healthz")[0] == 0
    assert replica.get(METRICS, "/metrics")[0] == 200

    store_certificates(cluster, next_ca)
    replica.sync_volumes()
    wait_until(lambda: status_for(replica, trusting=next_ca, signed_by=next_ca) == 200, "the new certificates")
    assert status_for(replica, trusting=next_ca, signed_by=ca) == 0
    assert status_for(replica, trusting=next_ca, signed_by=None) == 0
    assert "Traceback" not in replica.extender.output()


@pytest.mark.parametrize("address", ["0.0.0.0:0", ":0"])
def test_it_does_not_listen_beyond_loopback_without_a_client_ca(address):
    command = [sys.executable, "-m", "extender", "serve", "--example", f"--listen={address}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "--client-ca" in done.stderr


def test_the_static_pod_schedules_with_the_rights_and_configuration_beside_it(cluster, tmp_path):
    cluster.create(*NODES)
    cluster.kubectl("apply", f"--filename={KUBEADM}/rbac.yaml")
    # In place of the certificate that kubeadm would sign for the user scheduler-extender.
    cluster.kubectl("create", "serviceaccount", "stand-in")
    stand_in = "--serviceaccount=default:stand-in"
    cluster.kubectl("set", "subject", "clusterrolebinding", "scheduler-extender:static-pod", stand_in)
    cluster.plane.write_kubeconfig(tmp_path / "kubeconfig", cluster.kubectl("create", "token", "stand-in").strip())
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"apiVersion": f"{NAME}/v1", "kind": "Policy", **POLICY}))

    manifest = KUBEADM / "scheduler-extender.yaml"
    cluster.kubectl("create", "--dry-run=server", f"--filename={manifest}")
    replica = Replica(cluster, spec=yaml.safe_load(manifest.read_text())["spec"], volumes={"config": tmp_path}).start()
    config = yaml.safe_load((KUBEADM / "scheduler-config.yaml").read_text())
    assert config == scheduler_config() | {"clientConnection": {"kubeconfig": "/etc/kubernetes/scheduler.conf"}}
    cluster.start_scheduler(scheduler_config(url=f"http://127.0.0.1:{replica.ports[VERBS]}"))

    cluster.create(pod("web", cpu="500m"))
    assert cluster.wait_bound("web") == "small"
