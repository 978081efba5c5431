"""What /metrics says, before and after each kind of event."""

import http.client
import json
import time

import pytest

from tests.builders import node, pod, uid
from tests.harness import Extender, wait_until
from tests.harness.http import fetch

NODES = ["node-a", "node-b"]
POLICY = {
    "filters": [
        {"name": "closed", "type": "NodeSelector", "names": ["none"], "match": {"podSelector": "kind=stuck"}},
        {"name": "trial", "type": "NodeSelector", "names": ["none"], "match": {"podSelector": "kind=tried"}}
        | {"mode": "Audit"},
        {"name": "broken", "type": "CEL", "expression": "node.spec.x == 1", "match": {"podSelector": "kind=odd"}},
    ],
    "scores": [{"name": "spread", "type": "Resources"}],
}


@pytest.fixture
def extender(tmp_path):
    objects = [*(node(name, cpu=1) for name in NODES), pod("pod-low", node="node-a", cpu=1)]
    (tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    with Extender(tmp_path, "--snapshot", tmp_path / "cluster.json", policy=POLICY) as extender:
        yield extender


def series(extender):
    """By name and label values, without histograms' buckets and sums, and without the process's own."""
    return {
        (each.name.removeprefix("extender_"), *(value for _, value in sorted(each.labels.items()))): each.value
        for each in extender.samples()
        if each.name.startswith("extender_") and not each.name.endswith(("_bucket", "_sum"))
    }


def test_every_series_exists_from_the_start_and_counts_its_own_events(extender):
    def bind(name, node_name):
        extender.call("/bind", {"PodName": name, "PodNamespace": "default", "PodUID": uid(name), "Node": node_name})

    before = series(extender)
    for kind in "stuck", "stuck", "tried", "odd", "plain":
        extender.filter(pod(f"pod-{kind}", labels={"kind": kind}), NODES)
    extender.call("/prioritize", {"Pod": pod("pod-plain"), "NodeNames": NODES})
    victims = {"node-a": {"Pods": [{"UID": uid("pod-low")}]}, "node-b": {"Pods": []}}
    extender.call("/preempt", {"Pod": pod("pod-urgent", cpu=1, priority=10), "NodeNameToMetaVictims": victims})
    for name in "pod-plain", "pod-plain", "pod-stuck", "pod-unknown":
        bind(name, "node-b")
    assert fetch(f"{extender.url}/filter", b"{")[0] == 400
    extender.call("/explain", pod("pod-asked-about", labels={"kind": "stuck"}))

    after = series(extender)
    assert after.keys() == before.keys()
    assert not [key for key in after if "pod-" in str(key) or "node-" in str(key)]
    changes = {key: after[key] - before[key] for key in after if after[key] != before[key]}
    assert changes["rule_duration_seconds_count", "score", "spread"] == 1
    moving = "rule_duration_seconds_count", "event_loop_lag_seconds_count", "cache_last_contact_timestamp_seconds"
    assert {key: change for key, change in changes.items() if key[0] not in moving} == {
        ("request_duration_seconds_count", "success", "filter"): 5,
        ("request_duration_seconds_count", "invalid", "filter"): 1,
        ("request_duration_seconds_count", "success", "prioritize"): 1,
        ("request_duration_seconds_count", "success", "preempt"): 1,
        ("request_duration_seconds_count", "success", "bind"): 2,
        ("request_duration_seconds_count", "error", "bind"): 2,
        ("nodes_refused_total", "Enforce", "closed"): 5,
        ("nodes_refused_total", "Audit", "trial"): 2,
        ("nodes_refused_total", "Enforce", "broken"): 2,
        ("rule_errors_total", "filter", "broken"): 1,
        ("pods_blocked", "Enforce", "closed"): 1,
        ("pods_blocked", "Audit", "trial"): 1,
        ("pods_blocked", "Enforce", "broken"): 1,
        ("preemption_candidates_total", "chosen"): 1,
        ("preemption_candidates_total", "no_victims"): 1,
        ("binds_total", "success"): 1,
        ("binds_total", "duplicate"): 1,
        ("binds_total", "refused"): 1,
        ("binds_total", "error"): 1,
        ("cache_objects", "Pod"): 1,
    }


def test_a_reload_keeps_the_counters_of_the_rules_that_stay(extender):
    extender.filter(pod("pod-stuck", labels={"kind": "stuck"}), NODES)
    before = series(extender)
    extender.reload({"filters": [POLICY["filters"][0], {"name": "new", "type": "PodLimit", "max": 1}]})
    extender.write_policy({"filters": "none"})
    wait_until(lambda: extender.metric("extender_policy_reloads_total", result="error"), "the rejection")

    after = series(extender)
    assert (after["nodes_refused_total", "Enforce", "closed"], after["nodes_refused_total", "Enforce", "new"]) == (2, 0)
    assert not [key for key in after if "broken" in key]
    assert (before["policy_last_reload_successful",], after["policy_last_reload_successful",]) == (1, 0)
    (policy,) = (key for key in after if key[0] == "policy_info")
    assert policy not in before


def test_a_calls_duration_includes_the_wait_for_its_body(extender):
    body = json.dumps({"Pod": pod("web"), "NodeNames": NODES}).encode()
    connection = http.client.HTTPConnection("127.0.0.1", extender.port)
    connection.request("POST", "/filter", body[:1], {"Content-Length": str(len(body))})
    assert extender.is_ready()  # By now it has begun on the call.
    time.sleep(0.1)
    connection.send(body[1:])
    assert connection.getresponse().status == 200
    connection.close()
    assert extender.metric("extender_request_duration_seconds_count", verb="filter") == 1
    assert extender.metric("extender_request_duration_seconds_bucket", verb="filter", le="0.05") == 0
