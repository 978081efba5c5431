import json

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.protocol import replies
from tests.builders import node
from tests.engines import World

NAMES = st.text("ab.-]", min_size=1, max_size=20) | st.sampled_from(["n" * 63, "n" * 64, "n" * 253])


def find(world, text):
    rows = world.cluster.nodes.index.find(text.encode(), 0, len(text))
    return None if rows is None else [world.cluster.nodes.nodes[row].name for row in rows.tolist()]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(NAMES, min_size=1, unique=True), st.lists(NAMES), st.sampled_from([",", ", "]), st.randoms())
def test_it_finds_exactly_the_nodes_that_are_there(names, gone, separator, rng):
    world = World({}, *map(node, gone))
    world.remove(*map(node, gone))
    world.put(*map(node, names))
    offered = rng.sample(names, rng.randint(1, len(names)))
    assert find(world, json.dumps(offered, separators=(separator, ":"))) == offered
    for stranger in {*gone, offered[0] + "a", offered[0][:-1]} - set(names):
        assert find(world, json.dumps([stranger, *offered[1:]], separators=(separator, ":"))) is None


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(NAMES, min_size=1, unique=True), st.randoms())
def test_it_writes_what_a_json_encoder_does(names, rng):
    world = World({}, *map(node, names))
    offered = rng.sample(names, rng.randint(0, len(names))) * rng.choice([1, 1, 2000])
    offer, scores = world.offer(offered), np.random.default_rng(len(names)).integers(11, size=len(offered))
    entries = [{"Host": name, "Score": score} for name, score in zip(offered, scores.tolist(), strict=True)]
    assert replies.prioritized(offer, scores) == orjson.dumps(entries)
    assert (array := world.cluster.nodes.index.array(offer.view.rows)) == orjson.dumps(offered)
    assert find(world, array.decode()) == offered
    if offered:
        world.remove(node(offered[0]))
        assert find(world, array.decode()) is None


def test_names_that_lose_their_slot_are_found_too():
    names = [f"ip-10-0-{number // 256}-{number % 256}.internal" for number in range(2000)]
    assert find(World({}, *map(node, names)), json.dumps(names[::-1])) == names[::-1]


@pytest.mark.parametrize(
    "text",
    [
        '["a""b"]',
        '["a":"b"]',
        '["a",["b"],"c"]',
        '["a",1,"b"]',
        '["a""b",,"c"]',
        '["a","b]',
        '["a\\"]',
        '["]',
        '["a","b"x"]',
        '["a"\0,"b"]',
        '["a",\0"b"]',
        '["a","]',
        '["a", "b", ]',
        "[]",
    ],
)
def test_anything_but_an_array_of_names_is_left_to_the_json_decoder(text):
    assert find(World({}, *map(node, "abcd")), text) is None


def test_no_bytes_name_the_row_of_a_node_that_is_gone():
    world = World({}, *map(node, "abcd"))
    world.remove(node("a"))
    assert [find(world, f'["{byte * 8}"]') for byte in map(chr, range(128))] == [None] * 128


def test_a_name_with_a_comma_is_left_to_the_json_decoder():
    world = World({}, *map(node, ["a", "b", "a,b"]))
    assert [find(world, text) for text in ('["a,b"]', '["a","b"]')] == [None, ["a", "b"]]


@pytest.mark.parametrize("count", [0, 3, 700])
def test_each_name_gets_its_reason_however_many_there_are(count):
    names, text = [f"n{number}" * (1 + number % 9) for number in range(count)], f':"{"é" * 400}",'
    world = World({}, *map(node, names))
    joined = world.cluster.nodes.index.joined(world.offer(names[::-1]).view.rows, text)
    assert bytes(joined).decode() == "".join(f'"{name}"{text}' for name in names[::-1])
