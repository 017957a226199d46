"""The API server stores a tenant's `managedFields` thousands of levels deep, which overflows a decoder's stack."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
_DEEPEST = 100
_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+(?:([{\[])|[}\]])')


def _pruned(body: bytes) -> bytes:
    parts, depth, kept_from, at = [], 0, 0, 0
    while bracket := _BRACKET.match(body, at):
        at, depth = bracket.end(), depth + (1 if bracket[1] else -1)
        if bracket[1] and depth == _DEEPEST + 1:
            parts += [body[kept_from : at - 1], b"null"]
        elif not bracket[1] and depth == _DEEPEST:
            kept_from = at
    return b"".join([*parts, body[kept_from:] if depth <= _DEEPEST else b""])


def at_any_depth(decode: Callable[[Any], T]) -> Callable[[Any], T]:
    """A JSON decoder that, where this one would overflow, reads what lies deeper than any real field as null."""

    def tolerant(body: Any) -> T:
        try:
            return decode(body)
        except RecursionError:
            return decode(_pruned(bytes(body)))

    return tolerant
