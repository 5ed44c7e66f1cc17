"""What a shard remembers of past events, so that it knows a repeat and can match feedback to its request.

`signalbox.core.memory` is the only writer.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from signalbox_schemas.records import Certificate
from signalbox_state.arrays import WIDTH, Floats, Integers, Rows
from signalbox_state.cascades import Cascade
from signalbox_state.learning import Feedback
from signalbox_state.table import Table


@cache
def decision_row(models: int) -> np.dtype[np.void]:
    """What is kept of a decision, for a roster of this many models. No prompt text."""
    return np.dtype(
        [
            ("serial", "<i8"),  # how many requests the shard had decided before it
            ("model", "<i4"),  # in the roster; -1 when refused
            ("input_tokens", "<f4"),
            ("output_tokens", "<f4"),  # as predicted
            ("reserved_usd", "<f8"),
            ("cached_tokens", "<f4"),  # the input that the chosen model had seen before
            ("propensity", "<f8"),
            ("confidence", "<f4"),
            ("risk", "<f4"),
            ("estimate", "<f8", 9),  # the fields of `Estimate`; NaN where they were not kept
            (
                "challenger",
                "<i2",
            ),  # in the roster: the model that it was moved to from the baseline, or would have been
            ("move_chance", "<f4"),
            ("is_holdout", "?"),
            ("excess_loss", "<f4"),  # the quality that it was charged, less its allowance
            ("features", "i1", WIDTH),
            ("ranking", "<i2", (models,)),  # the feasible models, best first, and then -1
        ]
    )


def widened(rows: Rows, models: int) -> Rows:
    """The same rows, for a roster that has grown."""
    wide = np.zeros(len(rows), decision_row(models))
    for name in (wide.dtype.names or ())[:-1]:
        wide[name] = rows[name]
    wide["ranking"] = -1
    wide["ranking"][:, : rows["ranking"].shape[1]] = rows["ranking"]
    return wide


class Decided(Struct, gc=False):
    """One remembered request, as much of it as a signal needs."""

    place: int
    tenant: str | None
    ts: float
    serial: int
    model: int
    input_tokens: float
    output_tokens: float
    reserved_usd: float


class Gone(NamedTuple):
    """Requests that have been dropped from the window."""

    ids: list[str]
    tenants: list[str | None]
    times: list[float]
    summaries: list[tuple[int, int, float, float, float]]  # the fields of `Decided` from `serial` on


class Entries(Struct, frozen=True):
    """Some of a window's requests, oldest first."""

    ids: list[str]
    tenants: list[str | None]
    times: Floats
    seqs: Integers  # of their certificates
    rows: Rows

    @classmethod
    def none(cls, models: int) -> "Entries":
        return cls([], [], np.zeros(0), np.zeros(0, np.int64), np.zeros(0, decision_row(models)))

    def at(self, places: Integers) -> "Entries":
        ids, tenants = ([column[place] for place in places.tolist()] for column in (self.ids, self.tenants))
        return Entries(ids, tenants, self.times[places], self.seqs[places], self.rows[places])


