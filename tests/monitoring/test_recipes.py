"""The recipes that place by real load: exporter, Prometheus, extender and scheduler in a row."""

import time
from collections import Counter

import yaml

from tests.builders import node, pod
from tests.harness import wait_until
from tests.install.helm import ROOT
from tests.monitoring.prometheus import exporter, prometheus

CPU_MODES = "idle", "iowait", "irq", "nice", "softirq", "steal", "system", "user"


class NodeExporters:
    """The CPU counters of node-exporter, for machines as busy as `load` says."""

    def __init__(self, load):
        self.load = load
        self._seconds = {instance: dict.fromkeys(CPU_MODES, 1000.0) for instance in load}
        self._read_at = time.monotonic()

    def __call__(self):
        elapsed = time.monotonic() - self._read_at
        self._read_at += elapsed
        for instance, seconds in self._seconds.items():
            for mode, share in ("user", self.load[instance]), ("idle", 1 - self.load[instance]):
                seconds[mode] += share * elapsed
            for cpu in 0, 1:
                for mode, total in seconds.items():
                    yield f'node_cpu_seconds_total{{instance="{instance}",cpu="{cpu}",mode="{mode}"}} {total}'


def dcgm_exporters(temperatures):
    for host, gpus in temperatures.items():
        for gpu, degrees in enumerate(gpus):
            card = f'gpu="{gpu}",UUID="GPU-{host}-{gpu}",device="nvidia{gpu}",modelName="NVIDIA A30"'
            yield f'DCGM_FI_DEV_GPU_TEMP{{{card},Hostname="{host}",DCGM_FI_DRIVER_VERSION="550.144.03"}} {degrees}'


def start(cluster, recipe, lines):
    """Returns Prometheus, the policy and the extender, once that has had values."""
    server = cluster.enter(prometheus(cluster.directory, "exporter", cluster.enter(exporter(lines))))
    policy = yaml.safe_load((ROOT / "config" / "examples" / recipe).read_text())
    policy["prometheus"] |= {"url": server.url, "interval": "1s"}
    (query,) = policy["prometheus"]["queries"].values()
    server.wait_for(query["query"])
    extender = cluster.start(policy)
    wait_until(lambda: extender.metric("extender_prometheus_query_up"), "the first values")
    return server, policy, extender


def test_pods_avoid_a_busy_node_until_it_cools_or_prometheus_is_lost(cluster):
    def only_on(name):
        return {"nodeSelector": {"kubernetes.io/hostname": name}}

    # The scheduler itself would pick a large node. One is known to Prometheus by its address alone.
    by_address = node("cooling", cpu=64)
    by_address["status"]["addresses"] = [{"type": "InternalIP", "address": "10.0.0.7"}]
    cluster.create(by_address, node("busy", cpu=64), node("idle", cpu=2))
    machines = NodeExporters({"10.0.0.7:9100": 0.9, "busy:9100": 0.95, "idle": 0.1})
    server, policy, extender = start(cluster, "cpu-ceiling.yaml", machines)

    cluster.create(pod("web", cpu=1), pod("waiting", **only_on("cooling")))
    assert cluster.wait_bound("web") == "idle"
    cluster.wait_refused("waiting", "cpu")
    machines.load["10.0.0.7:9100"] = 0
    assert cluster.wait_bound("waiting") == "cooling"
    assert "scheduler-extender/woken-at" in cluster.pod("waiting")["metadata"]["annotations"]

    policy["prometheus"]["maxAge"] = "5s"
    extender.reload(policy)
    cluster.create(pod("stubborn", **only_on("busy")))
    cluster.wait_refused("stubborn", "cpu")
    server.process.kill()
    assert cluster.wait_bound("stubborn") == "busy"
    assert extender.metric("extender_prometheus_query_up", query="cpu") == 0


def test_a_burst_spreads_over_nearly_equal_nodes_thanks_to_per_recent_pod(cluster):
    def burst(namespace):
        cluster.create(*(pod(f"web-{number}", namespace=namespace) for number in range(30)))
        return Counter(cluster.wait_all_bound(namespace).values())

    load = {"a": 0.10, "b": 0.11, "c": 0.12}
    cluster.create(*(node(name, cpu=64, memory="256Gi") for name in load))
    _, policy, extender = start(cluster, "cpu-ceiling.yaml", NodeExporters(load))
    spread = burst("with")
    # Not exactly ten each: a pod is scored while the binds of those before it are still on their way.
    assert all(6 <= spread[name] <= 14 for name in load), spread

    del policy["prometheus"]["queries"]["cpu"]["perRecentPod"]
    extender.reload(policy)
    wait_until(lambda: extender.call("/explain", pod("probe"))["best"] == ["a"], "values under the new policy")
    assert burst("without") == {"a": 30}


def test_gpu_pods_go_by_a_nodes_hottest_gpu(cluster):
    temperatures = {"hot": [35, 88], "warm": [70, 70], "cool": [40, 45]}
    cluster.create(*(node(name, allocatable={"nvidia.com/gpu": "2"}) for name in temperatures))
    start(cluster, "gpu-temperature.yaml", lambda: dcgm_exporters(temperatures))

    for name, expected in ("first", "cool"), ("second", "warm"):
        cluster.create(pod(name, requests={"nvidia.com/gpu": 2}))
        assert cluster.wait_bound(name) == expected
    cluster.create(pod("third", requests={"nvidia.com/gpu": 2}))
    cluster.wait_refused("third", "gpuTemperature")
    cluster.create(pod("no-gpu", nodeSelector={"kubernetes.io/hostname": "hot"}))
    assert cluster.wait_bound("no-gpu") == "hot"
