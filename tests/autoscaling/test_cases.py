"""Each case without `autoscaling` and then with it, under a real scheduler. Nodes have four CPUs."""

from collections import Counter

from tests.builders import node, pod
from tests.harness import wait_until

ML = {"team": "ml"}
POOL = {"name": "pool", "type": "NodeSelector", "match": {"podSelector": "team=ml"}, "nodeSelector": "pool=ml"}
POOL |= {"exclusive": True}
TWO_PER_NODE = {"name": "two", "type": "PodLimit", "max": 2}
NO_NODE_PASSES = {"name": "never", "type": "CEL", "expression": "'v6' in node.metadata.labels", "newNodes": "pool=ml"}


def machine(name, pool="general"):
    """Its hostname is not its name, as on most clouds."""
    return node(name, labels={"pool": pool, "kubernetes.io/hostname": f"ip-{name}"})


def six(**fields):
    return [pod(f"job-{number}", **fields) for number in range(6)]


def wait_all_refused(cluster, pods, text):
    for each in pods:
        cluster.wait_refused(each["metadata"]["name"], text)


def test_a_pod_for_an_empty_pool_gets_one_node_of_that_pool(cluster, stage):
    cluster.create(machine("first"), pod("train", cpu=1, labels=ML))
    stage.start([POOL])
    cluster.wait_refused("train", "outside this pod's pool")
    assert stage.autoscaler.groups_added() == []

    since = cluster.pod("train")["metadata"]["resourceVersion"]
    stage.switch({})
    assert cluster.wait_bound("train") in stage.autoscaler.added
    # The stand-in went first. Beside the bound pod, it could have bought a second node.
    events = cluster.api.raw("GET", f"/api/v1/pods?watch=true&timeoutSeconds=1&resourceVersion={since}")
    assert events.index(b'"DELETED"') < events.index(b'"nodeName"')
    assert stage.autoscaler.groups_added() == ["ml"]
    assert not stage.stand_ins()


def test_an_outsider_with_room_only_in_the_pool_gets_one_general_node(cluster, stage):
    cluster.create(machine("first", "ml"), pod("web", cpu=1))
    stage.start([POOL])
    cluster.wait_refused("web", "reserved for other pods")
    assert stage.autoscaler.groups_added() == []

    stage.switch({})
    assert cluster.wait_bound("web") in stage.autoscaler.added
    assert stage.autoscaler.groups_added() == ["general"]
    assert not stage.stand_ins()


def test_six_pods_under_a_limit_of_two_get_three_nodes(cluster, stage):
    cluster.create(machine("first"), pod("one", node="first"), pod("two", node="first"), *(pods := six(cpu="100m")))
    stage.start([TWO_PER_NODE])
    wait_all_refused(cluster, pods, "limit of 2")
    assert stage.autoscaler.groups_added() == []

    stage.switch({})
    assert set(Counter(cluster.wait_all_bound("default").values()).values()) == {2}
    assert stage.autoscaler.groups_added() == ["general"] * 3
    assert not stage.stand_ins()


def test_a_burst_for_a_pool_buys_useless_nodes_without_autoscaling(cluster, stage):
    cluster.create(machine("first"), *(pods := six(cpu="1500m", labels=ML)))
    stage.start([POOL])
    wait_all_refused(cluster, pods, "outside this pod's pool")
    assert stage.autoscaler.groups_added() == ["general"] * 2


def test_a_burst_for_a_pool_gets_exactly_the_nodes_that_it_needs(cluster, stage):
    cluster.create(machine("first"))
    stage.start([POOL], {})
    cluster.create(*six(cpu="1500m", labels=ML))
    cluster.wait_all_bound("default")
    assert stage.autoscaler.groups_added() == ["ml"] * 3
    assert not stage.stand_ins()


def test_without_parking_it_buys_the_useless_nodes_too(cluster, stage):
    cluster.create(machine("first"))
    stage.start([POOL], {"park": False})
    cluster.create(*six(cpu="1500m", labels=ML))
    cluster.wait_all_bound("default")
    added = Counter(stage.autoscaler.groups_added())
    print(added)
    assert added["ml"] >= 3
    assert added.total() >= 5
    assert not stage.stand_ins()


def test_a_lightly_used_pool_node_is_kept_only_while_it_is_held(cluster, stage):
    cluster.create(machine("first"))
    cluster.start_kubelet()
    cluster.plane.api.create(replica_set("train", cpu="500m", labels=ML))
    cluster.enter(cluster.plane.start_controller_manager(["replicaset"]))
    stage.start([POOL], {}, scale_down=True)
    (bought,) = wait_until(lambda: set(cluster.placements("default").values()) - {None}, "the pod to be bound")
    wait_until(lambda: stage.held() == {bought}, "the hold")
    stage.autoscaler.settle()
    ((name, where),) = cluster.placements("default").items()
    assert where == bought
    assert stage.extender.metric("extender_nodes_held") == 1
    assert "could go nowhere else (rule pool)" in stage.extender.call(f"/explain/default/{name}")["notes"][-1]

    stage.switch(None)
    wait_until(lambda: list(cluster.placements("default").values()) == [None], "the pod to be stranded", timeout=120)
    wait_until(lambda: len(cluster.api.items("Node")) == 1, "the node to be removed")
    assert list(stage.autoscaler.added) == [bought]


def test_a_rule_that_no_node_passes_buys_one_node_for_an_attempt(cluster, stage):
    # Once it is unparked, Cluster Autoscaler counts the pod on either node, and keeps a node for a pod it may not move.
    movable = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    cluster.create(machine("first"), pod("picky", cpu=1, annotations=movable))
    stage.start([NO_NODE_PASSES], {"attempts": 1, "patience": f"{5 * stage.autoscaler.max_backoff}s"}, scale_down=True)
    wait_until(
        lambda: stage.extender.metric("extender_pods_waiting_for_node", state="given_up"),
        "it to give up",
        timeout=120,
        interval=0.5,
    )
    cluster.wait_refused("picky", "didn't satisfy the expression")
    assert not stage.stand_ins()
    wait_until(lambda: len(cluster.api.items("Node")) == 1, "the useless node to be removed", timeout=120)
    assert list(stage.autoscaler.added.values()) == ["ml"]
    assert stage.extender.metric("extender_request_duration_seconds_count", verb="filter") < 40  # No hot loop.


def replica_set(name, **fields):
    one = pod(name, **fields)
    labels = one["metadata"]["labels"]
    spec = {
        "replicas": 1,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": one["spec"]},
    }
    return {"kind": "ReplicaSet", "metadata": {"name": name}, "spec": spec}
