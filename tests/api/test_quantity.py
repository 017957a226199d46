from contextlib import suppress
from fractions import Fraction
from math import ceil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nodescaler.api.quantity import LARGEST, amount, spell, thousandths

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
FACTORS = {suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)}
FACTORS |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
FACTORS |= {"e3": 1000, "E+2": 100, "e-7": Fraction(1, 10**7)}
digits = st.text("0123456789", max_size=15)


@pytest.mark.parametrize(
    ("resource", "text", "units"),
    [
        ("cpu", "3920m", 3920),
        ("cpu", ".5", 500),
        ("cpu", "1n", 1),
        ("cpu", "1e-99999999999999999999999", 1),
        ("cpu", "0e99999999999999999999999", 0),
        ("cpu", "1." + "0" * 5000 + "1", 1001),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "+1E3", 1000),
        ("memory", "1001m", 2),
        ("memory", "1E", LARGEST),
        ("memory", "9" * 5000 + "Ei", LARGEST),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_quantity_is_rounded_up_to_what_the_scheduler_counts(resource, text, units):
    assert amount(resource, text) == units


@pytest.mark.parametrize("text", ["", ".", "-1", "1 Gi", "1gi", "1K", "1_000", "1e", "1e1.5", "NaN", "٣", "1\n"])
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ValueError, match="is not a quantity such as"):
        thousandths(text)


@seeded
@given(digits.filter(bool), digits, st.sampled_from(list(FACTORS)))
def test_reading_is_exact(whole, fraction, suffix):
    assert thousandths(f"{whole}.{fraction}{suffix}") == ceil(Fraction(f"{whole}.{fraction}0") * FACTORS[suffix] * 1000)


@seeded
@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 2**19), st.sampled_from([1, 1000, 2**10, 2**30]))
def test_what_is_spelled_reads_back(resource, number, unit):
    assert amount(resource, spell(resource, number * unit)) == number * unit


@seeded
@given(st.text() | st.text("0123456789.+-eEKim"))
def test_any_text_is_refused_or_read_within_bounds(text):
    with suppress(ValueError):
        assert 0 <= amount("cpu", text) <= LARGEST
