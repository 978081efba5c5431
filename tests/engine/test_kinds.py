"""What is remembered for a kind of pod, or of a reply, equals what is worked out afresh."""

import random

import orjson
import pytest

from extender.engine.filtering import FilterResult
from extender.engine.stats import Stats
from extender.protocol import calls, replies
from tests.builders import namespace, node, pod, toleration
from tests.engines import World, policy

MATCHES = [
    {"namespaces": ["a"]},
    {"namespaceSelector": "tenant=x"},
    {"podSelector": "app=web"},
    {"annotations": {"note": "1"}},
    {"schedulerNames": ["other"]},
    {"priorityClasses": ["high"]},
    {"ownerKinds": ["Job"]},
    {"expression": "pod.spec.priority > 0"},
]
FILTERS = [
    {"type": "Taints", "protected": ["gpu"]},
    {"type": "NodeConditions", "refuse": ["Ready=False"]},
    {"type": "NodeSelector", "nodeSelector": "pool=x", "exclusive": True},
    {"type": "NodeSelector", "fromNamespace": {"pool": "tenant"}},
    {"type": "NodeSelector", "nodeSelector": "pool=y", "relaxAfter": "10s"},
    {"type": "Tiers", "tiers": [{"fromNamespace": {"pool": "tenant"}}, {"nodeSelector": "!pool"}]},
    {"type": "CEL", "expression": "node.metadata.labels[?'pool'] != pod.metadata.labels[?'avoid']"},
    {"type": "CEL", "expression": "int(node.metadata.labels.level) >= int(pod.metadata.labels.level)"},
    {"type": "CEL", "expression": "node.status.nodeInfo.osImage == 'new' || has(pod.spec.hostname)"},
    {"type": "CEL", "expression": "'tenant' in namespaceObject.metadata.labels || 'pool' in node.metadata.labels"},
    {"type": "CEL", "expression": "now.getMinutes() % 2 == 0 || 'pool' in node.metadata.labels"},
    {"type": "PodLimit", "max": 1},
]


def maybe(rng, **choices):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.7}


def any_policy(rng):
    def keys():
        chosen = maybe(rng, match=MATCHES, exclude=MATCHES, mode=["Enforce"] * 3 + ["Audit"], failurePolicy=["Ignore"])
        return {key: value for key, value in chosen.items() if rng.random() < 0.5}

    return {"filters": [each | keys() | {"name": f"r{n}"} for n, each in enumerate(rng.sample(FILTERS, 6))]}


def any_node(rng, name):
    taints = rng.sample(["gpu:NoSchedule", "old:NoSchedule"], rng.choice([0, 0, 1]))
    made = node(name, labels=maybe(rng, pool="xy", level="1223"), taints=taints)
    made["spec"]["unschedulable"] = rng.random() < 0.1
    made["status"]["nodeInfo"] = {"osImage": rng.choice(["new", "old"])}
    made["status"]["conditions"] = [{"type": "Ready", "status": str(rng.random() < 0.8)}]
    return made


CHANGES = {
    "metadata": {
        "namespace": ["a", "b", "kube-system"],
        "annotations": [{}, {"note": "1"}],
        "ownerReferences": [[], [{"kind": "Job", "name": "j", "uid": "j", "controller": True}]],
    },
    "labels": {"app": ["web", "db"], "avoid": ["x", "y"], "level": ["1", "2", "9", "none"]},
    "spec": {
        "tolerations": [[], [toleration("")], [toleration("gpu")]],
        "nodeSelector": [{}, {"pool": "x"}],
        "schedulerName": ["default-scheduler", "other"],
        "priorityClassName": ["", "high"],
        "priority": [0, 1],
        "hostname": ["h", None],
    },
}


def change_one_field(rng, subject):
    """So that a field which the kind leaves out gives another answer for the same kind."""
    part, key = rng.choice([(part, key) for part, keys in CHANGES.items() for key in keys])
    fields = subject["metadata"].setdefault("labels", {}) if part == "labels" else subject[part]
    fields[key] = rng.choice(CHANGES[part][key])
    if fields[key] is None:
        del fields[key]


def outcome(result, stats):
    refusals = [
        (each.rule.name, reason, nodes.tolist())
        for each in (*result.enforced, *result.audited)
        for reason, nodes in each.by_reason()
    ]
    counts = {key: (sum(each.counts), each.errors, +each.refused) for key, each in stats.rules.items()}
    return result.passing.tolist(), refusals, counts


