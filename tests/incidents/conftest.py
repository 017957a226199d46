import asyncio

import pytest

from tests.faults.conftest import proxy, stage
from tests.incidents.site import Site
from tests.support.grpc_cloud import GrpcCloud

__all__ = ["proxy", "site", "stage"]


@pytest.fixture
async def site(stage, proxy):
    cloud = await GrpcCloud().start()
    site = Site(stage, proxy, cloud)
    tending = asyncio.create_task(site.tend())
    yield site
    for operator in stage.operators:
        operator.kill()
    if tending.done():
        tending.result()
    tending.cancel()
    await cloud.stop()
    assert not site.killed, "a machine was deleted under these pods"
