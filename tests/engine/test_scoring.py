import pytest

from tests.builders import node, pod
from tests.engines import World


def by_label(label, **more):
    return {"name": label, "type": "CEL", "expression": f"double(node.metadata.labels.{label})", **more}


def priorities(scale, scores, *labels):
    nodes = (node(f"n{index}", labels=each) for index, each in enumerate(labels))
    return list(World({"scoreScale": scale, "scores": scores}, *nodes).priorities(pod("web")).values())


@pytest.mark.parametrize(
    ("scale", "values", "expected"),
    [
        pytest.param("Relative", [50, 50.001, 50.002], [0, 5, 10], id="small differences are stretched"),
        pytest.param("Relative", [0, 99.99, 100, 100], [0, 9, 10, 10], id="only the highest get 10"),
        pytest.param("Relative", [70, 70], [0, 0], id="equals get 0"),
        pytest.param("Absolute", [0, 4.9, 5, 74, 100], [0, 0, 1, 7, 10], id="tenths are rounded"),
    ],
)
def test_scales(scale, values, expected):
    assert priorities(scale, [by_label("x")], *({"x": str(value)} for value in values)) == expected


@pytest.mark.parametrize(
    ("second", "labels", "expected"),
    [
        pytest.param({"weight": 3}, {"y": "0"}, 2, id="the mean is weighted"),
        pytest.param({"mode": "Audit"}, {"y": "0"}, 8, id="a score in Audit has no effect"),
        pytest.param({"match": {"namespaces": ["other"]}}, {"y": "0"}, 8, id="nor one for other pods"),
        pytest.param({}, {}, 4, id="a failure scores 0"),
        pytest.param({"failurePolicy": "Ignore"}, {}, 8, id="an ignored failure is left out"),
    ],
)
def test_the_mean(second, labels, expected):
    assert priorities("Absolute", [by_label("x"), by_label("y", **second)], {"x": "80", **labels}) == [expected]
