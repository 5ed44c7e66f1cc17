"""Events from files or from Kafka, merged by time."""

import heapq
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from signalbox import files
from signalbox_schemas.codec import decode, stamp
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Event, Request, Signal
from signalbox_schemas.records import Certificate

if TYPE_CHECKING:
    from signalbox.kafka.settings import Settings, Topic

Item = tuple[Event, int, str, bytes]
"""An event, its line or offset, its file or partition, and its bytes."""
Reject = Callable[[str, int, str, bytes], None]
"""Takes the file or partition, the line or offset, the reason and the bytes."""


class Span(NamedTuple):
    """Part of each input partition, by Kafka's time or by offset. Each end is left out."""

    from_time: float | None = None
    to_time: float | None = None
    from_offset: int | None = None
    to_offset: int | None = None


def from_file(path: Path, reject: Reject, ts: float = 0.0) -> Iterator[Item]:
    """An event with no time takes that of the one before it."""
    name, now = str(path), time.time()
    for line, data, encoding in files.items(path):
        try:
            event = decode(data, Event, encoding)
            stamp(event, ts, now)
        except InvalidInput as error:
            reject(name, line, str(error), data)
            continue
        ts = event.ts
        yield event, line, name, data


def from_kafka(settings: "Settings", span: Span, reject: Reject) -> Iterator[Item]:
    from signalbox.kafka import reading, wire

    def partition(
        name: "Topic", kind: type[Request] | type[Signal], number: int, start: int, end: int
    ) -> Iterator[Item]:
        origin, now = f"{settings.topic(name)}:{number}", time.time()
        with reading.reader(settings, name) as topic:
            for record in topic.records({number: start}, {number: end}):
                try:
                    if all(header != wire.FORWARDED for header, _ in record.headers):  # The original is there too.
                        yield wire.event_of(record, kind, now), record.offset, origin, record.value
                except InvalidInput as error:
                    reject(origin, record.offset, str(error), record.value or b"")

    streams = []
    inputs: dict[Topic, Any] = {"requests": Request, "signals": Signal}
    for name, kind in inputs.items():
        with reading.reader(settings, name) as topic:
            starts = topic.beginnings() if span.from_time is None else topic.at_time(span.from_time)
            ends = topic.ends() if span.to_time is None else topic.at_time(span.to_time)
        for n, end in ends.items():
            streams.append(
                partition(
                    name,
                    kind,
                    n,
                    max(starts[n], span.from_offset or 0),
                    end if span.to_offset is None else min(end, span.to_offset),
                )
            )
    return merged(streams)


def merged(streams: Sequence[Iterator[Item]]) -> Iterator[Item]:
    """Each stream keeps its order. At equal times a request comes before a signal."""
    return (
        streams[0]
        if len(streams) == 1
        else heapq.merge(*streams, key=lambda item: (item[0].ts, isinstance(item[0], Signal)))
    )


class RequestsByOffset:
    """Finds the request behind each certificate, with one pass over the input for each shard."""

    def __init__(
        self,
        stream: Callable[[int], Iterator[tuple[int, Any]]],
        read: Callable[[Any, Certificate, float | None], Event],
    ) -> None:
        self._stream, self._read = cache(stream), read

    @classmethod
    def in_file(cls, path: Path) -> Self:
        def read(event: Event, certificate: Certificate, _tick: float | None) -> Event:
            event.ts = certificate.ts
            return event

        return cls(lambda _: ((line, event) for event, line, *_ in from_file(path, lambda *_: None)), read)

    @classmethod
    def in_kafka(cls, settings: "Settings") -> Self:
        from signalbox.kafka import reading, wire

        def stream(shard: int) -> Iterator[tuple[int, Any]]:
            with reading.reader(settings, "requests") as topic:
                yield from ((record.offset, record) for record in topic.records({shard: 0}, topic.ends()))

        return cls(stream, lambda record, certificate, tick: wire.event_of(record, Request, tick or certificate.ts))

    def __call__(self, certificate: Certificate, tick: float | None) -> Request:
        found = next((item for offset, item in self._stream(certificate.shard) if offset == certificate.offset), None)
        event = None if found is None else self._read(found, certificate, tick)
        if not isinstance(event, Request) or event.id != certificate.request_id:
            raise InvalidInput(f"the input no longer has request {certificate.request_id!r} at {certificate.offset}")
        return event
