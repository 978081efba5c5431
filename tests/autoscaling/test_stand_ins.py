"""Which pods get stand-ins, and what those ask for. In process, on a clock that the test moves."""

from collections import Counter

import pytest

from extender.scheduling.autoscaling.changes import Changes
from extender.scheduling.autoscaling.orders import Orders
from extender.support.pacing import at_once
from tests.autoscaling.model import PREFERRED, REQUIRED
from tests.builders import STARTED, container, namespace, node, pod
from tests.engines import World, record

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
POOL = {"name": "pool", "type": "NodeSelector", "nodeSelector": "pool=ml"}
NEVER = {"name": "never", "type": "CEL", "expression": "'v6' in node.metadata.labels"}
AGENT = {"type": "NodeAgent", "namespace": "mesh", "podSelector": "app=cni"}
LOAD = {"type": "Metric", "metric": "load", "max": 1, "failurePolicy": "Fail", "scaleUp": True}
PROMETHEUS = {"url": "http://127.0.0.1:1", "queries": {"load": {"query": "up"}}}


class Scaling(World):
    """The test plays the scheduler, and `round` the controller."""

    def __init__(self, filters, *objects, policy=None, **settings):
        autoscaling = {"autoscaler": "ClusterAutoscaler", "namespace": "scheduling", "park": True} | settings
        super().__init__({"filters": filters, "autoscaling": autoscaling, **(policy or {})}, *objects, live=True)
        self.stand_ins = {}

    def ask(self, *pods):
        """For each, whether it is parked."""
        self.put(*pods)
        assert not any(map(self.fits, pods))
        return [bool(self.extender.scale_ups.parked(record(each))) for each in pods]

    def round(self, after=5):
        self.now += after
        policy = self.extender.policy
        at_once(Orders(self.extender, policy, policy.autoscaling).plan(changes := Changes(), 1000))
        self.remove(*(self.stand_ins.pop(key) for key in changes.delete))
        for key, (_, manifest) in changes.create.items():
            manifest["status"] = {
                "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
            }
            self.stand_ins[key] = manifest
            self.put(manifest)
        return [self.stand_ins[key] for key in sorted(self.stand_ins)]

    def bind(self, pending, name):
        assert self.reserve(pending, name) is None
        if key := self.extender.scale_ups.hand_over(self.extender.policy, record(pending), name):
            self.remove(self.stand_ins.pop(key))
        self.put(pending | {"spec": pending["spec"] | {"nodeName": name}})
        return key


def terms(stand_in):
    """Each as sorted text."""
    required = stand_in["spec"]["affinity"]["nodeAffinity"].get(REQUIRED, {"nodeSelectorTerms": []})
    return [
        sorted(" ".join([each["key"], each["operator"], *each.get("values", ())]) for each in term["matchExpressions"])
        for term in required["nodeSelectorTerms"]
    ]


def slots(stand_ins):
    return [value for each in stand_ins for key, value in each["metadata"]["labels"].items() if "slot" in key]


def young(machine):
    machine["metadata"]["creationTimestamp"] = STARTED
    return machine


def many(count, name="web", **fields):
    return [pod(f"{name}-{number}", **fields) for number in range(count)]


