"""Gangs under a real scheduler and API server."""

import json

import pytest

from extender.protocol.scheduler_config import scheduler_config
from extender.sandbox.binaries import KUBERNETES
from tests.builders import budget, pod
from tests.gangs.jobs import GPU, IN_ONE_RACK, RACK, ZONE, filler, job, member, name_of, rack, racks_of, repelling
from tests.harness.waiting import wait_until


def nodes_of(cluster, gang):
    return list(cluster.placements(labelSelector=f"job={gang}").values())


def wait_started(cluster, gang):
    return wait_until(lambda: all(nodes := nodes_of(cluster, gang)) and nodes, f"all of {gang} to be bound")


def finish(cluster, pods):
    for each in pods:
        cluster.delete_pod(name_of(each))


def holds_nothing(cluster, extender):
    nominated = [each for each in cluster.api.items("Pod") if each["status"].get("nominatedNodeName")]
    return not extender.metric("extender_pods_held") and all(each["spec"].get("nodeName") for each in nominated)


@pytest.mark.both_versions
def test_gangs_start_whole_in_one_rack_and_take_turns(cluster):
    cluster.create(*rack("a", 4), *rack("b", 2))
    extender = cluster.start({"gangs": {**IN_ONE_RACK, "maxSize": 8}})
    first, second = job("first", 4), job("second", 4)
    cluster.create(*(each for pair in zip(first[:3], second[:3], strict=True) for each in pair))
    cluster.wait_refused("second-2", "gang second is waiting until its 4 members exist")

    # Neither malformed gangs, nor one that no rack could hold, are in anyone's way.
    cluster.create(member("typo", 0, "four"), member("huge", 0, 9), *job("wide", 5))
    cluster.wait_refused("typo-0", "has a scheduler-extender/gang-size that is not a whole number above 0")
    cluster.wait_refused("huge-0", "has a size of 9, and the policy's maxSize is 8")
    cluster.wait_refused("wide-0", f"gang wide is waiting for room for 5 members in one {RACK}")
    assert not any(cluster.placements().values())

    cluster.create(first[3], second[3])
    assert racks_of(wait_started(cluster, "first")) == {"a": 4}
    assert cluster.pod("first-0")["metadata"]["annotations"]["scheduler-extender/gang-domain"] == f"{RACK}=a"
    cluster.wait_refused("second-0", "gang second is waiting for room for 4 members")
    cluster.create(pod("small", requests={GPU: 1}))
    assert cluster.wait_bound("small").startswith("b")
    explained = extender.call("/explain/default/second-0")
    assert explained["fits"] == []
    assert f"the nearest, {RACK}=b, has room for 1 of 4 members" in explained["notes"][0]
    assert extender.metric("extender_gangs", state="invalid") == extender.metric("extender_gangs", state="waiting") == 2
    assert not any(nodes_of(cluster, "second"))

    finish(cluster, first)
    assert racks_of(wait_started(cluster, "second")) == {"a": 4}
    wait_until(lambda: extender.metric("extender_gang_plans_total", result="started") == 2, "both plans to be counted")
    assert extender.metric("extender_gang_plans_total") == 2


def test_the_plan_passes_all_filters_and_prefers_the_narrowest_level(cluster):
    cluster.create(*rack("a", 2, gpus=8), *rack("b", 2, gpus=8), *rack("c", 3, gpus=8, zone="y"))
    limit = {"type": "PodLimit", "max": 2, "match": {"podSelector": "job=limited"}}
    cluster.start({"filters": [limit], "gangs": {"topology": {"levels": [RACK, ZONE]}}})
    cluster.create(*job("three", 3, affinity=repelling("three")), *job("four", 4, affinity=repelling("four")))
    assert sorted(wait_started(cluster, "three")) == ["c0", "c1", "c2"]
    assert sorted(wait_started(cluster, "four")) == ["a0", "a1", "b0", "b1"]
    cluster.create(*job("limited", 6), *job("eight", 8, affinity=repelling("eight")))
    assert sorted(wait_started(cluster, "limited")) == ["c0", "c0", "c1", "c1", "c2", "c2"]
    cluster.wait_refused("eight-0", "is waiting for room for 8 members")
    assert not any(nodes_of(cluster, "eight"))


def test_a_member_that_the_scheduler_refuses_is_moved_or_else_nothing_is_bound(cluster):
    cluster.create(*rack("a", 3, gpus=4))
    # With the plugin left out, the extender plans as if the members did not repel each other.
    policy = {"builtIn": {"disabled": ["InterPodAffinity"]}, "gangs": {"barrierTimeout": "2s"}}
    extender = cluster.start(policy)
    cluster.create(*job("moved", 3, affinity=repelling("moved")))
    assert sorted(wait_started(cluster, "moved")) == ["a0", "a1", "a2"]

    doomed = job("doomed", 4, affinity=repelling("doomed"))
    cluster.create(*doomed)
    wait_until(lambda: extender.metric("extender_binds_total", result="refused") >= 3, "the barrier to fail")
    assert not any(nodes_of(cluster, "doomed"))
    cluster.delete_pod("doomed-3")
    wait_until(lambda: holds_nothing(cluster, extender), "the room to be released")
    cluster.create(*(pod(f"small-{index}", requests={GPU: 3}) for index in range(3)))
    assert {cluster.wait_bound(f"small-{index}") for index in range(3)} == {"a0", "a1", "a2"}


