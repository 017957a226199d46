import pytest

from tests.support.chart import Helm, Release


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


@pytest.fixture
def release(helm, cluster, client):
    return Release(helm, cluster, client)
