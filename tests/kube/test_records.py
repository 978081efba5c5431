"""What is kept of each kind of object."""

import orjson
import pytest

from extender.kube.fields import Projection
from extender.kube.node import parse_node
from extender.kube.objects import parse_budget, parse_namespace, parse_priority_class
from extender.kube.pod import parse_pod
from extender.kube.taints import Taint, Toleration
from tests.builders import budget, container, node, pod, priority_class
from tests.engines import record

TOLERATION = "preemption-toleration.scheduling.x-k8s.io/"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DAY = 86400


def read(parse, obj):
    return parse(orjson.dumps(obj))


def test_a_bare_pod_gets_the_api_servers_defaults():
    made = record({"metadata": {"name": "p"}})
    assert (str(made), made.uid, made.scheduler_name, made.priority) == (
        "default/p",
        "default/p",
        "default-scheduler",
        0,
    )
    assert not (made.ready or made.gated or made.terminating or made.finished or made.node_name)


def test_the_owner_is_the_controller():
    made = pod("p", owner="Job/j")
    made["metadata"]["ownerReferences"].append({"kind": "ConfigMap", "name": "c", "uid": "other"})
    assert (record(made).owner_kind, record(made).owner_uid) == ("Job", made["metadata"]["ownerReferences"][0]["uid"])


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"node": "n"}, {"ready"}),
        ({"node": "n", "ready": False}, set()),
        ({"node": "n", "terminating": True}, {"ready", "terminating"}),
        ({"node": "n", "phase": "Succeeded"}, {"finished"}),
        ({"node": "n", "phase": "Failed"}, {"finished"}),
        ({"schedulingGates": [{"name": "wait"}]}, {"gated"}),
    ],
)
def test_the_state_of_a_pod(options, flags):
    made = record(pod("p", **options))
    assert {flag for flag in ("ready", "terminating", "finished", "gated") if getattr(made, flag)} == flags


def test_a_pod_was_placed_when_it_was_scheduled_or_else_started_or_else_created():
    made = pod("p", node="n", started="1970-01-03T01:00:00+01:00")
    made["metadata"]["creationTimestamp"], made["status"]["startTime"] = "1970-01-02T00:00:00Z", "1970-01-04T00:00:00Z"
    assert record(made).placed == 2 * DAY
    del made["status"]["conditions"]
    assert record(made).placed == 3 * DAY
    del made["status"]
    assert record(made).placed == DAY


@pytest.mark.parametrize(
    ("spec", "unchecked"),
    [
        ({"volumes": [{"name": "v", "secret": {}}]}, ()),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {}}]}, ("volumes",)),
        ({"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}, ()),
        ({"affinity": {"podAntiAffinity": {REQUIRED: [{}]}}}, ("pod affinity",)),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "ScheduleAnyway"}]}, ()),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, ("topology spread",)),
        ({"resourceClaims": [{"name": "gpu"}]}, ("resource claims",)),
    ],
)
def test_constraints_that_only_the_scheduler_can_judge_are_noted(spec, unchecked):
    assert record(pod("p", **spec)).unchecked == unchecked


def test_a_bound_pod_keeps_only_the_fields_asked_for_and_a_pending_one_all():
    keep = Projection([("metadata", "annotations", "team"), ("spec", "absent")])
    bound, pending = (orjson.dumps(pod("p", node=name, annotations={"team": "a", "b": "c"})) for name in ("n", None))
    assert orjson.loads(parse_pod(bound, keep).raw) == {"metadata": {"annotations": {"team": "a"}}, "spec": {}}
    assert parse_pod(bound, Projection()).raw == b"{}"
    assert parse_pod(pending, keep).raw == pending


def test_the_pods_of_a_workload_share_what_they_have_in_common():
    a, b = (record(pod(name, cpu=1, labels={"k": "v"}, tolerations=["t"], nodeSelector={"k": "v"})) for name in "ab")
    for field in "labels", "requests", "tolerations", "affinity":
        assert getattr(a, field) is getattr(b, field)


