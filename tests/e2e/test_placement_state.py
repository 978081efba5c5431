"""Pods that count on a node without being bound there, under the real scheduler."""

import signal
from collections import Counter

import pytest

from extender.protocol.scheduler_config import scheduler_config
from extender.sandbox.controlplane import CLAIM_CONTROLLERS
from extender.sandbox.provisioner import SELECTED_NODE, Provisioner
from tests.builders import node, pod
from tests.harness import wait_until
from tests.harness.relay import Relay

ZONE = "topology.kubernetes.io/zone"
WEB = {"app": "web"}


def per_zone(most):
    return {"filters": [{"type": "PodLimit", "max": most, "match": {"podSelector": "app=web"}, "topologyKey": ZONE}]}


def evicted(cluster):
    return {each["metadata"]["name"] for each in cluster.api.items("Pod") if "deletionTimestamp" in each["metadata"]}


def create_pods_with_claims(cluster, *names):
    late = {"provisioner": "example.com/disk", "volumeBindingMode": "WaitForFirstConsumer"}
    cluster.create({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "late"}, **late})
    spec = {"storageClassName": "late", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for name in names:
        metadata = {"name": name, "namespace": "default"}
        cluster.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        cluster.create(pod(name, cpu=1, labels=WEB, volumes=volumes))


def test_a_preemptor_takes_one_victim_while_the_watch_is_silent(cluster):
    names = [f"n-{i}" for i in range(10)]
    cluster.create(*map(node, names), *(pod(f"on-{name}", node=name, cpu=4) for name in names))
    relay = cluster.enter(Relay(cluster.plane, cluster.directory / "relayed-kubeconfig"))
    extender = cluster.start_extender(kubeconfig=relay.kubeconfig)
    cluster.start_scheduler(scheduler_config(url=extender.url))
    wait_until(lambda: not extender.metric("extender_cache_behind"), "the cache to be sound")

    relay.flowing.clear()
    cluster.create(pod("urgent", cpu=4, priority=100))
    (victim,) = wait_until(lambda: evicted(cluster), "an eviction")
    cluster.delete_pod(victim)
    for number in range(5):  # Each event has the scheduler try again, after a backoff.
        calls = extender.metric("extender_request_duration_seconds_count", verb="preempt")
        cluster.api.patch("Pod", "urgent", {"metadata": {"labels": {"try": str(number)}}})
        wait_until(lambda n=calls: extender.metric("extender_request_duration_seconds_count", verb="preempt") > n)
    assert not evicted(cluster)

    relay.flowing.set()
    assert f"on-{cluster.wait_bound('urgent')}" == victim
    assert not evicted(cluster)


def test_an_equal_does_not_take_a_preemptors_place_in_a_zone(cluster):
    cluster.create(node("full", labels={ZONE: "1"}), node("small", cpu=1, labels={ZONE: "1"}))
    cluster.create(pod("victim", node="full", cpu=4))
    cluster.start(per_zone(1))
    cluster.create(pod("preemptor", cpu=4, priority=100, labels=WEB))
    wait_until(lambda: evicted(cluster), "an eviction")

    cluster.create(pod("equal", cpu=1, priority=100, labels=WEB))
    cluster.wait_refused("equal", "limit of 1")
    cluster.delete_pod("victim")
    assert cluster.wait_bound("preemptor") == "full"


def test_a_bind_whose_caller_has_hung_up_is_not_carried_out(cluster):
    apart = {"labelSelector": {"matchLabels": WEB}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    cluster.create(node("n"))
    extender = cluster.start_extender()
    config = scheduler_config(url=extender.url)
    config["extenders"] = [{"urlPrefix": extender.url, "bindVerb": "bind", "httpTimeout": "1s"}]
    scheduler = cluster.start_scheduler(config)

    extender.process.send_signal(signal.SIGSTOP)
    try:
        cluster.create(pod("abandoned", labels=WEB))
        cluster.wait_refused("abandoned", "Timeout")
        scheduler.kill()  # Or its next try would be a bind with a caller.
    finally:
        extender.process.send_signal(signal.SIGCONT)
    cluster.create(pod("repelled", node="n", affinity=affinity))
    wait_until(lambda: extender.metric("extender_binds_total"), "the call to be read")
    assert "had hung up" in extender.logs()
    assert not cluster.node_of("abandoned")


def test_volumes_are_provisioned_only_where_a_limit_has_a_place(cluster):
    zones = {"a1": "a", "a2": "a", "a3": "a", "a4": "a", "b1": "b", "c1": "c"}
    cluster.create(*(node(name, labels={ZONE: zone}) for name, zone in zones.items()))
    create_pods_with_claims(cluster, *(f"db-{i}" for i in range(6)))
    cluster.start(per_zone(2))

    def selected_nodes():
        annotations = (each["metadata"].get("annotations", {}) for each in cluster.api.items("PersistentVolumeClaim"))
        nodes = [each.get(SELECTED_NODE) for each in annotations]
        return all(nodes) and nodes

    # No volume exists yet, so no bind has come.
    assert Counter(zones[name] for name in wait_until(selected_nodes)) == {"a": 2, "b": 2, "c": 2}
    cluster.enter(Provisioner(cluster.api))
    cluster.enter(cluster.plane.start_controller_manager(CLAIM_CONTROLLERS))
    assert Counter(zones[name] for name in cluster.wait_all_bound().values()) == {"a": 2, "b": 2, "c": 2}


class OutOfDisks(Provisioner):
    """On the node `broken` it hands the claim back to the scheduler, as a CSI driver does."""

    def changed(self, claim):
        meta = claim["metadata"]
        selected = meta.get("annotations", {}).get(SELECTED_NODE)
        if selected == "broken":
            self._api.patch("PersistentVolumeClaim", meta["name"], {"metadata": {"annotations": {SELECTED_NODE: None}}})
        elif selected:  # A claim that was handed back waits for the scheduler's next choice.
            super().changed(claim)


@pytest.mark.parametrize("policy", [per_zone(1), {}], ids=["held", "not held"])
def test_a_pod_leaves_a_node_on_which_its_volume_cannot_be_made(cluster, policy):
    cluster.create(node("broken", labels={ZONE: "a"}))
    create_pods_with_claims(cluster, "db")
    cluster.enter(OutOfDisks(cluster.api))
    cluster.enter(cluster.plane.start_controller_manager(CLAIM_CONTROLLERS))
    extender = cluster.start_extender(policy)
    cluster.start_scheduler(scheduler_config(url=extender.url) | {"podMaxBackoffSeconds": 1})
    cluster.wait_refused("db", "provisioning failed")
    cluster.create(node("sound", cpu=64, labels={ZONE: "b"}))
    assert cluster.wait_bound("db") == "sound"
