"""Which nodes are in a group, in a form small enough for its status."""

from base64 import b85encode
from collections.abc import Callable, Iterable
from hashlib import blake2s

_WIDTH = 7


def _mark(name: str) -> str:
    return b85encode(blake2s(name.encode(), digest_size=5).digest()).decode()


def digest(node_names: Iterable[str]) -> str:
    return "".join(sorted(map(_mark, node_names)))


def reader(text: str) -> Callable[[str], bool]:
    """A test of whether a node's name went into this digest."""
    marks = {text[at : at + _WIDTH] for at in range(0, len(text), _WIDTH)}
    return lambda name: _mark(name) in marks
