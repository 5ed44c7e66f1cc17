"""A mapping that remembers what has changed, so that the journal need only carry that."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Table(Generic[K, V]):
    """Read `rows` freely, and write only through `put` and `remove`. After changing a value in place, put it again.

    >>> table, copy = Table({"a": 1, "b": 2}), Table({"a": 1, "b": 2})
    >>> table.put("c", 3), table.remove("a")
    (None, 1)
    >>> copy.apply(table.changes)
    >>> table.changes, copy.rows
    ({'c': 3, 'a': None}, {'b': 2, 'c': 3})
    """

    def __init__(self, rows: Mapping[K, V] | None = None) -> None:
        self.rows: dict[K, V] = dict(rows or {})
        self.changes: dict[K, V | None] = {}  # None marks a removal.

    def put(self, key: K, value: V) -> None:
        self.rows[key] = self.changes[key] = value

    def remove(self, key: K) -> V | None:
        """Returns the value that it had, if any."""
        if (value := self.rows.pop(key, None)) is not None:
            self.changes[key] = None
        return value

    def apply(self, changes: Mapping[K, V | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value
