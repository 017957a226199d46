from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodescaler.api.duration import seconds, spell

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
UNITS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


@seeded
@given(st.lists(st.tuples(st.integers(0, 9999), st.sampled_from(list(UNITS))), min_size=1, max_size=4))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(f"{tenths / 10}{unit}" for tenths, unit in parts)
    assert seconds(text) == pytest.approx(sum(tenths / 10 * UNITS[unit] for tenths, unit in parts))


@seeded
@given(st.integers(0, 2**63 // 10**6))
def test_what_is_spelled_reads_back(millis):
    assert seconds(spell(millis / 1000)) == pytest.approx(millis / 1000, rel=0, abs=1e-4)


@seeded
@given(st.text() | st.text("0123456789.hmsn-"))
def test_any_text_is_refused_or_read_within_bounds(text):
    with suppress(ValueError):
        assert 0 <= seconds(text) <= 2**63 / 1e9


@pytest.mark.parametrize("text", ["", "10", "1d", "-5m", "5 m", "1e3s", "s", "5m\n", "1s" * 17])
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="is not a duration such as"):
        seconds(text)
