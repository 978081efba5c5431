import subprocess
import sys

import pytest

from tests.builders import namespace, node, pod

CLUSTER = [
    namespace("payments", labels={"tenant": "payments"}),
    node("a", labels={"pool": "payments", "zone": "x"}, conditions={"KernelDeadlock": "False"}),
    node("b", labels={"pool": "shared", "zone": "y"}, taints=["example.com/draining:PreferNoSchedule"]),
    *(pod(f"cni-{n}", namespace="mesh", node=n, labels={"app": "mesh-cni"}, owner="DaemonSet/cni") for n in "ab"),
    pod("ledger", namespace="payments", node="a", cpu=3, labels={"app": "ledger"}, annotations={"tier": "gold"}),
]
POOL = {"type": "NodeSelector", "nodeSelector": "pool=payments"}
AGENT = {"type": "NodeAgent", "namespace": "mesh", "podSelector": "app=mesh-cni"}
STRANDS = "refuses every node that is left for"


@pytest.fixture
def warnings(run, write):
    def warnings(policy, flags="--snapshot cluster.json"):
        write("cluster.json", CLUSTER)
        write("policy.yaml", policy)
        result = run(f"check policy.yaml {flags}")
        assert result.exit_code == 0, result.output
        return [line.partition(": warning: ")[2] for line in result.stdout.splitlines()[:-1]]

    return warnings


def test_every_file_is_judged_and_the_worst_sets_the_status(run, write):
    write("good.yaml", {})
    write("bad.yaml", {"mode": "audit"})
    assert run("check good.yaml").exit_code == 0
    result = run("check bad.yaml good.yaml")
    assert result.exit_code == 1
    assert result.stdout.startswith("bad.yaml:3: mode: 'audit' is not valid here; did you mean Audit?\n")
    assert "good.yaml: valid" in result.stdout
    result = run("check gone.yaml bad.yaml")
    assert (result.exit_code, result.stderr) == (2, "error: cannot read gone.yaml: No such file or directory\n")
    assert "bad.yaml: invalid, 1 mistake" in result.stdout


def test_serve_gives_the_same_messages(run, write):
    write("bad.yaml", {"mode": "audit", "filter": []})
    *mistakes, _ = run("check bad.yaml").stdout.splitlines()
    command = [sys.executable, "-m", "extender", "serve", "--example", "--policy", "bad.yaml"]
    served = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (served.returncode, len(mistakes)) == (2, 2)
    assert all(line in served.stderr for line in mistakes)


def test_no_file_is_not_a_pass(run):
    assert run("check").exit_code == 2


def test_no_cluster_rejects_rules_that_need_pods(run, write):
    write("policy.yaml", {"filters": [AGENT]})
    result = run("check policy.yaml --no-cluster")
    assert result.exit_code == 1
    assert "policy.yaml:4: filters[0]: the rule NodeAgent needs pods" in result.stdout