LISTED = f"{HOSTNAME} NotIn a"
A = {"pool": "general", ZONE: "east", "spot": "yes"}
ASKS = {
    "a selector": ([POOL], [["pool In ml"]]),
    "the negated selector, for an outsider": (
        [POOL | {"nodeSelector": "pool=general,spot", "exclusive": True, "match": {"namespaces": ["other"]}}],
        [["pool NotIn general"], ["spot DoesNotExist"]],
    ),
    "a tenant's own pool": ([{"type": "NodeSelector", "fromNamespace": {"pool": "tenant"}}], [["pool In blue"]]),
    "tiers in their order": (
        [{"type": "Tiers", "tiers": [{"nodeSelector": "pool=ml"}, {"names": ["x-*"]}, {"nodeSelector": "!pool"}]}],
        [["pool In ml"], ["pool DoesNotExist"]],
    ),
    "newNodes, for names": ([{"type": "NodeSelector", "names": ["x-*"], "newNodes": "kind=x"}], [["kind In x"]]),
    "newNodes, for CEL": ([NEVER | {"newNodes": "v6"}], [["v6 Exists"]]),
    "the labels of a rule that does not scale, too": (
        [POOL | {"nodeSelector": "spot", "scaleUp": False}, {"type": "NodeConditions", "refuse": ["Sick"]}],
        [[LISTED, "spot Exists"]],
    ),
    "another domain": ([{"type": "PodLimit", "max": 1, "topologyKey": ZONE}], [[LISTED, f"{ZONE} NotIn east"]]),
    "a node outside a share": ([{"type": "Share", "nodeSelector": "spot", "max": "50%"}], [["spot DoesNotExist"]]),
    "nothing for names alone": ([{"type": "NodeSelector", "names": ["x-*"]}], None),
    "nothing for CEL alone": ([NEVER], None),
    "nothing with scaleUp off": ([POOL | {"scaleUp": False}], None),
    "nothing for pods that are starting": ([{"type": "PodLimit", "max": 1, "count": "Starting"}], None),
    "nothing for a limit of zero": ([{"type": "PodLimit", "max": 0}], None),
    "nothing for a pod over a limit by itself": ([{"type": "ResourceLimit", "max": {"cpu": "500m"}}], None),
    "nothing for rules that contradict each other": ([POOL, POOL | {"name": "b", "nodeSelector": "pool=b"}], None),
    "nothing for a rule in Audit": ([POOL | {"mode": "Audit"}, NEVER], None),
    "nothing while Prometheus is down": ([POOL, LOAD], None),
}


@pytest.mark.parametrize(("filters", "expected"), ASKS.values(), ids=ASKS)
def test_a_stand_in_asks_for(filters, expected):
    objects = namespace("default", labels={"tenant": "blue"}), node("a", labels=A, conditions={"Sick": "True"})
    world = Scaling(filters, *objects, pod("old", node="a", ready=False), policy={"prometheus": PROMETHEUS})
    assert world.ask(pod("web", cpu=1, owner="ReplicaSet/web")) == [expected is not None]
    assert list(map(terms, world.round())) == ([] if expected is None else [expected])


def test_a_stand_in_has_what_decides_on_a_node_and_nothing_else():
    world = Scaling(
        [{"type": "PodLimit", "max": 1}],
        node("a", allocatable={"a.io/gpu": "2"}, labels=A),
        pod("old", node="a"),
        autoscaler="Karpenter",
    )
    real = pod("web", cpu=1, requests={"a.io/gpu": 1}, labels={"app": "hush"}, nodeSelector={"spot": "yes"})
    real["spec"] |= {"initContainers": [container(cpu=2)], "volumes": [{"name": "v", "secret": {"secretName": "hush"}}]}
    world.ask(real)
    (stand_in,) = world.round()
    spec = stand_in["spec"]
    assert spec["containers"][0]["resources"] == {
        "requests": {"cpu": "2000m", "a.io/gpu": "1"},
        "limits": {"a.io/gpu": "1"},
    }
    assert spec["nodeSelector"] == {"spot": "yes"}
    assert list(spec["affinity"]["nodeAffinity"]) == [PREFERRED]
    assert "hush" not in str(stand_in)
    assert world.explain(real)["scaleUp"]["standIns"] == 1


def test_a_blanket_toleration_is_spelt_out_for_the_taints_that_are_not_protected():
    nodes = node("a", taints=["gpu:NoSchedule", "spot=yes:NoSchedule"]), node("b", taints=["gpu:NoSchedule"])
    world = Scaling([{"type": "Taints", "protected": ["gpu"]}, POOL], *nodes, node("c", taints=["old:NoSchedule"]))
    world.ask(pod("web", tolerations=[""]))
    assert [each["key"] for each in world.round()[0]["spec"]["tolerations"]] == ["old", "spot"]