@pytest.mark.parametrize("seed", range(8))
def test_it_changes_no_refusal_reply_or_metric(seed):
    rng, names = random.Random(seed), [f"n{number}" for number in range(12)]
    world = World(any_policy(rng), *(any_node(rng, name) for name in names))
    web = pod("web", namespace="a", labels={"level": "1"}, priority=0)
    world.put(web)
    for step in range(300):
        match rng.randrange(60):
            case 0:
                world.put(any_node(rng, rng.choice(names)))
            case 1:  # The new node takes the row of the old one.
                world.remove(node(names.pop(rng.randrange(len(names)))))
                names.append(f"m{step}")
                world.put(any_node(rng, names[-1]))
            case 2 | 3:
                world.put(namespace(rng.choice("ab"), labels=maybe(rng, tenant="xy")))
            case 4 | 5:
                world.put(pod("other", node=rng.choice(names)))
            case 6 | 7:
                world.now += 60
            case 8 if rng.random() < 0.3:
                list(world.extender.switch_to(policy(any_policy(rng))))
            case number if number > 35:
                change_one_field(rng, web)
        offered = rng.sample(names, rng.choice([1, 11, 12, 12]))
        call = calls.read_nodes_call(orjson.dumps({"Pod": web, "NodeNames": offered}), world.cluster)
        view, rules, stats, fresh_stats = call.offer.view, world.extender.policy, Stats(), Stats()
        assert view.names() == offered
        result = world.extender.feasible_as_offered(call.pod, view, stats)
        fresh = FilterResult(
            rules, call.pod, view, fresh_stats, list(rules.call_filters)
        )  # Any other list is run whole.
        assert outcome(result, stats) == outcome(fresh, fresh_stats)

        reply = orjson.loads(replies.filtered(call, result))
        refusals = {name: (each, fresh.reason(i)) for i, name in enumerate(offered) if (each := fresh.refusal(i))}
        assert reply["NodeNames"] == [name for name in offered if name not in refusals]
        for key, resolvable in (("FailedNodes", True), ("FailedAndUnresolvableNodes", False)):
            assert reply[key] == {
                name: each.for_event(reason)
                for name, (each, reason) in refusals.items()
                if each.rule.resolvable == resolvable
            }
        if passed := reply["NodeNames"]:  # As prioritize is called.
            again = calls.read_nodes_call(orjson.dumps({"Pod": web, "NodeNames": passed}), world.cluster)
            assert again.offer.names == passed


def test_a_kind_is_judged_twice_however_many_pods_it_has(monkeypatch):
    world = World({"filters": [{"type": "NodeSelector", "names": ["a"]}]}, *map(node, "abcd"))
    (rule,), asked = world.extender.policy.filters, []
    monkeypatch.setattr(type(rule), "applies", lambda _, pod, namespace: not asked.append(pod.name))
    monkeypatch.setattr("extender.engine.kinds._SECONDS", 60)
    for number in range(5):
        assert world.fits(pod(f"db-{number}", labels={"index": str(number)})) == {"a"}
    assert asked == ["db-0", "db-1"]
    assert world.extender.stats.of(rule).refused == {"Enforce": 15}


def test_the_replies_kept_for_refused_pods_leave_room_for_the_verdicts(monkeypatch):
    monkeypatch.setattr("extender.engine.kinds._SECONDS", 60)
    names = [f"{number:0250}" for number in range(1000)]
    world = World({"filters": [{"type": "NodeSelector", "names": ["none"]}]}, *map(node, names))
    (rule,), asked = world.extender.policy.filters, []
    monkeypatch.setattr(type(rule), "applies", lambda _, pod, namespace: not asked.append(pod.name))
    for _ in range(3):
        asked.clear()
        for number in range(50):  # Their replies take 16 MB.
            waiting = pod(f"p{number}", namespace=f"team-{number}")
            call = calls.read_nodes_call(orjson.dumps({"Pod": waiting, "NodeNames": names[number:]}), world.cluster)
            replies.filtered(call, world.extender.filter(call.pod, call.offer))
    assert asked == []


@pytest.mark.parametrize("strategy", ["LeastAllocated", "MostAllocated", "BestFit"])
def test_scores_and_room_follow_the_nodes_as_in_a_new_process(strategy):
    resources = {"cpu": 1, "memory": 2, "example.com/gpu": 3}
    fields = {"scores": [{"name": "fit", "type": "Resources", "strategy": strategy, "resources": resources}]}
    rng, nodes, running = random.Random(strategy), {}, [pod(f"on-{name}", node=name, cpu=1) for name in "abc"]
    world = World(fields, *running)
    for _ in range(25):
        name, gpus = rng.choice("abcde"), rng.choice([{}, {"example.com/gpu": "4"}])
        if name in nodes and rng.random() < 0.3:
            world.remove(nodes.pop(name))
        else:
            nodes[name] = node(name, cpu=rng.choice([2, 4, 8]), allocatable=gpus)
            world.put(nodes[name])
        web, fresh = pod("web", cpu=2), World(fields, *running, *nodes.values())
        web["spec"]["containers"][0]["resources"]["requests"] |= rng.choice([{}, {"example.com/gpu": "1"}])
        assert (world.scores(web, "fit"), world.refusals(web)) == (fresh.scores(web, "fit"), fresh.refusals(web))
