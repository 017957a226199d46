"""Kubernetes quantities (`3920m`, `14Gi`, `1e3`), read exactly."""

import re
from fractions import Fraction
from functools import lru_cache
from math import ceil

PATTERN = r"^\+?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
_QUANTITY = re.compile(PATTERN)
_BINARY = {f"{letter}i": 1 << 10 * power for power, letter in enumerate("KMGTPE", 1)}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_LONGEST = 128

# Amounts are capped so that sums fit a 64-bit array. What a node offers is capped one lower, so a capped request
# fits nowhere.
LARGEST = 2**49


def thousandths(text: str) -> int:
    """The quantity times 1,000, rounded up as the API server does."""
    if len(text) > _LONGEST:
        raise ValueError(f"a quantity has at most {_LONGEST} characters")
    return _thousandths(text)


@lru_cache(maxsize=4096)
def _thousandths(text: str) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a quantity such as 4, 3920m or 14Gi")
    number, suffix = Fraction(match[1]), match[2] or ""
    if suffix in _BINARY:
        return ceil(number * _BINARY[suffix] * 1000)
    exponent = _EXPONENTS[suffix] if suffix in _EXPONENTS else int(suffix[1:])
    bounded = max(-2 * _LONGEST, min(exponent, 2 * _LONGEST))  # 1e999999999 must not be computed
    return ceil(number * Fraction(10) ** bounded * 1000)


def to_units(resource: str, exact_thousandths: int) -> int:
    """What the scheduler counts: millicores for cpu, whole units for the rest, rounded up."""
    return min(LARGEST, exact_thousandths if resource == "cpu" else -(-exact_thousandths // 1000))


def amount(resource: str, text: str) -> int:
    return to_units(resource, thousandths(text))


def spell(resource: str, units: int) -> str:
    """The inverse of `amount`."""
    if resource == "cpu":
        return f"{units}m" if units % 1000 else str(units // 1000)
    if units and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")):
        for suffix, size in reversed(_BINARY.items()):
            if units % size == 0:
                return f"{units // size}{suffix}"
    return str(units)
