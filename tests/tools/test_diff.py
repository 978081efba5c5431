import json
from pathlib import Path

import pytest

from tests.builders import node, pod, uid
from tests.gangs.jobs import member
from tests.harness.extender import Extender

RECORDED = Path(__file__).parents[1] / "data/recorded-1.34"
NODES = [node("a", labels={"tier": "gold"}), node("b", labels={"tier": "tin"}), node("c")]
CLUSTER = [*NODES, pod("job", namespace="ml", node="a", cpu=3), pod("spare", node="b", cpu=3)]
GOLD = {"name": "gold", "type": "NodeLabel", "label": "tier", "values": {"gold": 100}}
SPREAD = {"type": "Taints"}
PREEMPT = {
    "verb": "preempt",
    "body": {
        "Pod": pod("urgent", cpu=4, priority=9),
        "NodeNameToMetaVictims": {"a": {"Pods": [{"UID": uid("job", "ml")}]}, "b": {"Pods": [{"UID": uid("spare")}]}},
    },
}


def only(*names, **fields):
    return {"filters": [{"name": "only", "type": "NodeSelector", "names": list(names), **fields}]}


def call(subject=None, verb="filter", names="abc", **more):
    return {"verb": verb, "body": {"Pod": subject or pod("web"), "NodeNames": list(names)}, **more}


@pytest.fixture
def diff(run, write):
    def diff(old, new, calls=None, flags="", cluster=CLUSTER):
        write("calls.jsonl", "".join(f"{json.dumps(each)}\n" for each in calls or [call(), call(verb="prioritize")]))
        write("cluster.json", cluster)
        write("new.yaml", new)
        against = "" if old is None else f"--against {write('old.yaml', old).name}"
        return run(f"diff calls.jsonl --snapshot cluster.json --policy new.yaml {against} {flags}")

    return diff


@pytest.fixture
def changes(diff):
    def changes(*args, **kwargs):
        result = diff(*args, **kwargs, flags="-o json")
        found = json.loads(result.stdout)["changes"]
        assert result.exit_code == bool(found)
        return [{key: value for key, value in each.items() if value and key not in ("pod", "line")} for each in found]

    return changes


def best(before, after, *rules):
    return {"best": {"before": list(before), "after": list(after), "rules": list(rules)}}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        pytest.param(only("a"), only("a"), None, id="the same policy"),
        pytest.param({}, only("a", mode="Audit"), None, id="a rule in Audit"),
        pytest.param({"scores": [GOLD]}, {"scores": [GOLD | {"weight": 5}]}, None, id="other scores, same best"),
        pytest.param({}, only("a", "b"), {"lost": {"only": ["c"]}}, id="loses one of several that tie"),
        pytest.param(only("a", "b"), {}, {"gained": {"only": ["c"]}}, id="gains"),
        pytest.param({}, only("z"), {"unplaceable": True, "lost": {"only": ["a", "b", "c"]}}, id="unplaceable"),
        pytest.param(only("z"), only("b"), {"placeable": True, "gained": {"only": ["b"]}}, id="placeable"),
        pytest.param({}, {"scores": [GOLD, SPREAD]}, best("abc", "a", "gold"), id="a score that takes a side"),
        pytest.param(
            {"scores": [GOLD]},
            {"scores": [GOLD], **only("b", "c")},
            {"lost": {"only": ["a"]}, **best("a", "bc", "only")},
            id="a filter that takes the best node",
        ),
    ],
)
def test_changes_are_put_down_to_their_rule(changes, old, new, expected):
    assert changes(old, new) == ([expected] if expected else [])


def test_only_the_nodes_that_were_offered_count(changes):
    assert changes({}, only("a"), [call(names="a")]) == []


def test_whole_nodes_in_a_call_are_judged_as_they_came(changes):
    whole = {"verb": "filter", "body": {"Pod": pod("web"), "Nodes": {"items": [node("gone"), node("a")]}}}
    assert changes({}, only("a"), [whole]) == [{"lost": {"only": ["gone"]}}]


def test_other_victims_are_a_change(changes):
    (change,) = changes({}, {"preemption": {"protect": [{"name": "ml", "match": {"namespaces": ["ml"]}}]}}, [PREEMPT])
    spare = {"b": ["default/spare"]}
    assert change == {"victims": {"before": {"a": ["ml/job"], **spare}, "after": spare, "rules": ["ml"]}}


@pytest.mark.parametrize(("time", "differs"), [({}, True), ({"time": 59}, True), ({"time": 61}, False)])
def test_a_pod_has_waited_as_long_as_it_had_at_the_call(changes, time, differs):
    old = pod("web")
    old["metadata"]["creationTimestamp"] = "1970-01-01T00:00:01Z"
    assert bool(changes({}, only("a", relaxAfter="1m"), [call(old, **time)])) == differs


def test_a_pod_that_the_snapshot_shows_bound_is_not_in_its_own_way(changes):
    limit = {"filters": [{"type": "PodLimit", "max": 1}]}
    assert changes({}, limit, [call(names="c")], cluster=[*NODES, pod("web", node="c")]) == []


