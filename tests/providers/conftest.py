import pytest

from tests.support.cluster_api import ClusterApi
from tests.support.grpc_cloud import GrpcCloud
from tests.support.providers import FaultyClient, Opener


@pytest.fixture
async def cloud():
    """A gRPC server with the empty groups "a" and "b"."""
    started = await GrpcCloud("a", "b").start()
    yield started
    await started.stop()


@pytest.fixture
async def capi(client):
    return await ClusterApi(client).install()


@pytest.fixture
async def faulty(cluster):
    connected = await FaultyClient.connect(str(cluster.kubeconfig))
    yield connected
    await connected.close()


@pytest.fixture
async def opener(faulty):
    opening = Opener(faulty)
    yield opening
    await opening.close()


@pytest.fixture
async def plain_opener():
    """For providers that need no cluster."""
    opening = Opener()
    yield opening
    await opening.close()
