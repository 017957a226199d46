import pytest

from tests.support.command import save


@pytest.fixture
def dump(tmp_path):
    """The option that makes a command see these objects."""
    return lambda *objects: f"--from={save(tmp_path / 'cluster.yaml', *objects)}"


@pytest.fixture
def given(tmp_path):
    return lambda *objects: f"--filename={save(tmp_path / 'manifests.yaml', *objects)}"
