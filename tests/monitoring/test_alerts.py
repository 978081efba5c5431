"""A real Prometheus is given 40 minutes of history for each kind of trouble, and must raise just its alert."""

import re
import time

import yaml

from tests.harness import wait_until
from tests.install.helm import CHART, ROOT
from tests.monitoring.prometheus import exporter, prometheus

ALERTS = CHART / "files" / "alerts.yaml"
(GROUP,) = yaml.safe_load(ALERTS.read_text())["groups"]
JOB = 'job="scheduler-extender"'
STEP, HISTORY = 30, 2400
SCHEDULER = 'job="scheduler-extender-scheduler"'
LEADS = f'leader_election_master_status{{{SCHEDULER}, instance="a"}}'
CALLS = "extender_request_duration_seconds"


def steady(value):
    return lambda at: value


def rising(per_second):
    return lambda at: per_second * at


def bucket(verb, bound):
    return f'{CALLS}_bucket{{verb="{verb}", result="success", le="{bound}"}}'


# Not spotless: slow and refused binds, a few failed calls, pods that only an Audit rule would block, and old errors.
HEALTHY = {
    'up{instance="a"}': steady(1),
    'up{instance="b"}': steady(1),
    f'up{{{SCHEDULER}, instance="a"}}': steady(1),
    LEADS: steady(1),
    'extender_pods_waiting_for_node{state="waiting"}': steady(5),
    LEADS.replace('"a"', '"b"'): steady(0),
    bucket("filter", 0.005): rising(10),
    bucket("filter", 0.5): rising(10),
    bucket("filter", "+Inf"): rising(10),
    bucket("bind", 0.005): steady(0),
    bucket("bind", 0.5): rising(10),
    bucket("bind", "+Inf"): rising(10),
    f'{CALLS}_count{{verb="filter", result="success"}}': rising(10),
    f'{CALLS}_count{{verb="filter", result="error"}}': rising(0.1),
    f'{CALLS}_count{{verb="preempt", result="success"}}': steady(0),
    f'{CALLS}_count{{verb="preempt", result="error"}}': steady(0),
    f'{CALLS}_count{{verb="bind", result="success"}}': rising(5),
    f'{CALLS}_count{{verb="bind", result="error"}}': rising(5),
    'extender_binds_total{result="refused"}': rising(5),
    'extender_binds_total{result="error"}': steady(0),
    'extender_rule_errors_total{phase="filter", rule="clearance"}': steady(7),
    'extender_cache_last_contact_timestamp_seconds{instance="a", kind="Node"}': lambda at: at - at % 90,
    'extender_policy_last_reload_successful{instance="a"}': steady(1),
    'extender_pods_blocked{rule="pool", mode="Enforce"}': steady(0),
    'extender_pods_blocked{rule="trial", mode="Audit"}': steady(5),
    'extender_prometheus_query_up{query="cpu"}': steady(1),
    'extender_gangs_partial{instance="a"}': lambda at: int(120 <= at % 600 < 240),
    'extender_wakeups_total{result="success"}': rising(1),
    'extender_wakeups_total{result="error"}': steady(2),
    'extender_taint_removals_total{result="error"}': steady(0),
}

