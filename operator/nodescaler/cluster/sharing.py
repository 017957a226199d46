"""Lets alike objects share one record, and be read once."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_MOST_BYTES = 12 * 2**20
_ENTRY_BYTES = 400


class Shared(Generic[T]):
    """Records by the bytes that they were read from. It starts afresh when full, which only costs some sharing."""

    def __init__(self) -> None:
        self._records: dict[bytes, T] = {}
        self._bytes = 0

    def get(self, source: bytes, read: Callable[[], T]) -> T:
        try:
            return self._records[source]
        except KeyError:
            self._bytes += len(source) + _ENTRY_BYTES
            if self._bytes > _MOST_BYTES:
                self._records.clear()
                self._bytes = len(source)
            record = self._records[source] = read()
            return record
