import pytest

from extender.kube.duration import parse_duration
from extender.kube.quantity import MAX_INT64, NANO, format_units, parse_quantity, scheduler_units


@pytest.mark.parametrize(
    ("quantity", "nanos"),
    [
        ("1", NANO),
        ("1.", NANO),
        (".5", NANO // 2),
        ("+007", 7 * NANO),
        ("-1.5", -3 * NANO // 2),
        (" 2 ", 2 * NANO),
        ("3n", 3),
        ("3u", 3_000),
        ("3m", 3_000_000),
        ("3k", 3 * 10**3 * NANO),
        ("3M", 3 * 10**6 * NANO),
        ("3G", 3 * 10**9 * NANO),
        ("3T", 3 * 10**12 * NANO),
        ("3P", 3 * 10**15 * NANO),
        ("1.5Ki", 1536 * NANO),
        ("3Mi", 3 * 2**20 * NANO),
        ("3Gi", 3 * 2**30 * NANO),
        ("3Ti", 3 * 2**40 * NANO),
        ("3Pi", 3 * 2**50 * NANO),
        ("3Ei", 3 * 2**60 * NANO),
        pytest.param("1E", 10**18 * NANO, id="E alone is exa"),
        pytest.param("1E3", 1000 * NANO, id="E with digits is an exponent"),
        ("25e-3", 25_000_000),
        ("1e+2", 100 * NANO),
        pytest.param("9007199254740993", 9007199254740993 * NANO, id="exact where a float is not"),
        pytest.param("0.1n", 1, id="rounds up"),
        pytest.param("-0.1n", -1, id="rounds away from zero"),
        pytest.param("8Ei", MAX_INT64 * NANO, id="a binary suffix is capped"),
        pytest.param(2, 2 * NANO, id="a JSON integer"),
        pytest.param(0.1, NANO // 10, id="a JSON fraction is read as written"),
        pytest.param(1e-05, 10_000, id="a small JSON fraction"),
    ],
)
def test_a_quantity_is_read_exactly(quantity, nanos):
    assert parse_quantity(quantity) == nanos


@pytest.mark.parametrize(
    "text", ["", ".", "m", "1K", "1ki", "1MB", "1 Gi", "1e", "1e1.5", "1e3Mi", "1,5", "1_0", "0x10", "--1", "inf", "٣"]
)
def test_what_is_not_a_quantity_is_named(text):
    with pytest.raises(ValueError, match=f"{text!r} is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("1e101", "exponent"), ("1e-999999999999", "exponent"), pytest.param("9" * 10**6, "100 characters", id="long")],
)
def test_a_quantity_past_the_limits_is_refused_uncomputed(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("resource", "text", "units"),
    [
        ("cpu", "1.5", 1500),
        ("cpu", "100u", 1),
        ("cpu", "0", 0),
        ("memory", "100m", 1),
        ("memory", "1001m", 2),
        ("example.com/gpu", "2000m", 2),
        ("memory", "1e100", MAX_INT64),
    ],
)
def test_the_scheduler_counts_in_millicores_and_whole_units_rounded_up(resource, text, units):
    assert scheduler_units(resource, parse_quantity(text)) == units


def test_a_negative_amount_is_refused():
    with pytest.raises(ValueError, match="memory is negative"):
        scheduler_units("memory", -1)


@pytest.mark.parametrize(
    ("resource", "units", "text"),
    [
        ("cpu", 0, "0"),
        ("cpu", 1, "0.001"),
        ("cpu", 1500, "1.5"),
        ("cpu", 10_000, "10"),
        ("memory", 1023, "1023"),
        ("memory", 3 * 2**29, "1.5Gi"),
        ("hugepages-2Mi", 2**22, "4Mi"),
        ("example.com/gpu", 2048, "2048"),
    ],
)
def test_amounts_are_written_for_people(resource, units, text):
    assert format_units(resource, units) == text


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10m", 600), ("1h30m", 5400), ("1.5h", 5400), ("1m500ms", 60.5), ("0s", 0)]
)
def test_a_duration_is_read_as_go_writes_it(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "s", "1d", "10M", "-5s", "1h 30m", "1e3s", "5s\n"])
def test_what_is_not_a_duration_gets_an_example(text):
    with pytest.raises(ValueError, match=r"is not a duration.*90s"):
        parse_duration(text)