@pytest.mark.both_versions
def test_a_gang_preempts_only_if_all_of_it_then_fits(cluster):
    cluster.create(*rack("a", 4), *rack("b", 4), *rack("c", 4), *rack("d", 4))
    cluster.create(*(filler(f"a{index}") for index in range(4)), *(filler(f"b{index}") for index in range(2)))
    cluster.create(
        filler("c0", labels={"keep": "yes"}), filler("d0", labels={"app": "db"}), budget("db", {"app": "db"})
    )
    preemption = {"protect": [{"match": {"podSelector": "keep=yes"}}], "disruptionBudgets": "Strict"}
    extender = cluster.start({"gangs": {**IN_ONE_RACK, "preempt": True}, "preemption": preemption})
    running = [name for name in cluster.placements() if name.startswith("on-")]

    def evicted():
        return {name for name in running if cluster.is_evicted(name)}

    cluster.create(*job("wide", 5, priority=100))
    cluster.wait_refused("wide-0", "is waiting for room for 5 members")
    assert not evicted()

    # Each member fits somewhere alone, so left to itself the scheduler would not even ask to preempt.
    cluster.create(*job("urgent", 4, priority=100))
    wait_until(lambda: len(evicted()) >= 2, "the evictions")
    assert extender.call("/explain/default/urgent-0")["gang"]["state"] == "clearing"
    cluster.delete_pod("on-b0")
    cluster.create(pod("sneak", requests={GPU: 1}, nodeSelector={RACK: "b"}))
    cluster.wait_refused("sneak")
    assert not any(nodes_of(cluster, "urgent"))

    extender.restart()  # The next process must wait for the same victims, and not take others.
    wait_until(lambda: extender.metric("extender_gangs", state="clearing"), "the plan to be made again")
    cluster.delete_pod("on-b1")
    assert racks_of(wait_started(cluster, "urgent")) == {"b": 4}
    assert evicted() == {"on-b0", "on-b1"}


def test_on_a_full_cluster_members_hear_of_their_gang_and_evictions_gather_on_one_job(cluster):
    cluster.create(*rack("a", 6))
    cluster.create(*job("x", 3, on=["a0", "a2", "a4"]), *job("y", 3, on=["a1", "a3", "a5"]))
    cluster.start({"gangs": {}, "preemption": {"costs": [{"type": "Victims", "per": "Gang"}]}})
    cluster.create(*job("polite", 2, priority=100))
    assert "gang polite is waiting for room for 2 members" in cluster.wait_event("polite-1", "GangWaiting")

    def evicted():
        return [f"{gang}-{index}" for gang in "xy" for index in range(3) if cluster.is_evicted(f"{gang}-{index}")]

    assert not evicted()
    cluster.create(*(pod(f"urgent-{index}", requests={GPU: 1}, priority=200) for index in range(3)))
    wait_until(lambda: len(evicted()) >= 3, "three evictions")
    assert evicted() in (["x-0", "x-1", "x-2"], ["y-0", "y-1", "y-2"])


def test_small_pods_do_not_starve_a_gang(cluster):
    cluster.create(*rack("a", 3), *(filler(f"a{index}") for index in range(3)))
    extender = cluster.start({"gangs": {**IN_ONE_RACK, "holdAfter": "1s"}})
    cluster.create(*job("large", 3), *(pod(f"small-{index}", requests={GPU: 1}) for index in range(3)))
    wait_until(lambda: extender.metric("extender_gang_closed_nodes") == 3, "the rack to be closed")
    cluster.delete_pod("on-a0")
    cluster.wait_refused("small-0", "kept for a waiting gang")
    cluster.create(pod("urgent", requests={GPU: 1}, priority=100, preemptionPolicy="Never"))
    assert cluster.wait_bound("urgent") == "a0"
    finish(cluster, [pod("urgent"), pod("on-a1"), pod("on-a2")])
    wait_started(cluster, "large")
    assert extender.metric("extender_gang_closed_nodes") == 0


def test_a_gang_bound_in_part_is_finished_first_and_reported_until_then(cluster):
    cluster.create(*rack("a", 4), *rack("b", 4), filler("b3"))
    cluster.create(*job("older", 2, nodeSelector={RACK: "b"}, priority=5), *job("half", 4)[2:])
    cluster.create(*job("half", 4, on=["b0", "b1", "", ""])[:2], filler("b2"))
    extender = cluster.start({"gangs": {**IN_ONE_RACK, "barrierTimeout": "2s"}})
    cluster.wait_refused("half-3", f"has started in part, and is waiting for room for the rest in its {RACK}")
    wait_until(lambda: extender.metric("extender_gangs_partial") == 1, "the report")
    assert "gang runs in part" in extender.logs()

    # Calls fail while the extender is down, and the scheduler's backoff after that can outlast a short barrier.
    extender.reload({"gangs": IN_ONE_RACK})
    extender.process.kill()
    finish(cluster, [pod("on-b2"), pod("on-b3")])
    extender.start()
    assert racks_of(wait_started(cluster, "half")) == {"b": 4}
    assert not any(nodes_of(cluster, "older"))
    wait_until(lambda: extender.metric("extender_gangs_partial") == 0, "the report to end")


