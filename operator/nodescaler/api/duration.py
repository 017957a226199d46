"""Durations as Kubernetes spells them (`90s`, `1h30m`)."""

import re

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})"
PATTERN = rf"^(0|({_PART})+)$"
LONGEST_TEXT = 32
_LONGEST_SECONDS = 2**63 / 1e9  # as in Go


def seconds(text: str) -> float:
    if len(text) > LONGEST_TEXT or not re.fullmatch(PATTERN, text):
        raise ValueError(f"{text[:LONGEST_TEXT]!r} is not a duration such as 90s, 10m or 1h30m (a day is 24h)")
    return min(_LONGEST_SECONDS, sum((float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)), 0.0))


def spell(span: float) -> str:
    """The inverse of `seconds`, to the millisecond."""
    hours, rest = divmod(round(span * 1000), 3_600_000)
    minutes, millis = divmod(rest, 60_000)
    return "".join(f"{n:.10g}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (millis / 1000, "s")) if n) or "0s"
