import pytest

from tests.providers.aws.harness import empty_cloud


@pytest.fixture
async def cloud(monkeypatch):
    async for empty in empty_cloud(monkeypatch):
        yield empty
