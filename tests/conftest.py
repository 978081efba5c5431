"""Fixtures for the tests that need a real control plane. KUBERNETES_VERSION=1.29.4 runs them all on that version."""

import contextlib
import functools
import os

import pytest

pytest.register_assert_rewrite("tests.harness")

from extender.sandbox import binaries  # noqa: E402
from extender.sandbox.controlplane import ControlPlane  # noqa: E402
from tests.harness import Cluster  # noqa: E402

VERSION = os.environ.get("KUBERNETES_VERSION") or binaries.KUBERNETES


def pytest_configure(config):
    config.addinivalue_line("markers", "both_versions: also run on the oldest supported Kubernetes")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_versions"):
        metafunc.parametrize("kubernetes_version", sorted({VERSION, binaries.OLDEST_KUBERNETES}))


@pytest.fixture
def kubernetes_version():
    return VERSION


@pytest.fixture(scope="session")
def control_planes(tmp_path_factory):
    """Gives this worker's control plane of a version, started when it is first asked for."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def control_plane(version):
            return stack.enter_context(ControlPlane(tmp_path_factory.mktemp(f"kubernetes-{version}-"), version=version))

        yield control_plane


@pytest.fixture
def cluster(control_planes, kubernetes_version, tmp_path):
    """An empty cluster: an API server, and nothing else until the test starts it."""
    with Cluster(control_planes(kubernetes_version), tmp_path) as cluster:
        yield cluster
