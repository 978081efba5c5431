import pytest

from tests.builders import node, pod
from tests.engines import World

STARTING = "cni.istio.io/not-ready:NoSchedule"
LEAVING = "example.com/leaving:NoExecute"


def refusal(rule, taints, tolerations):
    world = World({"filters": [{"type": "Taints", **rule}]}, node("n", taints=taints))
    return world.refusals(pod("p", tolerations=tolerations)).get("n")


def lasting(seconds, key="example.com/leaving"):
    return {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}


PROTECTED = {
    "a blanket toleration does not pass": ("cni.istio.io/not-ready", STARTING, [""], False),
    "nor one for the whole effect": ("cni.istio.io/not-ready", STARTING, [":NoSchedule"], False),
    "one that names the key passes": ("cni.istio.io/not-ready", STARTING, ["cni.istio.io/not-ready"], True),
    "also after a blanket one": ("cni.istio.io/not-ready", STARTING, ["", "cni.istio.io/not-ready"], True),
    "naming it with another effect is not enough": ("a", "a:NoSchedule", ["", "a:NoExecute"], False),
    "nor with another value": ("a", "a=1:NoSchedule", ["", "a=2:NoSchedule"], False),
    "a glob covers the key": ("*.istio.io/*", STARTING, [""], False),
    "a key is no prefix": ("cni.istio.io/not", STARTING, [""], True),
    "NoExecute is hard too": ("a", "a:NoExecute", [""], False),
    "PreferNoSchedule is not": ("a", "a:PreferNoSchedule", [], True),
    "an effect narrows it": ("a:NoExecute", "a:NoSchedule", [""], True),
    "a value narrows it": ("a=1:NoSchedule", "a=2:NoSchedule", [""], True),
    "key, value and effect all match": ("a=1:NoSchedule", "a=1:NoSchedule", [""], False),
}


@pytest.mark.parametrize(("protected", "taint", "tolerations", "passes"), PROTECTED.values(), ids=PROTECTED)
def test_protected(protected, taint, tolerations, passes):
    assert (refusal({"protected": [protected]}, [taint], tolerations) is None) == passes


SECONDS = {
    "a shorter toleration does not pass": ([lasting(599)], False),
    "the minimum itself passes": ([lasting(600)], True),
    "one without an end passes": ([LEAVING], True),
    "a negative time means at once": ([lasting(-1)], False),
    "the first match counts, as for the eviction controller": ([lasting(10), LEAVING], False),
    "a later, shorter one does not": ([LEAVING, lasting(10)], True),
    "one for another taint is beside the point": ([lasting(10, "other"), LEAVING], True),
}


@pytest.mark.parametrize(("tolerations", "passes"), SECONDS.values(), ids=SECONDS)
def test_min_toleration_seconds(tolerations, passes):
    assert (refusal({"minTolerationSeconds": 600}, [LEAVING], tolerations) is None) == passes


def test_the_reason_names_the_taint_that_is_in_the_way():
    rule = {"protected": ["cni.istio.io/*"], "minTolerationSeconds": 600}
    assert refusal(rule, ["other:NoSchedule", STARTING], [""]) == (
        "node(s) had protected taint cni.istio.io/not-ready, which the pod must tolerate by key (rule Taints)"
    )
    assert refusal(rule, [LEAVING], [lasting(5)]) == (
        "node(s) had taint example.com/leaving, which would evict the pod within 600s (rule Taints)"
    )
