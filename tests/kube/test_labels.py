import msgspec
import pytest

from extender.kube.labels import LabelSelector, check_key, check_value, parse_selector, requirement

SAMPLES = {"missing": {}, "empty": {"k": ""}, "a": {"k": "a"}, "5": {"k": "5"}, "05": {"k": "05"}, "10": {"k": "10"}}
ALL = set(SAMPLES)


def matching(selector):
    return {name for name, labels in SAMPLES.items() if selector.matches(labels)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ALL),
        ("k", ALL - {"missing"}),
        ("!k", {"missing"}),
        ("k=a", {"a"}),
        (" k == a ", {"a"}),
        ("k=", {"empty"}),
        ("k=5", {"5"}),
        ("k!=a", ALL - {"a"}),
        ("k in (a, 5)", {"a", "5"}),
        ("k in(a,)", {"a", "empty"}),
        ("k notin (a,5)", ALL - {"a", "5"}),
        ("k>5", {"10"}),
        ("k<010", {"5", "05"}),
        ("k, k notin (a,5), k!=", {"05", "10"}),
        ("k=a,k=5", set()),
    ],
)
def test_a_selector_in_kubectls_syntax_matches(text, expected):
    assert matching(parse_selector(text)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "not a selector") for text in ["k=a,", ",k", "k a", "k in a", "k in (a", "!k=a", "k=a=b", "k: a"]),
        ("k>a", "whole number"),
        ("k>-1", "not a valid value"),
        ("k='a'", "not a valid value"),
        ("k/=a", "not a valid key"),
    ],
)
def test_a_mistaken_selector_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_selector(text)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({}, ALL, id="empty matches everything"),
        pytest.param({"matchLabels": {"k": ""}}, {"empty"}, id="an empty value needs the label"),
        pytest.param(
            {"matchLabels": {"k": "a"}, "matchExpressions": [{"key": "k", "operator": "DoesNotExist"}]},
            set(),
            id="all parts must hold",
        ),
    ],
)
def test_a_label_selector_object(fields, expected):
    assert matching(msgspec.convert(fields, LabelSelector).selector()) == expected


@pytest.mark.parametrize(
    ("operator", "values", "cause"),
    [
        ("In", [], "needs values"),
        ("Exists", ["a"], "takes no values"),
        ("Gt", ["1", "2"], "one whole number"),
        ("Lt", ["9223372036854775808"], "one whole number"),
        ("in", ["a"], "not an operator"),
    ],
)
def test_an_operator_must_suit_its_values(operator, values, cause):
    with pytest.raises(ValueError, match=cause):
        requirement("k", operator, values)


@pytest.mark.parametrize("value", ["1.5", "1_0", " 7", "٣", "9223372036854775808"])
def test_only_a_label_that_is_an_int64_can_be_compared(value):
    assert not requirement("k", "Gt", ["0"]).admits(value)


@pytest.mark.parametrize(
    ("check", "longest", "invalid"),
    [
        (check_key, "d" * 253 + "/" + "N" * 63, ["", "/a", "A/a", "a/b/c", "-a", "a" * 64, "d" * 254 + "/a", "a\n"]),
        (check_value, "V" * 63, ["a" * 64, "a/b", "a.", "_a", "é"]),
    ],
)
def test_keys_and_values_follow_the_api_servers_rules(check, longest, invalid):
    assert check(longest) == longest
    for text in invalid:
        with pytest.raises(ValueError, match="is not a valid"):
            check(text)
