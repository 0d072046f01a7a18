"""A cache whose keys may be long, so that a hit hashes its key only once. Threads may share it."""

import itertools
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """When it is full, the quarter that has gone unused longest is dropped."""

    def __init__(self, most: int) -> None:
        self._most, self._clock = most, itertools.count()
        self._entries: dict[Any, list[Any]] = {}

    def get(self, key: Any) -> T | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        entry[1] = next(self._clock)
        return entry[0]  # type: ignore[no-any-return]

    def put(self, key: Any, value: T) -> T:
        if len(self._entries) >= self._most:
            self._entries = dict(sorted(self._entries.copy().items(), key=lambda item: item[1][1])[self._most // 4 :])
        self._entries[key] = [value, next(self._clock)]
        return value