class Window:
    """Decided requests, oldest first. A request's place holds until the next `drop`. Memory is taken as it fills."""

    def __init__(self, entries: Entries, next: int = 0) -> None:
        self.next = next  # the next serial number
        self.dropped: list[Integers] = []  # serial numbers, until the journal has them
        self.ids: list[str] = []
        self.tenants: list[str | None] = []
        self.times, self.seqs, self._order = array("d"), array("q"), array("q")  # The last has the serial numbers.
        self.serials: dict[str, int] = {}  # of each id's latest request
        self._allocate(entries.rows[:0], 0)
        self.extend(entries, next)

    @property
    def rows(self) -> Rows:
        return self._rows[: len(self.ids)]

    def find(self, id: str) -> int | None:
        """The place of the latest request with this id."""
        serial = self.serials.get(id)
        if serial is None:
            return None
        guess = len(self._order) - (self.next - serial)  # Right unless a request since then has been dropped.
        return guess if guess >= 0 and self._order[guess] == serial else self.place_of(serial)

    def decided(self, place: int) -> Decided:
        return Decided(place, self.tenants[place], self.times[place], *self._summaries.item(place))

    def stage(self, rows: Rows) -> None:
        """Lay down the rows of the requests that may come next. None of them counts until its `add`."""
        held = len(self.ids)
        if held + len(rows) > len(self._rows):
            self._allocate(self.rows, 4 * (held + len(rows)))  # Pages that are never written take no memory.
        self._bytes[held : held + len(rows)] = rows.view(self._bytes.dtype)

    def add(self, certificates: Sequence[Certificate], times: Sequence[float]) -> None:
        """The next requests, whose rows have been staged."""
        ids, serial = self.ids, self.next
        for certificate in certificates:
            self.serials[certificate.request_id] = serial
            self._order.append(serial)
            ids.append(certificate.request_id)
            self.tenants.append(certificate.constraints.tenant)
            self.seqs.append(certificate.seq)
            serial += 1
        self.times.extend(times)
        self.next = serial

    def extend(self, entries: Entries, next: int) -> None:
        self.stage(entries.rows)
        serials = entries.rows["serial"].tolist()  # Thinning has left gaps.
        self.serials.update(zip(entries.ids, serials, strict=True))
        self._order.fromlist(serials)
        self.ids += entries.ids
        self.tenants += entries.tenants
        self.times.fromlist(entries.times.tolist())
        self.seqs.fromlist(entries.seqs.tolist())
        self.next = next

    def drop(self, serials: Integers) -> Gone:
        """`serials` rise. Only the requests up to the last of them are sorted through, and the rest move up."""
        end, rows = self.place_of(int(serials[-1]) + 1), self._bytes[: len(self.ids)]
        is_kept = ~np.isin(self._order[:end], serials)
        # An id that has come again since is not gone.
        places = [at for at in np.flatnonzero(~is_kept).tolist() if self.serials.get(self.ids[at]) == self._order[at]]
        gone = Gone(
            ids=[self.ids[place] for place in places],
            tenants=[self.tenants[place] for place in places],
            times=[self.times[place] for place in places],
            summaries=self._summaries[places].tolist(),
        )
        for id in gone.ids:
            del self.serials[id]
        kept, flags = int(is_kept.sum()), is_kept.tolist()
        rows[:kept] = rows[:end][is_kept]
        rows[kept : kept + len(rows) - end] = rows[end:]
        self.ids[:end], self.tenants[:end] = compress(self.ids[:end], flags), compress(self.tenants[:end], flags)
        self.times[:end] = array("d", compress(self.times[:end], flags))
        for column in self.seqs, self._order:
            column[:end] = array("q", compress(column[:end], flags))
        return gone

    def place_of(self, serial: int) -> int:
        """Of the first request that is held whose serial number is at least this."""
        return bisect_left(self._order, serial)

    def since(self, serial: int = 0) -> Entries:
        """Its rows are a view, so pack or copy them before the window changes."""
        first = self.place_of(serial)
        times, seqs = np.array(self.times[first:]), np.array(self.seqs[first:])
        return Entries(self.ids[first:], self.tenants[first:], times, seqs, self.rows[first:])

    def _allocate(self, rows: Rows, capacity: int) -> None:
        self._rows = np.zeros(capacity, rows.dtype)
        self._bytes = self._rows.view(f"V{rows.itemsize}")  # NumPy copies rows faster when it cannot see their fields.
        self._bytes[: len(rows)] = rows.view(self._bytes.dtype)
        self._summaries = self._rows[list(Decided.__struct_fields__[3:])]

    def __deepcopy__(self, _memo: object) -> "Window":
        return Window(self.since(), self.next)  # A copy of `_summaries` would no longer be a view of the rows.


class Heard(Struct, frozen=True):
    """Some signals' ids with their times, and then how many the shard had heard and how many it held."""

    ids: Sequence[str]
    times: Floats
    count: int
    held: int


class SignalIds:
    """The ids of the latest signals, oldest first, each with its time."""

    def __init__(self, heard: Heard | None = None) -> None:
        self.times: dict[str, float] = {}
        self.count = 0
        if heard is not None:
            self.extend(heard)

    def add(self, id: str, ts: float) -> None:
        self.times.pop(id, None)  # An id that has expired and come again is the newest.
        self.times[id] = ts
        self.count += 1

    def keep(self, latest: int) -> None:
        if latest < len(self.times):
            self.times = dict(islice(self.times.items(), len(self.times) - latest, None))

    def extend(self, heard: Heard) -> None:
        for id, ts in zip(heard.ids, heard.times.tolist(), strict=True):
            self.add(id, ts)
        self.keep(heard.held)
        self.count = heard.count

    def since(self, heard: int = 0) -> Heard:
        ids, times = (
            list(islice(reversed(each), self.count - heard))[::-1] for each in (self.times, self.times.values())
        )
        return Heard(ids, np.array(times, float), self.count, len(self.times))  # type: ignore[arg-type]


class Early(Struct, frozen=True, array_like=True, gc=False):
    """The signals about a request that the shard does not know, kept in case it is still to come."""

    arrival: int  # how many signals had been heard before the first
    signal_ids: list[str]
    feedback: list[Feedback]


@dataclass
class Windows:
    requests: Window
    signals: SignalIds
    early: Table[str, Early]  # by request
    cascades: Table[str, Cascade]  # likewise
