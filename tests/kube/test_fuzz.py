"""Seeded fuzzing: a parser gives a usable value or an error that it is known to raise, never anything else."""

import contextlib
import copy
import math
import random
from fractions import Fraction

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from extender.kube.duration import parse_duration
from extender.kube.labels import parse_selector
from extender.kube.meta import UNREADABLE
from extender.kube.node import parse_node
from extender.kube.pod import parse_pod
from extender.kube.quantity import MAX_INT64, NANO, parse_quantity
from extender.kube.taints import Taint, parse_taint_pattern
from extender.policy.load import DEFAULT_POLICY
from extender.sandbox.binaries import KUBERNETES
from extender.sources.kinds import KINDS
from tests.builders import budget, namespace, priority_class
from tests.e2e.random_cluster import RandomCluster
from tests.engines import World

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

ODD_TEXT = ["", " ", "\t", "\n", "\0", "é", "٣", "²", "\ud800", "%s", "\\", "9" * 30]
# Each parser with the pieces of its syntax, and what must hold of whatever it accepts.
TEXT_PARSERS = {
    "quantity": (parse_quantity, [*"0019.+-eEmuknKMGi", "Ki", "Ei"], lambda nanos: type(nanos) is int),
    "duration": (parse_duration, [*"0019.-hms", "ms", "1s", "5m"], lambda seconds: 0 <= seconds < math.inf),
    "selector": (
        parse_selector,
        [*"aab1/.-,,()=!<>", " in ", " notin ", "==", "!="],
        lambda selector: selector.matches({"a": "1", "b": "x"}) in (True, False),
    ),
    "taint": (
        parse_taint_pattern,
        [*"aabz/.-=:*?[]!^", ":NoSchedule", ":NoExecute"],
        lambda pattern: pattern.matches(Taint("a/b", "a", "NoSchedule")) in (True, False),
    ),
}


@pytest.mark.parametrize("name", TEXT_PARSERS)
def test_any_text_is_read_or_refused(name):
    parse, pieces, usable = TEXT_PARSERS[name]
    rng, accepted = random.Random(name), 0
    for _ in range(20_000):
        text = "".join(rng.choices(pieces * 4 + ODD_TEXT, k=rng.randint(0, 7)))
        try:
            value = parse(text)
        except ValueError as error:
            assert type(error) is ValueError and "int()" not in str(error), text
        else:
            assert usable(value), text
            accepted += 1
    assert 200 < accepted < 19_000


@pytest.mark.parametrize("name", TEXT_PARSERS)
def test_long_repetitive_text_is_refused_without_backtracking_for_ever(name):
    parse, pieces, _ = TEXT_PARSERS[name]
    for piece in {*pieces, " ", "a,", "a.", "[a"}:
        with pytest.raises(ValueError):
            parse("1" + piece * 100_000 + "(")


SUFFIXES = {"n": "1e-9", "m": "1e-3", "": 1, "G": 10**9, "e-12": "1e-12", "E+7": 10**7, "Ki": 2**10, "Ei": 2**60}


@seeded
@given(st.integers(0, 10**20), st.text("0123456789", max_size=15), st.sampled_from(list(SUFFIXES)))
def test_a_quantity_equals_its_value_as_a_fraction(whole, fraction, suffix):
    expected = math.ceil(Fraction(f"{whole}.{fraction}0") * Fraction(SUFFIXES[suffix]) * NANO)
    if suffix.endswith("i"):
        expected = min(expected, MAX_INT64 * NANO)
    assert parse_quantity(f"{whole}.{fraction}{suffix}") == expected


WORDS = st.sampled_from(["a", "b.c", "in", "notin", "1"])
TERMS = st.lists(
    st.tuples(WORDS, st.sampled_from(["in", "notin"]), st.lists(WORDS, min_size=1, max_size=3)), max_size=3
)


@seeded
@given(TERMS, st.dictionaries(WORDS, WORDS), st.sampled_from(["", " ", " \t"]))
def test_a_selector_means_what_was_written_however_it_is_spaced(terms, labels, gap):
    comma = f"{gap},{gap}"
    text = comma.join(f"{key} {operator}{gap}({gap}{comma.join(values)})" for key, operator, values in terms)
    expected = all((labels.get(key) in values) == (operator == "in") for key, operator, values in terms)
    assert parse_selector(text).matches(labels) == expected


ODD_VALUES = [None, True, 0, -1, 2**31, 2**64 - 1, 1e308, "", "x", "-1", "1e100", "9Ei", [], [None], [{}], {}, {"": {}}]
ODD_VALUES += ["0001-01-01T00:00:00", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"]


def places(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(each, dict | list):
            yield from places(each)


def damaged(rng, obj):
    obj = copy.deepcopy(obj)
    parent, key = rng.choice([place for place in places(obj) if place[1] != "kind"])
    if rng.random() < 0.2:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return obj


def test_a_damaged_object_is_refused_or_can_be_scheduled_with():
    rng, cluster = random.Random(0), RandomCluster(0, KUBERNETES, nodes=6, running=30, pending=30)
    others = [namespace("default"), budget("b", {"a": "b"}), priority_class("c", 1)] * 3
    world = World(DEFAULT_POLICY.read_text(), *cluster.nodes, *cluster.running, *cluster.pending)
    accepted = 0
    for _ in range(2000):
        obj = damaged(rng, rng.choice(rng.choice([cluster.nodes, cluster.running, cluster.pending, others])))
        try:
            raw = orjson.dumps(obj)
            KINDS[obj["kind"]].put(world.cluster, Raw(raw))
        except UNREADABLE:
            continue
        accepted += 1
        made = obj if obj["kind"] == "Pod" else rng.choice(cluster.pending)
        assert all(world.refusals(made).values())
        assert set(world.priorities(made).values()) <= set(range(11))
    assert 400 < accepted < 1800


def test_damaged_bytes_are_read_or_refused():
    rng, cluster = random.Random(0), RandomCluster(0, KUBERNETES, nodes=5, running=20, pending=20)
    insertions = [b"", b"\xff", b"\0", b'"', b"\\", b"\\ud800", b"1e999", b"9" * 5000, b"null", b"[" * 100_000, b"x"]
    accepted = 0
    for _ in range(5000):
        obj = rng.choice([*cluster.nodes, *cluster.running, *cluster.pending])
        raw = orjson.dumps(obj)
        at = rng.randrange(len(raw))
        raw = raw[:at] + rng.choice(insertions) + raw[at + rng.choice([0, 0, 1, 10, len(raw)]) :]
        with contextlib.suppress(*UNREADABLE):
            (parse_pod if obj["kind"] == "Pod" else parse_node)(raw)
            accepted += 1
    assert 250 < accepted < 4000
