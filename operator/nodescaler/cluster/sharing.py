"""Lets alike objects share one record, and be read once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")
_MOST_BYTES = 32 * 2**20
_ENTRY_BYTES = 200
_RECORD_BYTES_PER_SOURCE_BYTE = 8
_every: "WeakSet[Shared[Any]]" = WeakSet()


class Shared(Generic[T]):
    """Records by the bytes that they were read from. It starts afresh when full, which only costs some sharing."""

    def __init__(self) -> None:
        self._records: dict[bytes, T] = {}
        self._bytes = 0
        _every.add(self)

    def clear(self) -> None:
        self._records, self._bytes = {}, 0

    def get(self, source: bytes, read: Callable[[], T]) -> T:
        """The source must hold all that the record does: its length is what counts towards the limit."""
        try:
            return self._records[source]
        except KeyError:
            pass
        if self._bytes > _MOST_BYTES:
            self.clear()
        record = self._records[source] = read()
        self._bytes += len(source) * _RECORD_BYTES_PER_SOURCE_BYTE + _ENTRY_BYTES
        return record


@lru_cache(maxsize=2**14)
def shared(text: str) -> str:
    """One copy of a short text that recurs. Python 3.12 never frees what `sys.intern` was given."""
    return text


def forget_shared() -> None:
    """Lets go of the records of objects that are gone. Those in use stay where they are used."""
    shared.cache_clear()
    for records in _every:
        records.clear()
