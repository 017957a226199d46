import pytest

from tests.soak.vitals import TOLERANCES, growing


def samples(name, levels):
    return [dict.fromkeys(TOLERANCES, 0) | {name: level * TOLERANCES[name]} for level in levels]


@pytest.mark.parametrize("name", TOLERANCES)
def test_steady_growth_fails_the_soak_but_a_warm_up_and_a_spike_do_not(name):
    assert growing(samples(name, range(9))) == [name]
    assert not growing(samples(name, [0, 2, 4, 5, 5, 5, 5, 9, 5]))
