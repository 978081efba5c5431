"""The optional admission policies, on an API server that serves both kinds."""

import json

import pytest

from extender.sandbox.api import ApiError
from extender.sandbox.controlplane import ControlPlane
from tests.builders import namespace, pod
from tests.harness import Cluster, wait_until
from tests.install.helm import NAMESPACE, install

BETA = ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"]


def admit(api, obj):
    """The scheduler that the pod would get, or why it would be refused."""
    path = f"/api/v1/namespaces/{obj['metadata']['namespace']}/pods"
    try:
        return api.request("POST", path, obj, dryRun="All")["spec"]["schedulerName"]
    except ApiError as error:
        return str(error)


@pytest.fixture
def cluster(tmp_path):
    with ControlPlane(tmp_path, api_flags=BETA) as plane, Cluster(plane, tmp_path) as cluster:
        yield cluster


def test_chosen_namespaces_get_this_scheduler_and_cannot_leave_it(cluster):
    def in_shop(**fields):
        return admit(cluster.api, pod("web", namespace="shop", **fields))

    chosen = {"placed": "yes"}
    cluster.create(namespace("shop", labels=chosen), namespace(NAMESPACE, labels=chosen))
    cluster.api.patch("Namespace", "kube-system", {"metadata": {"labels": chosen}})
    install(cluster, {"admission": {"route": True, "enforce": True, "namespaceSelector": {"matchLabels": chosen}}})

    wait_until(lambda: in_shop() == "scheduler-extender", "pods to be routed")
    wait_until(lambda: "must set spec.schedulerName" in in_shop(schedulerName="other"), "pods to be refused")
    assert "cannot set spec.nodeName" in in_shop(node="a", schedulerName="scheduler-extender")

    # A tenant can pass a pod off neither as the chart's own nor as a kubelet's mirror; a kubelet can make one.
    mirror = {"node": "a", "annotations": {"kubernetes.io/config.mirror": "1"}}
    assert "must set" in in_shop(schedulerName="other", labels={"app.kubernetes.io/name": "scheduler-extender"})
    assert "cannot set spec.nodeName" in in_shop(**mirror)
    kubelet = "--as=system:node:a", "--as-group=system:nodes", "--as-group=system:masters"
    cluster.kubectl("create", *kubelet, "--filename=-", input=json.dumps(pod("static", namespace="shop", **mirror)))
    assert cluster.pod("shop/static")["spec"]["schedulerName"] == "default-scheduler"

    for name in "default", "kube-system", NAMESPACE:
        assert admit(cluster.api, pod("web", namespace=name)) == "default-scheduler"
        assert admit(cluster.api, pod("web", namespace=name, node="a")) == "default-scheduler"
