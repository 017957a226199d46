import pytest

from tests.histories.world import World


@pytest.fixture
def world():
    """A failed test shows all that happened in it."""
    with World() as made:
        yield made
        print(made.story())
