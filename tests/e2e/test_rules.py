"""Rules that depend on other pods, and the lifting of taints, under the real scheduler."""

import threading
from collections import Counter

from extender.sandbox.api import ApiError
from tests.builders import node, pod, taint
from tests.harness import wait_until

AGENT = {"name": "cni", "type": "NodeAgent", "namespace": "net", "podSelector": "app=cni"}
STARTING = "example.com/starting"


def agent(name, **fields):
    return pod(name, namespace="net", labels={"app": "cni"}, **fields)


def taint_keys(cluster):
    nodes = cluster.api.items("Node")
    return {each["metadata"]["name"]: [t["key"] for t in each["spec"].get("taints", ())] for each in nodes}


def test_a_burst_of_45_pods_on_10_nodes_ends_at_exactly_3_on_each(cluster):
    # The scheduler prefers the larger nodes, so pods whose binds are under way compete for the same last place.
    cluster.create(*(node(f"n-{i}", cpu=2**i) for i in range(10)), *(pod(f"p-{i}", cpu="300m") for i in range(45)))
    extender = cluster.start({"filters": [{"name": "three", "type": "PodLimit", "max": 3}]})

    def settled():
        blocked = extender.metric("extender_pods_blocked", rule="three", mode="Enforce")
        placed = Counter(cluster.placements().values())
        return placed if placed[None] < 15 or placed[None] == blocked == 15 else None

    assert wait_until(settled, "15 pods to be left over", interval=0.2) == {
        None: 15,
        **{f"n-{i}": 3 for i in range(10)},
    }


def test_a_pod_waits_for_its_agent_and_again_when_the_agent_fails(cluster):
    cluster.create(node("n"))
    extender = cluster.start({"exempt": [], "filters": [AGENT]})
    cluster.create(pod("first"), agent("cni"))
    assert cluster.wait_bound("net/cni") == "n"
    cluster.wait_refused("first", "1 node(s) had no Ready agent from namespace net (rule cni)")

    cluster.set_ready("net/cni")
    assert cluster.wait_bound("first") == "n"

    cluster.set_ready("net/cni", False)
    wait_until(lambda: not extender.fits(pod("probe"), ["n"]), "the extender to see the agent fail")
    cluster.create(pod("second"))
    cluster.wait_refused("second", "no Ready agent")


def test_two_replicas_lift_taints_and_undo_no_other_writers_change(cluster):
    names = [f"n-{i}" for i in range(8)]
    cluster.create(*(node(name, taints=[f"{STARTING}:NoSchedule"]) for name in [*names, "not-ready"]), node("late"))
    cluster.create(*(agent(name, node=name, ready=False) for name in [*names, "not-ready"]), agent("late", node="late"))
    policy = {"filters": [AGENT | {"removeTaint": STARTING}]}
    replicas = [cluster.start_extender(policy, name=name) for name in ("one", "two")]

    def add_taint(name, key):
        """As a careful writer does."""
        current = cluster.api.get("Node", name)
        taints = [*current["spec"].get("taints", ()), taint(f"{key}:NoSchedule")]
        version = {"resourceVersion": current["metadata"]["resourceVersion"]}
        try:
            return cluster.api.patch("Node", name, {"metadata": version, "spec": {"taints": taints}})
        except ApiError as error:
            assert error.status == 409

    added, stop = {name: [] for name in names}, threading.Event()

    def keep_writing(name):
        while not stop.is_set() and len(added[name]) < 100:
            if add_taint(name, key := f"other-{len(added[name])}"):
                added[name].append(key)

    writers = [threading.Thread(target=keep_writing, args=[name]) for name in names]
    for writer in writers:
        writer.start()
    try:
        for name in names:
            cluster.set_ready(f"net/{name}")
        wait_until(lambda: add_taint("late", STARTING), "a taint that comes after the agent")
        wait_until(lambda: sum(STARTING in keys for keys in taint_keys(cluster).values()) <= 1, "the taints to go")
    finally:
        stop.set()
        for writer in writers:
            writer.join()

    assert taint_keys(cluster) == {**added, "late": [], "not-ready": [STARTING]}
    wait_until(lambda: sum(each.metric("extender_taint_removals_total") for each in replicas) == 9, "one removal each")