def test_the_report_leads_with_the_gravest_and_groups_pods_that_fare_alike(diff):
    calls = [*(call(pod(f"web-{n}")) for n in range(50)), call(pod("db"), names="c"), call(pod("db"))]
    assert diff({}, only("a"), calls).stdout == (
        "Decisions differ from old.yaml for 51 of 51 pods.\n\n"
        "PODS  WOULD               BY RULE\n"
        "   1  become unplaceable  only (1)\n"
        "  51  lose nodes          only (51)\n\n"
        "default/db\n  becomes unplaceable\n  loses 1 node to only: c\n\n"
        "default/web-0, default/web-1, default/web-2 and 47 more\n  loses 2 nodes to only: b, c\n"
    )


def test_without_an_old_policy_or_replies_the_default_policy_is_the_old_one(diff):
    result = diff(None, {}, [call(names="s")], cluster=[node("s", conditions={"Ready": "False"})])
    assert "differ from the default policy" in result.stdout
    assert "gains 1 node from NodeConditions: s" in result.stdout


def test_recorded_replies_are_the_old_decisions(diff, run, write, tmp_path):
    policy = {"scores": [GOLD], **only("a", "b")}
    with Extender(tmp_path, "--snapshot", write("c.json", CLUSTER), "--record", "real.jsonl", policy=policy) as server:
        for each in (call(), call(verb="prioritize"), PREEMPT):
            server.call(f"/{each['verb']}", each["body"])
        server.process.terminate()
    calls = [json.loads(line) for line in Path("real.jsonl").read_text().splitlines()]
    assert diff(None, policy, calls).stdout == "No decision differs from the recorded replies, for 2 pods.\n"
    output = diff(None, only("b", "c"), calls).stdout
    assert "gains 1 node from only: c\n  best node: a -> b, c (only)" in output
    assert "default/urgent\n  victims: ml/job on a, default/spare on b -> default/spare on b (only)" in output


def test_a_node_that_has_filled_up_since_the_reply_is_no_change_of_policy(changes):
    assert changes(None, {}, [call(pod("web", cpu=2), response={"NodeNames": ["a", "b", "c"]})]) == []


@pytest.mark.parametrize("suffix", ["", " (refused by the extender)"], ids=["released", "current"])
def test_a_built_in_filters_recorded_reason_is_read_with_or_without_its_suffix(diff, suffix):
    reply = {"NodeNames": ["c"], "FailedNodes": {"a": f"Insufficient cpu{suffix}"}}
    reply["FailedAndUnresolvableNodes"] = {"b": f"node(s) were unschedulable{suffix}"}
    assert "gains 1 node from node(s) were unschedulable: b\n" in diff(None, {}, [call(response=reply)]).stdout


def test_both_modes_of_a_real_recording_give_the_same_report(run, write):
    flags = ["--snapshot", RECORDED / "cluster.json", "--policy", write("new.yaml", only("general-*"))]
    flags += ["--against", write("old.yaml", {})]
    names, whole = (run("diff -o json", RECORDED / name, *flags) for name in ("names.jsonl", "full-nodes.jsonl"))
    stranded = [
        {each["pod"] for each in json.loads(r.stdout)["changes"] if each["unplaceable"]} for r in (names, whole)
    ]
    assert stranded[0] == stranded[1] >= {"shop/postgres-0"}


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([{"verb": "bind", "body": {}}], "has no filter, prioritize or preempt call"),
        ([call(names="xy")], "is the snapshot of the same cluster?"),
        ([call(), {"verb": "filter", "body": {}}], "calls.jsonl:2: the call has no Pod"),
    ],
)
def test_comparing_nothing_is_not_a_pass(diff, calls, message):
    result = diff({}, {}, calls)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("listed", "new", "expected"),
    [
        pytest.param("a", {"scores": [GOLD]}, [], id="the same best"),
        pytest.param("bc", {}, [], id="some of those that tie"),
        pytest.param("a", only("a", "b"), [{"lost": {"only": ["c"]}}], id="one that was passed over is lost"),
        pytest.param("b", {"scores": [GOLD]}, [best("b", "a", "gold")], id="another best, with no prioritize call"),
        pytest.param("bc", {"scores": [GOLD]}, [best("bc", "a", "gold")], id="a best that was passed over"),
    ],
)
def test_nodes_left_off_a_recorded_shortlist_had_passed(changes, listed, new, expected):
    reply = {"NodeNames": list(listed), "FailedNodes": {}, "FailedAndUnresolvableNodes": {}, "Error": ""}
    scored = call(verb="prioritize", names=listed, response=[{"Host": name, "Score": 0} for name in listed])
    assert changes(None, new, [call(response=reply), scored][: len(listed)]) == expected


@pytest.mark.parametrize(
    ("old", "new"), [({}, {"gangs": {}}), ({"gangs": {}}, {}), (None, {"gangs": {}})], ids=["new", "old", "recorded"]
)
def test_members_of_gangs_are_left_out_and_it_says_so(diff, old, new):
    subject, reply = member("g", 0, 2, gpus=0, priority=9), {"NodeNames": list("abc")}
    withheld = {"NodeNames": [], "FailedNodes": dict.fromkeys("abc", "node(s) were withheld (rule gangs)")}
    calls = [call(subject, response=withheld), PREEMPT | {"body": PREEMPT["body"] | {"Pod": subject}}]
    result = diff(old, new, [*calls, call(response=reply)])
    assert (result.exit_code, "for 1 pod." in result.stdout) == (0, True)
    assert "left out 1 gang member, as diff does not plan gangs: default/g-0" in result.stderr
    assert "they are all about members of gangs" in diff(old, new, calls).stderr
