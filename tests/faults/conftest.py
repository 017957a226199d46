from contextlib import AsyncExitStack

import pytest

from tests.faults.stage import Stage


@pytest.fixture
async def stage(cluster, client, run_operator, tmp_path):
    async with AsyncExitStack() as exits:
        stage = Stage(cluster, client, run_operator, tmp_path, exits)
        yield stage
        for operator in stage.operators:  # before their proxies go, which would fill the logs
            operator.kill()
        assert not stage.killed_pods, "a machine was deleted under these pods"


@pytest.fixture
async def proxy(stage):
    return await stage.new_proxy()
