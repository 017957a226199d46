"""Kubernetes quantities (`3920m`, `14Gi`, `1e3`), read exactly."""

import re
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache

PATTERN = r"^\+?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
_QUANTITY = re.compile(PATTERN)
_BINARY = {f"{letter}i": 1 << 10 * power for power, letter in enumerate("KMGTPE", 1)}
_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# Whatever the length of a text or the size of its exponent, this reads it in linear time, and only ever rounds up.
_ARITHMETIC = Context(prec=128, rounding=ROUND_CEILING, Emin=-999, Emax=999, traps=[])
_MOST_THOUSANDTHS = Decimal(10**40)
_LONGEST_KEPT = 32

# Amounts are capped so that sums fit a 64-bit array. What a node offers is capped one lower, so a capped request
# fits nowhere.
LARGEST = 2**49


def thousandths(text: str) -> int:
    """The quantity times 1,000, rounded up as the API server does."""
    return (_read_again if len(text) <= _LONGEST_KEPT else _read)(text)


def _read(text: str) -> int:
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise ValueError(f"{text[:64]!r} is not a quantity such as 4, 3920m or 14Gi")
    number, suffix = match[1], match[2] or ""
    exponent = "" if suffix in _BINARY else f"e{_EXPONENTS[suffix]}" if suffix in _EXPONENTS else suffix
    exact = _ARITHMETIC.multiply(_ARITHMETIC.create_decimal(number + exponent), 1000 * _BINARY.get(suffix, 1))
    return int(_ARITHMETIC.to_integral_value(min(exact, _MOST_THOUSANDTHS)))


_read_again = lru_cache(maxsize=1024)(_read)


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