def test_a_sound_policy_has_no_warning(warnings):
    filters = [
        POOL | {"match": {"namespaceSelector": "tenant=payments"}, "exclusive": True},
        AGENT,
        {"type": "PodLimit", "max": 1, "match": {"annotations": {"tier": "gold"}}, "topologyKey": "zone"},
        {"type": "NodeConditions", "refuse": ["KernelDeadlock", "ReadonlyFilesystem"]},
        {"type": "Taints", "protected": ["karpenter.sh/disrupted"]},
        {"type": "CEL", "expression": "pod.spec.containers.all(c, c.image != '')"},
    ]
    assert warnings({"filters": filters}) == []


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        pytest.param(
            POOL | {"nodeSelector": "pool=payment"},
            [f": NodeSelector {STRANDS} a plain new pod, payments/ledger", "no node; did you mean pool=payments?"],
            id="a pool's value",
        ),
        pytest.param(
            POOL | {"nodeSelector": "pool=payment", "relaxAfter": "1s", "mode": "Audit"},
            ["would refuse, but for Audit, every node", "matches no node"],
            id="though in Audit, and relaxed for old pods",
        ),
        pytest.param(POOL | {"nodeSelector": "pool!=payment"}, ["did you mean pool=payments?"], id="a negated value"),
        pytest.param(POOL | {"nodeSelector": "pol=shared"}, [STRANDS, "did you mean pool?"], id="a label's key"),
        pytest.param(POOL | {"names": ["a", "gpu-*"]}, ["names[1]: gpu-* matches no node"], id="a node's name"),
        pytest.param(
            AGENT | {"podSelector": "app=mesh-cn"},
            [STRANDS, "matches no pod in mesh; did you mean app=mesh-cni?"],
            id="an agent's label",
        ),
        pytest.param(AGENT | {"namespace": "mesg"}, [STRANDS, "did you mean mesh?"], id="an agent's namespace"),
        pytest.param(POOL | {"match": {"namespaces": ["payment"]}}, ["did you mean payments?"], id="a namespace"),
        pytest.param(POOL | {"exclude": {"namespaceSelector": "a=b"}}, ["matches no namespace"], id="an exclusion"),
        pytest.param({"type": "PodLimit", "max": 9, "topologyKey": "zon"}, ["did you mean zone?"], id="a topology"),
        pytest.param({"type": "NodeConditions", "refuse": ["KernelDeadLock"]}, ["KernelDeadlock?"], id="a condition"),
        pytest.param({"type": "NodeConditions", "refuse": ["Ready"]}, [STRANDS], id="Ready for Ready=False"),
        pytest.param({"type": "Taints", "protected": ["example.com/drainig"]}, ["draining?"], id="a taint"),
        pytest.param(
            {"type": "CEL", "expression": "node.metadata.labels.zne == 'x'", "failurePolicy": "Ignore"},
            ["CEL cannot be evaluated"],
            id="a field, though failures are ignored",
        ),
    ],
)
def test_a_snapshot_shows_a_typo_in(warnings, rule, expected):
    found = warnings({"filters": [rule]})
    assert len(found) == len(expected), found
    assert all(part in line for part, line in zip(expected, found, strict=True)), found


def test_rules_that_leave_no_node_only_together_are_found(warnings):
    found = warnings({"filters": [POOL, POOL | {"name": "zoned", "nodeSelector": "zone=y"}]})
    assert found == [f"filters[1]: zoned {STRANDS} a plain new pod, payments/ledger"]


def test_scores_that_name_nothing_are_found(warnings):
    label = {"type": "NodeLabel", "label": "pool", "values": {"shard": 1}}
    assert warnings({"scores": [label, {"type": "Resources", "resources": {"memroy": 1}}]}) == [
        "scores[0].values.shard: no node has this value; did you mean shared?",
        "scores[1].resources.memroy: no node has it; did you mean memory?",
    ]


def test_missing_metrics_are_not_held_against_a_rule(warnings):
    prometheus = {"url": "http://127.0.0.1:1", "queries": {"cpu": {"query": "up"}, "spare": {"query": "up"}}}
    rule = {"type": "Metric", "metric": "cpu", "max": 1, "failurePolicy": "Fail"}
    found = warnings({"prometheus": prometheus, "filters": [rule]})
    assert found == ["prometheus.queries.spare: no rule reads this query"]


@pytest.mark.parametrize(
    ("match", "open_to_all"),
    [
        ({"podSelector": "job=training"}, True),
        ({"namespaces": ["*"]}, True),
        ({"namespaceSelector": "tenant!=x"}, True),
        ([{"namespaces": ["ml"]}, {"annotations": {"a": "b"}}], True),
        ({"namespaces": ["ml-*"], "podSelector": "job=training"}, False),
        ({"namespaceSelector": "tenant=ml"}, False),
    ],
)
def test_a_protection_that_any_tenant_can_claim_is_a_warning(run, warnings, match, open_to_all):
    found = warnings({"preemption": {"protect": [{"match": match}]}}, "")
    assert ["any tenant" in line for line in found] == [True] * open_to_all
    assert run("check policy.yaml --strict").exit_code == open_to_all


def test_a_snapshot_without_nodes_cannot_be_used(run, write):
    result = run("check", write("policy.yaml", {}), "--snapshot", write("pods.json", [pod("web")]))
    assert result.exit_code == 2
    assert "there is no node in" in result.stderr