def test_a_percentage_makes_the_request_larger_and_a_quantity_makes_slots():
    world = Scaling(
        [{"type": "ResourceLimit", "max": {"cpu": "50%", "memory": "5Gi"}}], node("a"), pod("old", cpu=2, node="a")
    )
    world.ask(*many(3, cpu=1, memory="2Gi"))
    assert slots(stand_ins := world.round()) == ["0", "1", "0"]
    assert stand_ins[0]["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "2000m"


def test_a_share_asks_only_for_the_pods_that_open_the_set():
    world = Scaling([{"type": "Share", "nodeSelector": "spot", "max": "80%", "minOutside": 2}], node("a", labels=A))
    assert all(world.ask(*many(6, owner="ReplicaSet/web")))
    assert len(world.round()) == 2


def test_shapes_under_one_limit_share_its_slots():
    world = Scaling([{"type": "PodLimit", "max": 2}], node("a"), *many(2, "old", node="a"))
    world.ask(*many(3, "small", cpu="1m"), *many(3, "large", cpu="2m"))
    assert Counter(slots(world.round())) == {"0": 3, "1": 3}


def test_a_missing_agent_is_waited_for_and_a_new_node_is_spared():
    world = Scaling([AGENT], node("a"), patience="1m")
    assert world.ask(web := pod("web")) == [False]
    world.now += 61
    world.put(node("new") | {"metadata": node("new")["metadata"] | {"creationTimestamp": "2024-01-01T00:00:50Z"}})
    assert world.ask(web) == [True]
    assert terms(world.round()[0]) == [[LISTED]]


def test_pods_with_volumes_are_pinned_to_the_offered_zones_and_those_with_devices_get_none():
    world = Scaling([POOL], node("a", labels=A))
    claim = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}
    assert world.ask(pod("db", volumes=[claim]), pod("gpu", resourceClaims=[{"name": "gpu"}])) == [True, False]
    assert list(map(terms, world.round(after=30))) == [[["pool In ml", f"{ZONE} In east"]]]


def test_a_member_of_a_gang_is_left_alone():
    world = Scaling([POOL], node("a"), policy={"gangs": {}})
    member = pod("worker", annotations={"scheduler-extender/gang": "job", "scheduler-extender/gang-size": "1"})
    assert world.ask(member) == [False]
    assert world.round() == []


def test_a_pod_that_could_preempt_is_not_parked_and_tries_that_first():
    world = Scaling([POOL], node("a"), node("b", labels={"pool": "ml"}), pod("low", cpu=4, node="b"))
    urgent, polite = pod("urgent", cpu=1, priority=5), pod("polite", cpu=2, priority=5, preemptionPolicy="Never")
    assert world.ask(urgent, polite) == [False, True]
    assert [len(world.round()), len(world.round(after=30))] == [1, 2]


def test_pods_beyond_the_maximum_stay_parked_and_each_shape_gets_one_first():
    world = Scaling([POOL], node("a"), maxStandIns=3)
    assert all(world.ask(*many(5, cpu=1), pod("late", cpu=2)))
    assert sorted(Counter(each["metadata"]["name"][:-2] for each in world.round()).values()) == [1, 2]


def test_the_list_is_renewed_when_a_new_node_takes_pods_and_spares_those_to_come():
    world = Scaling([{"type": "PodLimit", "max": 1}], node("a"), pod("old", node="a"))
    first, *_ = pods = many(4)
    world.ask(*pods)
    world.round()
    world.put(node("full"), node("open"), young(node("booting", taints=["node.kubernetes.io/not-ready:NoSchedule"])))
    assert terms(world.round()[0]) == [[LISTED]]
    assert world.bind(first, "full").number == 3
    assert list(map(terms, world.round())) == [[[f"{LISTED} full"]]] * 3


def test_useless_nodes_spend_attempts_whatever_pods_come_and_go():
    world = Scaling([NEVER | {"scaleUp": True}], node("a"), patience="1m")
    world.ask(web := pod("web"))
    world.round()
    world.put(node("useless"))
    world.remove(web)
    assert world.round() == []
    world.ask(again := pod("again"), larger := pod("larger", cpu=1))
    assert list(map(terms, world.round())) == [[[LISTED]]] * 2
    assert list(map(terms, world.round(after=60))) == [[[f"{LISTED} useless"]]] * 2
    assert world.round(after=60) == []
    assert world.ask(again, larger) == [False, False]
    assert "given up" in world.explain(again)["notes"][-1]


def test_a_stand_in_is_handed_over_by_a_process_that_has_only_just_started():
    earlier = Scaling([POOL], node("a"))
    earlier.ask(*(pods := many(2)))
    world = Scaling([POOL], node("a"), node("new", labels={"pool": "ml"}), *pods, *earlier.round())
    world.stand_ins, world.extender.leadership.until = earlier.stand_ins, 0
    assert [world.bind(each, "new").number for each in pods] == [1, 0]