def test_a_null_is_a_field_left_out_or_an_empty_label():
    made = record(
        pod(
            "p",
            labels={"flag": None},
            nodeName=None,
            hostNetwork=None,
            tolerations=[{"key": "k", "operator": "Exists", "value": None}],
            containers=[container(resources={"requests": {"cpu": 1, "memory": None}}, ports=[{"hostPort": None}])],
        )
    )
    assert (made.node_name, made.host_ports, made.tolerations) == ("", (), (Toleration("k", "Exists"),))
    assert made.requests.needs == {"pods": 1, "cpu": 1000}
    assert made.labels == {"flag": ""}

    made = read(parse_node, node("n", labels={"flag": None}, taints=[{"key": "k", "value": None}], unschedulable=None))
    assert (made.labels["flag"], made.taints, made.unschedulable) == ("", (Taint("k"),), False)


@pytest.mark.parametrize(
    ("parse", "obj", "cause"),
    [
        (parse_pod, [], "Expected `object`, got `array`"),
        (parse_pod, pod("p", priority="high"), "spec.priority: Expected `int"),
        (parse_pod, pod("p", priority=2**31), "spec.priority is out of range"),
        (parse_pod, pod("p", labels={"k": 1}), "metadata.labels: Expected `str"),
        (parse_pod, pod("p", tolerations=[{"key": 1}]), "spec.tolerations[0].key: Expected `str`"),
        (parse_pod, pod("p", affinity={"nodeAffinity": []}), "spec.affinity.nodeAffinity: Expected `object"),
        (parse_pod, pod("p", memory="1GB"), "'1GB' is not a quantity"),
        (parse_pod, pod("p", cpu=-1), "cpu is negative"),
        (parse_node, {}, "missing required field `metadata`"),
        (parse_node, node('a"b'), "is not a node name"),
        (parse_node, node("n", unschedulable="yes"), "spec.unschedulable: Expected `bool`"),
    ],
)
def test_an_unreadable_object_is_refused_with_its_cause(parse, obj, cause):
    with pytest.raises(ValueError) as raised:
        read(parse, obj)
    assert cause in str(raised.value)


@pytest.mark.parametrize(("allocatable", "cpu"), [({"cpu": "3900m"}, 3900), ({}, 4000), (None, 4000)])
def test_capacity_stands_in_for_a_missing_allocatable(allocatable, cpu):
    made = {"metadata": {"name": "n"}, "status": {"capacity": {"cpu": "4"}, "allocatable": allocatable}}
    assert read(parse_node, made).allocatable == {"cpu": cpu}


def test_a_namespace_is_labelled_with_its_name():
    made = read(parse_namespace, {"metadata": {"name": "shop", "labels": {"team": "a"}}})
    assert made.labels == {"kubernetes.io/metadata.name": "shop", "team": "a"}


@pytest.mark.parametrize(
    ("version", "selector", "covers"),
    [
        ("policy/v1", {"matchLabels": {"app": "web"}}, True),
        ("policy/v1", {"matchLabels": {"app": "db"}}, False),
        ("policy/v1", None, False),
        ("policy/v1", {}, True),
        ("policy/v1beta1", {}, False),
    ],
)
def test_whether_a_budget_covers_a_pod(version, selector, covers):
    made = budget("b", None) | {"apiVersion": version, "spec": {"selector": selector}}
    assert read(parse_budget, made).covers(record(pod("p", labels={"app": "web"}))) is covers


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        pytest.param({}, (101, 0), id="by default any higher priority preempts it"),
        pytest.param({"minimum-preemptable-priority": "500", "toleration-seconds": "-1"}, (500, -1), id="as annotated"),
        pytest.param({"toleration-seconds": "1h"}, (-(2**31), 0), id="a mistake protects nothing"),
    ],
)
def test_the_preemption_toleration_of_a_priority_class(annotations, expected):
    annotations = {TOLERATION + key: value for key, value in annotations.items()}
    made = read(parse_priority_class, priority_class("c", 100, annotations=annotations))
    assert (made.minimum_preemptable_priority, made.toleration_seconds) == expected
