"""`extender test`."""

from pathlib import Path

import pytest

from tests.builders import node, pod, priority_class

RECIPES = Path(__file__).parents[2] / "config/examples"
POLICY = {
    "filters": [
        {"name": "pool", "type": "NodeSelector", "nodeSelector": "!closed", "relaxAfter": "5m"},
        {"name": "trial", "type": "NodeSelector", "names": ["a"], "mode": "Audit"},
    ],
    "scores": [{"type": "NodeLabel", "label": "cheap", "values": {"true": 100}}],
    "preemption": {"protect": [{"match": {"namespaces": ["ml"]}, "minRuntime": "1h"}], "costs": [{"type": "LostWork"}]},
}
HEADER = """\
apiVersion: scheduler-extender/v1
kind: PolicyTest
policy: policy.yaml
"""
NODES = "nodes: {a: {labels: {cheap: true}}, b: {}, c: {labels: {closed: 1}}}\n"
FULL = "pod: {priority: 9, requests: {cpu: 4}}, pods: {%s}"
OLD_AND_YOUNG = "old: {node: a, requests: {cpu: 8}, runtime: 2h}, young: {node: b, requests: {cpu: 8}, runtime: 5m%s}"
MIXED = (
    "keep: {node: a, requests: {cpu: 4}, priority: 2}, go: {node: a, requests: {cpu: 2}, replicas: 2}, "
    "peer: {node: b, requests: {cpu: 8}, priority: 9}"
)


@pytest.fixture
def attempt(run, write):
    def attempt(case, given=NODES, flags=""):
        write("policy.yaml", POLICY)
        write("t.yaml", f"{HEADER}{given}tests:\n  - {{name: it, {case}}}\n")
        return run(f"test t.yaml {flags}")

    return attempt


@pytest.mark.parametrize("recipe", sorted(RECIPES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_recipe_has_tests_that_pass_and_that_fail_without_it(run, write, recipe):
    tests = RECIPES / "tests" / recipe.name
    result = run("test", tests)
    assert result.exit_code == 0, result.output
    assert f"policy: ../{recipe.name}\n" in tests.read_text()
    assert run("test", tests, "--policy", write("audit.yaml", f"{recipe.read_text()}mode: Audit\n")).exit_code == 1


@pytest.mark.parametrize(
    "case",
    [
        "expect: {fits: [b, a], best: [a], scores: {a: 10, b: 0}, refusedBy: {c: pool}, auditedBy: {b: trial}}",
        "pod: {requests: {cpu: 9}}, expect: {fits: [], refusedBy: {c: [pool, NodeResourcesFit]}}",
        "pod: {waited: 299s}, expect: {fits: [a, b]}",
        "pod: {waited: 5m}, expect: {fits: [a, b, c]}",
        "nodes: {a: {unschedulable: true}, d: {}}, expect: {fits: [b, d]}",
        "nodes: {a: {taints: ['k=v:NoExecute']}, b: {taints: ['k=w:NoExecute']}}, pod: {tolerations: [k=v]}, "
        "expect: {fits: [a]}",
        "pod: {nodeSelector: {kubernetes.io/hostname: b}}, expect: {fits: [b]}",
        "pods: {p: {node: a, spec: &port {containers: [{ports: [{hostPort: 80}]}]}}}, pod: {spec: *port}, "
        "expect: {refusedBy: {a: NodePorts}}",
        "pods: {pod: {node: a, requests: {cpu: 8}}}, pod: {requests: {cpu: 1}}, expect: {fits: [b]}",
        FULL % (OLD_AND_YOUNG % "") + ", expect: {victims: {b: [young]}}",
        FULL % (OLD_AND_YOUNG % ", namespace: ml") + ", expect: {victims: {a: [default/old]}}",
        FULL % (OLD_AND_YOUNG % ", labels: {app: db}")
        + ", budgets: {db: {podSelector: app=db}}, expect: {victims: {a: [old]}}",
        FULL % MIXED + ", expect: {victims: {a: [go-0, go-1]}}",
        "pod: {requests: {cpu: 9}, priority: 9}, expect: {victims: {}}",
    ],
)
def test_a_true_expectation_passes(attempt, case):
    result = attempt(case)
    assert (result.exit_code, result.output) == (0, "1 passed\n")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("expect: {fits: [a]}", "fits: it also fits b"),
        ("expect: {fits: []}", "fits: it also fits a, b"),
        ("expect: {fits: [a, b, c]}", "fits: c is refused by pool (node(s) were outside this pod's pool)"),
        ("expect: {refusedBy: {a: pool}}", "refusedBy.a: expected pool, but the node fits with score 10"),
        ("expect: {refusedBy: {b: trial}}", "refusedBy.b: expected trial, but the node is audited by trial"),
        ("expect: {auditedBy: {a: trial}}", "auditedBy.a: expected trial"),
        ("pod: {requests: {cpu: 9}}, expect: {refusedBy: {c: pool}}", "refusedBy.c: expected pool, but the node is"),
        ("expect: {best: [b]}", "best: expected b, got a"),
        ("expect: {scores: {c: 0}}", "scores.c: expected 0, but the node is refused"),
        ("expect: {victims: {}}", "victims: it fits a, b without preemption"),
        (
            FULL % (OLD_AND_YOUNG % "") + ", expect: {victims: {a: [old]}}",
            "victims: expected old on a, got young on b; a cost more",
        ),
    ],
)
def test_a_false_one_fails_with_its_line_and_the_reason(attempt, case, message):
    result = attempt(case)
    assert result.exit_code == 1
    assert result.stdout.startswith(f"FAIL it\n     t.yaml:6: {message}")
    assert result.stdout.endswith("0 passed, 1 failed\n")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("pod: {}", "the key expect is missing"),
        ("expect: {}", "checks nothing"),
        ("expect: {fits: }", "has no value"),
        ("expect: {refusedBy: {}}", "must not be empty"),
        ("expect: {refusedBy: {a: []}}", "must not be empty"),
        ("expect: {fit: [a]}", "unknown key 'fit'; did you mean fits?"),
        ("expect: {fits: [z]}", "there is no node 'z'"),
        ("expect: {refusedBy: {c: pol}}", "there is no filter 'pol'; did you mean pool?"),
        ("expect: {victims: {a: [x]}}", "there is no pod on a named 'x'"),
        ("pods: {p: {node: z}}, expect: {fits: []}", "pods.p.node: there is no node 'z'"),
        ("nodes: {a: {metrics: {cpu: 1}}}, expect: {fits: []}", "there is no Prometheus query 'cpu'"),
        ("nodes: {a: {taints: [busy]}}, expect: {fits: []}", "needs an effect"),
        ("pod: {requests: {cpu: lots}}, expect: {fits: []}", "is not a quantity"),
        ("pod: {spec: {afinity: {}}}, expect: {fits: []}", "did you mean affinity?"),
        ("pod: {spec: {tolerations: 3}}, expect: {fits: []}", "pod.spec: "),
        ("pod: {requests: {cpu: 1}, spec: {containers: []}}, expect: {fits: []}", "give only one"),
        ("pod: {priorityClassName: high}, expect: {fits: []}", "no PriorityClass 'high'"),
        ("pod: {file: gone.yaml}, expect: {fits: []}", "pod.file: cannot read gone.yaml"),
    ],
)
def test_a_test_that_would_not_check_what_it_says_is_an_error(attempt, case, message):
    result = attempt(case)
    assert result.exit_code == 2
    assert result.stderr.startswith("error: t.yaml:6: ")
    assert message in result.stderr


