import math

import pytest

from extender.kube.taints import Taint, Toleration, parse_taint_pattern, seconds_until_eviction

TAINT = Taint("gpu", "7", "NoExecute")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({"operator": "Exists"}, True, id="no key and no effect match all"),
        pytest.param({"operator": "Exists", "effect": "NoSchedule"}, False, id="another effect"),
        pytest.param({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}, True, id="Exists takes any value"),
        pytest.param({"key": "tpu", "operator": "Exists"}, False, id="another key"),
        pytest.param({"key": "gpu", "operator": "Equal", "value": "7"}, True, id="an equal value"),
        pytest.param({"key": "gpu", "value": "7"}, True, id="no operator is Equal"),
        pytest.param({"key": "gpu"}, False, id="no value is the empty value"),
        pytest.param({"key": "gpu", "operator": "equal", "value": "7"}, False, id="an unknown operator"),
        pytest.param({"key": "gpu", "operator": "Gt", "value": "-1"}, True, id="Gt: the taint is greater"),
        pytest.param({"key": "gpu", "operator": "Gt", "value": "7"}, False, id="Gt is strict"),
        pytest.param({"key": "gpu", "operator": "Lt", "value": "10"}, True, id="Lt compares numbers, not text"),
        pytest.param({"key": "gpu", "operator": "Lt", "value": "7"}, False, id="Lt is strict"),
        pytest.param({"key": "gpu", "operator": "Lt", "value": "010"}, False, id="a leading zero is no number"),
    ],
)
def test_whether_a_toleration_matches(fields, expected):
    assert Toleration(**fields).tolerates(TAINT) is expected


@pytest.mark.parametrize(
    ("tolerations", "expected"),
    [
        pytest.param([("tpu", None)], 0, id="untolerated is at once"),
        pytest.param([("gpu", None)], math.inf, id="no seconds is never"),
        pytest.param([("gpu", -5)], 0, id="negative is at once"),
        pytest.param([("tpu", 1), ("gpu", 60), ("gpu", None)], 60, id="the first that matches counts"),
    ],
)
def test_when_a_taint_evicts(tolerations, expected):
    made = tuple(Toleration(key, "Exists", toleration_seconds=seconds) for key, seconds in tolerations)
    assert seconds_until_eviction(TAINT, made) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gpu", True),
        ("gp", False),
        ("GPU", False),
        ("*", True),
        ("[gt]p?", True),
        ("gpu:NoExecute", True),
        ("gpu:NoSchedule", False),
        ("g*=7:NoExecute", True),
        ("gpu=:NoExecute", False),
    ],
)
def test_whether_a_pattern_names_a_taint(text, expected):
    assert parse_taint_pattern(text).matches(TAINT) is expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpu=7", "needs an effect"),
        ("gpu:noschedule", "not an effect"),
        ("gpu:NoSchedule-", "not an effect"),
        (":NoSchedule", "not a taint key"),
        ("gpu=a b:NoSchedule", "not a valid value"),
    ],
)
def test_a_mistaken_pattern_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_taint_pattern(text)
