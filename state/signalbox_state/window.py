"""The ids that a shard remembers, so that it knows a repeat and can match feedback to its request."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from signalbox_state.arrays import WIDTH, Floats, Integers, Rows

PENDING = np.dtype(
    [
        ("features", "i1", WIDTH),
        ("model", "<i4"),  # in the shard's roster; -1 when refused
        ("settled_by", "<i4"),  # the model whose cost has come; -1 until then
        ("input_tokens", "<f4"),
        ("reserved_usd", "<f8"),
        ("propensity", "<f8"),
        ("confidence", "<f4"),
        ("risk", "<f4"),
        ("seq", "<i8"),
    ]
)
"""What is kept of a decision. No prompt text."""

ID_ONLY = np.dtype([("unused", "i1")])

GRACE = 2048
"""Rows outlive their ids by this many entries, so that a stride can still read a request that it matched."""


class Entries(Struct, frozen=True):
    """A run of a window's entries, numbered from `first`."""

    first: int
    ids: list[str]
    times: Floats
    rows: Rows


class Window:
    """The last `size` ids, each with a serial number, a time and a row. Memory is taken as it fills."""

    def __init__(self, size: int, row: np.dtype[np.void], first: int = 0) -> None:
        self.size = size
        self.next = self._first = first
        self._ring = size + GRACE
        self._serials: dict[str, int] = {}
        self._ids: list[str] = []
        self._times: list[float] = []
        self.rows = np.zeros(min(self._ring, GRACE), row)

    @classmethod
    def holding(cls, entries: Entries, size: int) -> "Window":
        window = cls(size, entries.rows.dtype, entries.first)
        window.extend(entries)
        return window

    def find(self, id: str, since_ts: float = 0.0) -> int | None:
        serial = self._serials.get(id)
        if serial is None or serial < self.next - self.size or self.time(serial) < since_ts:
            return None
        return serial

    def time(self, serial: int) -> float:
        return self._times[(serial - self._first) % self._ring]

    def slots(self, serials: Sequence[int] | Integers) -> Integers:
        """Where these entries are in `rows`."""
        slots: Integers = (np.asarray(serials, np.intp) - self._first) % self._ring
        return slots

    def add(self, id: str, ts: float) -> None:
        """Take an id at once. Its row follows, in `fill`."""
        if len(self._ids) < self._ring:
            self._ids.append(id)
            self._times.append(ts)
        else:
            slot = (self.next - self._first) % self._ring
            if self._serials.get(self._ids[slot]) == self.next - self._ring:
                del self._serials[self._ids[slot]]
            self._ids[slot], self._times[slot] = id, ts
        self._serials[id] = self.next
        self.next += 1

    def fill(self, rows: Rows) -> None:
        """Set the rows of the newest entries."""
        self._grow()
        rows = rows[-self._ring :]
        self.rows[self.slots(np.arange(self.next - len(rows), self.next))] = rows

    def extend(self, entries: Entries) -> None:
        if entries.first != self.next:  # A batch longer than the window skipped ahead, and all that is here is older.
            self.__init__(self.size, self.rows.dtype, entries.first)  # type: ignore[misc]
        for id, ts in zip(entries.ids, entries.times.tolist(), strict=True):
            self.add(id, ts)
        self.fill(entries.rows)

    def since(self, serial: int = 0) -> Entries:
        self._grow()
        first = max(serial, self._first, self.next - self._ring)
        start = (first - self._first) % self._ring
        end = start + max(self.next - first, 0)
        head, wrapped = slice(start, min(end, self._ring)), slice(max(end - self._ring, 0))
        rows = np.concatenate([self.rows[head], self.rows[wrapped]])
        return Entries(
            first, self._ids[head] + self._ids[wrapped], np.array(self._times[head] + self._times[wrapped]), rows
        )

    def _grow(self) -> None:
        if len(self.rows) < len(self._ids):
            more = min(self._ring, 2 * len(self._ids)) - len(self.rows)
            self.rows = np.concatenate([self.rows, np.zeros(more, self.rows.dtype)])
