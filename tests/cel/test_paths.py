"""The paths found in an expression must cover all that it reads, whatever the expression."""

import contextlib
import random

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.cel.expression import EvaluationError, Expression
from tests.cel.uncached import FAILED, VARIABLES, uncached

PATHS = {
    "node.metadata.labels['a/b'] == 'x'": {"metadata.labels.a/b"},
    "node.metadata.labels[?'a'].hasValue() || node.?spec.?b.hasValue()": {"metadata.labels.a", "spec.b"},
    "has(node.metadata.labels.a) && 'b' in node.metadata.labels": {"metadata.labels.a", "metadata.labels.b"},
    "node.metadata.labels[node.spec.key] == 'x'": {"metadata.labels", "spec.key"},
    "node.spec.taints[0].key == 'x'": {"spec.taints"},
    "node.spec.taints.exists(t, t.key == node.metadata.name)": {"spec.taints", "metadata.name"},
    "node.spec.taints.exists(node, node.key == .node.metadata.name)": {"spec.taints", "metadata.name"},
    "{node.spec.a: [node.spec.b]}.size() == 1": {"spec.a", "spec.b"},
    "[node][0].spec.a == 1": {""},
    "'node.spec.a' == '' // node.spec.b": set(),
}


@pytest.mark.parametrize(("source", "paths"), PATHS.items())
def test_paths_are_as_narrow_as_is_certain(source, paths):
    assert set(map(".".join, Expression(source, VARIABLES, "a boolean").reads["node"].paths)) == paths


# V is any value, B a boolean, N a name, K a key. P and R make a path. Most of it is dynamic, and so compiles.
GRAMMAR = {
    "V": [
        *["<P>"] * 12,
        *["<V>.<K>", "<V>['<K>']", "<V>[<V>]", "<V>[0]", "dyn(<V>.?<K>.orValue(<V>))", "dyn(<V>[?'<K>'].orValue(1))"],
        *["dyn([<V>, <V>])", "dyn({'<K>': <V>})", "dyn({<V>: 1})", "dyn('<K>')", "dyn(size(<V>))", "dyn(<B>)"],
        *["(<B> ? <V> : <V>)", "dyn(cel.bind(<N>, <V>, <V>))", "dyn([<V>].map(<N>, <V>))"],
        "dyn(<V>.?<K>.optMap(<N>, <V>).orValue(0))",
    ],
    "P": ["<R>", "<R>.<K>", "<R>.<K>", "<R>['<K>'].<K>", "<R>.<K>.<K>"],
    "R": ["node", "node", "pod", ".node"],
    "N": ["node", "pod", "x"],
    "K": ["a", "b"],
    "B": [
        *["<V> == <V>", "<V> != <V>", "has(<V>.<K>)", "'<K>' in <V>", "<V> in <V>", "size(<V>) > 1"],
        *["<V>.?<K>.?<K>.hasValue()", "(<B> || <B>)", "(<B> && <B>)", "<V>.exists(<N>, <B>)", "<V>.all(x, x == <V>)"],
    ],
}


def random_source(rng, symbol="B", depth=0):
    first, *rest = rng.choice(
        ["<P>"] if symbol == "V" and depth > 3 else GRAMMAR[symbol][: 6 if depth > 3 else None]
    ).split("<")
    return first + "".join(random_source(rng, part[0], depth + 1) + part[2:] for part in rest)


def random_value(rng, depth=0):
    if depth == 0 or rng.random() < 1.1 - 0.3 * depth:
        return {key: random_value(rng, depth + 1) for key in "abc" if rng.random() < 0.8}
    return rng.choice(["a", "b", 1, 1.5, True, None, [], ["a"], [{"a": 1}, "b"]])


@pytest.mark.parametrize("seed", range(4))
def test_a_random_expression_gives_the_same_on_cut_objects_as_on_whole_ones(seed):
    rng, outcomes = random.Random(seed), []
    for _ in range(300):
        source = random_source(rng)
        try:
            expression = Expression(source, VARIABLES, "a boolean")
        except ValueError as error:
            assert "not valid CEL" in str(error), source
            continue
        for _ in range(5):
            objects = {"node": random_value(rng), "pod": random_value(rng)}
            try:
                cut = expression.evaluate({k: expression.reads[k](orjson.dumps(v)) for k, v in objects.items()})
            except EvaluationError:
                cut = FAILED
            assert cut == uncached(source, **objects), (source, objects)
            outcomes.append(cut)
    assert min(outcomes.count(True), outcomes.count(False)) > 100


TOKENS = [
    *["node", "pod", "metrics", "x", "quantity", "semver", "matches", "lists.range", "cel.bind", "has", "size", "map"],
    *["all", "join", "replace", "sum", "optMap", "orValue", "google.protobuf.Struct", "null", "true", "in", "1", "-1"],
    *["1u", "1.5", "''", "'a'", "b'\\xff'", "'\\x00'", "'é'", "`a-b`", "==", "&&", "//", "\n", "\0", "\ud800"],
    *".?,:+!()[]{}",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(TOKENS), max_size=8), st.sampled_from(["{}", "dyn({}) == 1", "node.a{} == 1"]))
def test_any_text_is_an_expression_or_gets_a_message(tokens, frame):
    try:
        expression = Expression(frame.replace("{}", "".join(tokens)), VARIABLES, "a boolean")
    except ValueError as error:
        assert str(error)
        return
    with contextlib.suppress(EvaluationError):
        assert isinstance(expression.evaluate({"node": b'{"a": {}}', "pod": b"{}"}), bool)
