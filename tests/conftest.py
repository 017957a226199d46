"""Fixtures for the tests that need a real control plane."""

import os

import pytest

from nodescaler.kube.client import Client
from nodescaler.sandbox.control_plane import DEFAULT_VERSION
from nodescaler.sandbox.processes import ProcessGroup
from tests.support.operator_process import OperatorProcess
from tests.support.shared_plane import SharedPlane


def pytest_addoption(parser):
    parser.addoption("--kubernetes", default=DEFAULT_VERSION, help="the version of the control plane, such as 1.33")


def pytest_configure(config):
    config.addinivalue_line("markers", "api_only: the cluster runs no scheduler and no controllers")


@pytest.fixture(scope="session", autouse=True)
def _no_outside_cluster():
    """No test may find the developer's own cluster by the usual rules."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", os.path.join(os.devnull, "kubeconfig"))
        yield


@pytest.fixture(scope="session")
def kubernetes_version(request):
    return request.config.getoption("--kubernetes")


@pytest.fixture(scope="session")
def control_plane(kubernetes_version):
    with SharedPlane(kubernetes_version) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane, request):
    """The shared control plane, wiped clean, with our CRDs."""
    control_plane.reset(api_only=request.node.get_closest_marker("api_only") is not None)
    return control_plane


@pytest.fixture
async def client(cluster):
    connected = await Client.connect(str(cluster.kubeconfig))
    yield connected
    await connected.close()


@pytest.fixture
def kubectl(cluster):
    return cluster.kubectl


@pytest.fixture
def run_operator(cluster):
    """Starts a replica with each call. All are killed after the test, and a failed test shows their logs."""
    started = []

    def start(*flags, kubeconfig=cluster.kubeconfig, allow_simulated=True, env=None):
        flags = (*flags, "--allow-simulated") if allow_simulated else flags
        started.append(OperatorProcess(processes, f"operator-{len(started)}", kubeconfig, flags, env or {}))
        return started[-1]

    with ProcessGroup() as processes:
        yield start
        for number, operator in enumerate(started):
            print(f"--- operator {number} ---\n{operator.log[-20_000:]}")