# What differs from HEALTHY, the one alert that it raises, and words from that alert's description.
TROUBLE = {
    "down": ({'up{instance="a"}': steady(0), 'up{instance="b"}': steady(0), LEADS: None}, "Down", "stay Pending"),
    "gone": ({'up{instance="a"}': None, 'up{instance="b"}': None}, "Down", "stay Pending"),
    "one-down": ({'up{instance="b"}': steady(0)}, "ReplicaDown", "b does not answer"),
    "lease-lost": ({LEADS: steady(0)}, "NoLeader", "holds the lease"),
    "never-elected": ({LEADS: None, LEADS.replace('"a"', '"b"'): None}, "NoLeader", "holds the lease"),
    "slow": ({bucket("filter", 0.005): rising(9)}, "Slow", "of filter is 450.5ms"),
    "errors": ({f'{CALLS}_count{{verb="filter", result="error"}}': rising(10)}, "Errors", "50% of filter calls"),
    "binds": ({'extender_binds_total{result="error"}': rising(2)}, "Errors", "20% of bind calls"),
    "rule": (
        {'extender_rule_errors_total{phase="filter", rule="clearance"}': lambda at: at // 330},
        "RuleErrors",
        "filter rule clearance",
    ),
    "stale": (
        {'extender_cache_last_contact_timestamp_seconds{instance="a", kind="Node"}': lambda at: at - 200},
        "CacheStale",
        "a decides",
    ),
    "policy": ({'extender_policy_last_reload_successful{instance="a"}': steady(0)}, "PolicyRejected", "a still runs"),
    "blocked": ({'extender_pods_blocked{rule="pool", mode="Enforce"}': steady(3)}, "PodsBlocked", "pool blocks 3"),
    "scale-up": ({'extender_pods_waiting_for_node{state="given_up"}': steady(2)}, "ScaleUpFailing", "2 pod(s)"),
    "hold": ({'extender_autoscaling_writes_total{result="error"}': rising(1)}, "WritesFailing", "missing right"),
    "query": ({'extender_prometheus_query_up{query="cpu"}': steady(0)}, "QueryFailing", "query cpu"),
    "gang": ({'extender_gangs_partial{instance="a"}': steady(2)}, "GangPartial", "2 gang(s)"),
    "wake": ({'extender_wakeups_total{result="error"}': rising(1)}, "WritesFailing", "missing right"),
    "taint": ({'extender_taint_removals_total{result="error"}': rising(1)}, "WritesFailing", "missing right"),
}
NAMESPACES = {"healthy": HEALTHY} | {name: HEALTHY | changes for name, (changes, _, _) in TROUBLE.items()}


def history(end):
    """Each series is given the seconds since its start, so that the time of day changes nothing."""
    start = end - HISTORY
    for namespace, series in NAMESPACES.items():
        for name, value in series.items():
            job = "" if SCHEDULER in name else f"{JOB}, "
            name = name.replace("{", f'{{{job}namespace="{namespace}", ')
            base = start if "_timestamp_seconds" in name else 0
            if value:
                yield from (f"{name} {base + value(at)} {(start + at) * 1000}" for at in range(0, HISTORY + 1, STEP))


def narrowed(rule, namespace):
    return re.sub(r'job="[^"]*"', rf'\g<0>, namespace="{namespace}"', rule["expr"])


def test_each_kind_of_trouble_raises_its_alert_and_no_other(tmp_path):
    # A copy of the rules for each namespace, as the chart makes one. Prometheus would count `for` from now, so the
    # copies have none, and a range query shows that the condition has held for that long.
    copy = {"for": "0s", "labels": {"copy": "yes"}}  # Two alerts with equal labels would clash in the storage.
    groups = [
        {"name": name, "rules": [{**rule, **copy, "expr": narrowed(rule, name)} for rule in GROUP["rules"]]}
        for name in NAMESPACES
    ]
    (tmp_path / "copies.yaml").write_text(yaml.safe_dump({"groups": groups}))
    end = int(time.time())
    unscraped = list(history(end))
    with (
        exporter(unscraped.copy) as port,
        prometheus(tmp_path, "history", port, rule_files=[ALERTS, tmp_path / "copies.yaml"], interval="2s") as server,
    ):

        def held(rule, namespace):
            seconds = 60 * int(rule["for"].removesuffix("m"))
            found = server.api("query_range", query=narrowed(rule, namespace), start=end - seconds, end=end, step=STEP)
            return any(len(series["values"]) > seconds // STEP for series in found["result"])

        def firing():
            rules = {group["name"]: group["rules"] for group in server.api("rules")["groups"]}
            return {name: [alert for rule in rules[name] for alert in rule["alerts"]] for name in NAMESPACES}

        server.wait_for("extender_wakeups_total")
        unscraped.clear()
        expected = {"healthy": []} | {name: [f"SchedulerExtender{alert}"] for name, (_, alert, _) in TROUBLE.items()}
        assert {name: [r["alert"] for r in GROUP["rules"] if held(r, name)] for name in NAMESPACES} == expected
        wait_until(
            lambda: {name: [a["labels"]["alertname"] for a in alerts] for name, alerts in firing().items()} == expected,
            "just the expected alerts",
        )
        for name, (_, _, words) in TROUBLE.items():
            (alert,) = firing()[name]
            assert (alert["state"], alert["labels"]["namespace"]) == ("firing", name)
            assert words in alert["annotations"]["description"]

        (as_shipped,) = (group for group in server.api("rules")["groups"] if group["file"] == str(ALERTS))
        results = [(rule["health"], rule.get("lastError")) for rule in as_shipped["rules"]]
        assert results == [("ok", None)] * len(GROUP["rules"])


def test_every_alert_is_tried_above_and_has_its_advice():
    names = {rule["alert"] for rule in GROUP["rules"]}
    assert names == {f"SchedulerExtender{alert}" for _, alert, _ in TROUBLE.values()}
    assert names == set(re.findall(r"^## (SchedulerExtender\w+)", (ROOT / "docs/alerts.md").read_text(), re.M))
