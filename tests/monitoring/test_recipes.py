"""The recipes that place by real load: exporter, Prometheus, extender and scheduler in a row."""

import contextlib
import signal
from collections import Counter

import pytest
import yaml

from tests.builders import node, pod
from tests.harness import wait_until
from tests.install.helm import ROOT
from tests.monitoring.exporters import NodeExporters, dcgm_exporters
from tests.monitoring.prometheus import exporter, prometheus

NEARLY_EQUAL = {"a": 0.10, "b": 0.11, "c": 0.12}
TEMPERATURES = {"hot": [35, 88], "warm": [70, 70], "cool": [40, 45]}


@pytest.fixture(scope="module")
def machines():
    return NodeExporters({"10.0.0.7:9100": 0.83, "busy:9100": 0.95, "idle": 0.1, **NEARLY_EQUAL})


@pytest.fixture(scope="module")
def server(machines, tmp_path_factory):
    """One for all, since Prometheus waits five seconds before its first scrape."""
    with (
        exporter(lambda: [*machines(), *dcgm_exporters(TEMPERATURES)]) as port,
        prometheus(tmp_path_factory.mktemp("prometheus"), "exporter", port) as server,
    ):
        yield server


def start(cluster, server, recipe):
    """Returns the policy and the extender, once that has had values."""
    policy = yaml.safe_load((ROOT / "config" / "examples" / recipe).read_text())
    policy["prometheus"] |= {"url": server.url, "interval": "500ms"}
    (query,) = policy["prometheus"]["queries"].values()
    server.wait_for(query["query"])
    extender = cluster.start(policy)
    wait_until(lambda: extender.metric("extender_prometheus_query_up"), "the first values")
    return policy, extender


def test_pods_avoid_a_busy_node_until_it_cools_or_prometheus_hangs(cluster, server, machines):
    def only_on(name):
        return {"nodeSelector": {"kubernetes.io/hostname": name}}

    # The scheduler itself would pick a large node. One is known to Prometheus by its address alone.
    by_address = node("cooling", cpu=64)
    by_address["status"]["addresses"] = [{"type": "InternalIP", "address": "10.0.0.7"}]
    cluster.create(by_address, node("busy", cpu=64), node("idle", cpu=2))
    policy, extender = start(cluster, server, "cpu-ceiling.yaml")

    cluster.create(pod("web", cpu=1), pod("waiting", **only_on("cooling")))
    assert cluster.wait_bound("web") == "idle"
    cluster.wait_refused("waiting", "cpu")
    machines.load["10.0.0.7:9100"] = 0
    assert cluster.wait_bound("waiting") == "cooling"
    assert "scheduler-extender/woken-at" in cluster.pod("waiting")["metadata"]["annotations"]

    policy["prometheus"]["maxAge"] = "3s"
    extender.reload(policy)
    cluster.create(pod("stubborn", **only_on("busy")))
    cluster.wait_refused("stubborn", "cpu")
    server.process.send_signal(signal.SIGSTOP)
    cluster.enter(contextlib.ExitStack()).callback(server.process.send_signal, signal.SIGCONT)
    assert cluster.wait_bound("stubborn") == "busy"
    wait_until(lambda: "no answer within 2s" in extender.logs(), "the outage to be logged")
    assert extender.metric("extender_prometheus_query_up", query="cpu") == 0
    assert extender.metric("extender_prometheus_query_nodes", query="cpu") == 0


def test_a_burst_spreads_over_nearly_equal_nodes_thanks_to_per_recent_pod(cluster, server):
    def burst(namespace):
        cluster.create(*(pod(f"web-{number}", namespace=namespace) for number in range(30)))
        return Counter(cluster.wait_all_bound(namespace).values())

    cluster.create(*(node(name, cpu=64, memory="256Gi") for name in NEARLY_EQUAL))
    policy, extender = start(cluster, server, "cpu-ceiling.yaml")
    spread = burst("with")
    # Not exactly ten each: a pod is scored while the binds of those before it are still on their way.
    assert all(6 <= spread[name] <= 14 for name in NEARLY_EQUAL), spread

    del policy["prometheus"]["queries"]["cpu"]["perRecentPod"]
    extender.reload(policy)
    wait_until(lambda: extender.call("/explain", pod("probe"))["best"] == ["a"], "values under the new policy")
    assert burst("without") == {"a": 30}


def test_gpu_pods_go_by_a_nodes_hottest_gpu(cluster, server):
    cluster.create(*(node(name, allocatable={"nvidia.com/gpu": "2"}) for name in TEMPERATURES))
    start(cluster, server, "gpu-temperature.yaml")

    for name, expected in ("first", "cool"), ("second", "warm"):
        cluster.create(pod(name, requests={"nvidia.com/gpu": 2}))
        assert cluster.wait_bound(name) == expected
    cluster.create(pod("third", requests={"nvidia.com/gpu": 2}))
    cluster.wait_refused("third", "gpuTemperature")
    cluster.create(pod("no-gpu", nodeSelector={"kubernetes.io/hostname": "hot"}))
    assert cluster.wait_bound("no-gpu") == "hot"