def test_it_fails_when_it_finds_no_test(run, write, attempt):
    write("policies/policy.yaml", POLICY)
    assert "found no test" in run("test policies").stderr
    assert "check it with extender check" in run("test policies/policy.yaml").stderr
    write("none.yaml", f"{HEADER}tests: []")
    assert [run(f"test {path}").exit_code for path in ("", "policies", "policies/policy.yaml", "none.yaml")] == [2] * 4
    assert "there are no nodes" in attempt("expect: {fits: []}", given="").stderr


def test_a_directory_is_searched_and_a_misspelt_kind_is_not_passed_over(run, write, attempt):
    attempt("expect: {best: [a]}")
    write("chart/template.yaml", "{{ .Values | toYaml }}: {{")
    assert run("test . -v").stdout == "ok   it\n1 passed\n"
    write("more/typo.yml", Path("t.yaml").read_text().replace("PolicyTest", "PolicyTset"))
    result = run("test .")
    assert result.exit_code == 2
    assert "did you mean PolicyTest?" in result.stderr


def test_real_objects_can_stand_in_for_the_short_forms(attempt, write):
    write("cluster.json", [node("real"), pod("low", node="real", cpu=4), priority_class("high", 5)])
    write("app.yaml", pod("app", cpu=1, priorityClassName="high"))
    result = attempt("pod: {file: app.yaml}, expect: {victims: {real: [low]}}", given="snapshots: [cluster.json]\n")
    assert result.exit_code == 0, result.output


def test_a_manifest_of_unknown_priority_cannot_pass_for_one_that_preempts_nothing(attempt, write):
    write("app.yaml", pod("app", cpu=4, priorityClassName="high"))
    full = "nodes: {a: {}}\npods: {low: {node: a, requests: {cpu: 8}}}\n"
    assert attempt("pod: {file: app.yaml}, expect: {fits: []}", given=full).exit_code == 0
    assert "no PriorityClass 'high'" in attempt("pod: {file: app.yaml}, expect: {victims: {}}", given=full).stderr


def test_one_test_leaves_nothing_for_the_next(attempt):
    first = "nodes: {d: {}}, pods: {p: {node: a, requests: {cpu: 8}}}, expect: {fits: [a, b, d]}"
    result = attempt(f"{first}}}\n  - {{name: next, pod: {{requests: {{cpu: 8}}}}, expect: {{fits: [a, b]}}")
    assert result.output == "2 passed\n"