def test_a_crash_at_the_barrier_binds_nobody_and_leaves_no_room_held(cluster):
    # Only the scheduler knows that this pod repels the last member, so the others wait at the barrier.
    cluster.create(*rack("a", 1, gpus=3), pod("blocker", node="a0", affinity=repelling("late")))
    extender = cluster.start({"builtIn": {"disabled": ["InterPodAffinity"]}, "gangs": {"barrierTimeout": "5m"}})
    cluster.create(*job("job", 3)[:2], member("job", 2, 3, labels={"job": "late"}))

    def nominations():
        return [cluster.pod(f"job-{index}")["status"].get("nominatedNodeName") for index in range(3)]

    wait_until(lambda: extender.metric("extender_pods_held") == 3 and any(nominations()), "the plan")
    extender.process.kill()
    assert cluster.placements() == {"blocker": "a0", "job-0": None, "job-1": None, "job-2": None}
    cluster.delete_pod("job-2")
    extender.start()
    cluster.create(pod("whole-node", requests={GPU: 3}))
    assert cluster.wait_bound("whole-node") == "a0"
    assert not any(nodes_of(cluster, "job"))


@pytest.mark.parametrize("kubernetes_version", [KUBERNETES])  # ValidatingAdmissionPolicy is v1 only from 1.30.
def test_a_failed_binding_is_tried_again_in_the_room_kept_for_it(cluster):
    cluster.create(*rack("a", 3))
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "request.name != 'job-2'"}]}
    typed = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-binding"}}
    binding = {"policyName": "no-binding", "validationActions": ["Deny"]}
    for kind, fields in (("ValidatingAdmissionPolicy", spec), ("ValidatingAdmissionPolicyBinding", binding)):
        cluster.kubectl("create", "-f", "-", input=json.dumps({**typed, "kind": kind, "spec": fields}))
    probe = json.dumps({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "job-2"}, "target": {"name": "a0"}})

    def is_denied():
        with pytest.raises(AssertionError) as refusal:
            cluster.kubectl("create", "--raw", "/api/v1/namespaces/default/pods/job-2/binding", "-f", "-", input=probe)
        return "no-binding" in str(refusal.value)

    wait_until(is_denied, "the admission policy to take effect", interval=0.3)
    extender = cluster.start({"gangs": {}})
    cluster.create(*job("job", 3))
    wait_until(lambda: extender.metric("extender_binds_total", result="error"), "the Binding to fail")
    cluster.create(pod("sneak", requests={GPU: 1}))
    cluster.wait_refused("sneak")
    cluster.kubectl("delete", "validatingadmissionpolicybinding", "no-binding")
    wait_started(cluster, "job")


def test_the_spellings_of_other_schedulers(cluster):
    """Volcano's kind is installed, and that of scheduler-plugins is not."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.volcano.sh"},
        "spec": {
            "group": "scheduling.volcano.sh",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "scope": "Namespaced",
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }
    cluster.kubectl("create", "-f", "-", input=json.dumps(definition))
    cluster.kubectl("wait", "--for=condition=Established", "crd/podgroups.scheduling.volcano.sh")
    cluster.create(*rack("a", 2), *rack("b", 3))
    extender = cluster.start_extender({"gangs": {"sources": ["Coscheduling", "Volcano", "Kueue"]}})
    cluster.start_scheduler(scheduler_config(url=extender.url, http_timeout=30))

    volcano = {"annotations": {"scheduling.k8s.io/group-name": "ray"}, "labels": {"job": "ray"}}
    kueue = {
        "labels": {"job": "kueue", "kueue.x-k8s.io/pod-group-name": "kueue"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "3", "kueue.x-k8s.io/podset-required-topology": RACK},
    }
    cluster.create(*(pod(f"ray-{index}", requests={GPU: 1}, **volcano) for index in range(2)))
    cluster.create(*(pod(f"kueue-{index}", requests={GPU: 1}, **kueue) for index in range(3)))
    cluster.create(pod("spark", labels={"scheduling.x-k8s.io/pod-group": "spark"}))
    assert racks_of(wait_started(cluster, "kueue")) == {"b": 3}
    cluster.wait_refused("ray-1", "has no PodGroup.scheduling.volcano.sh of that name")
    cluster.wait_refused("spark", "a kind that the extender cannot read here")
    group = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "ray"}}
    cluster.kubectl("create", "-f", "-", input=json.dumps({**group, "spec": {"minMember": 2}}))
    wait_started(cluster, "ray")
    assert extender.is_ready()
    cluster.kubectl("delete", "crd", "podgroups.scheduling.volcano.sh")
