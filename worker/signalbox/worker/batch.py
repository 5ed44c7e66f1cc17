"""One batch's passage through a shard, from input records to the messages of its transaction."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from signalbox.core.shard import Output, Shard
from signalbox.kafka import wire
from signalbox.kafka.settings import Topic
from signalbox.placement import key_of, shard_of
from signalbox.worker import oversize
from signalbox_schemas.codec import encode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Decision, Event, NextStep, Request, Signal

_TOO_LARGE = "it came to the wrong partition, and is too large to forward: key it by its request's id"


class Batch:
    def __init__(self, shard: Shard, lanes: int, now: float, limits: oversize.Limits) -> None:
        self.messages: defaultdict[tuple[Topic, int], list[wire.Message]] = defaultdict(list)
        self.dead_letters = self.forwarded = 0
        self.arrivals_ms: list[int] = []
        self._shard, self._lanes, self._now, self._limits = shard, lanes, now, limits
        self._number, self._shards = shard.state.shard, shard.state.shards
        self._events: list[Event] = []
        self._records: list[Any] = []

    def feed(self, requests: Sequence[Any], signals: Sequence[Any]) -> None:
        """Requests go first, so that a signal in the same batch finds its request."""
        self._take(requests, Request, "requests")
        self._take(signals, Signal, "signals")
        self._shard.feed(self._events, [record.offset for record in self._records])

    def collect(self, output: Output) -> None:
        self.messages["audit", self._number] = [(None, record, [], None) for record in output.encoded]
        for place, reason in output.rejected:
            self._set_aside(self._records[place], reason)
        for place in output.postponed:  # It waits for more of a cap, at the back of the same partition.
            self._forward(self._records[place], key_of(self._events[place]), "requests", self._number)
        for place in reversed(output.postponed):
            del self._events[place], self._records[place]
        for request, record, answer in zip(self._events, self._records, output.answers, strict=False):
            self._answer(record, answer.decision(request.metadata))  # type: ignore[union-attr]
        awaiting = (own for own, event in zip(self._records, self._events, strict=True) if _awaits_step(event))
        for record, step in zip(awaiting, output.steps, strict=True) if output.steps else ():
            self._reply(record, step)
        self.arrivals_ms = [record.timestamp for record in self._records[: len(output.answers)]]

    def _take(self, records: Sequence[Any], kind: type[Request] | type[Signal], topic: Topic) -> None:
        for record in records:
            try:
                event = wire.event_of(record, kind, self._now)
            except InvalidInput as error:
                self._reject(record, topic, str(error))
                continue
            key = key_of(event)
            if self._shard.knows(key) or (place := shard_of(key, self._shards)) == self._number:
                self._events.append(event)
                self._records.append(record)
            else:
                self._forward(record, key, topic, place)

    def _forward(self, record: Any, key: str, topic: Topic, shard: int) -> None:
        headers = [*wire.headers_of(record).items(), (wire.FORWARDED, f"{record.partition}:{record.offset}".encode())]
        message = key.encode(), record.value, headers, max(record.timestamp, 0)
        if oversize.fits(message, self._limits[topic]):
            self.messages[topic, shard].append(message)
            self.forwarded += 1
        else:
            self._reject(record, topic, _TOO_LARGE)

    def _answer(self, record: Any, decision: Decision) -> None:
        """An id that has been decided gets no second decision, but a client that asks again is still answered."""
        message = self._reply(record, decision)
        if not (decision.repeat or (decision.seq is None and self._shard.knows(decision.request_id))):
            self.messages["decisions", self._number].append(message)

    def _reply(self, record: Any, answer: Decision | NextStep) -> wire.Message:
        """It goes to the lane that the record names, if any."""
        headers = wire.headers_of(record) if record.headers else {}
        lane = headers.pop(wire.REPLY_LANE, b"")
        headers.pop(wire.CONTENT_TYPE, None)
        message = answer.request_id.encode(), encode(answer), list(headers.items()), None
        if lane.isdigit() and int(lane) < self._lanes:
            self.messages["replies", int(lane)].append(message)
        return message

    def _reject(self, record: Any, topic: Topic, reason: str) -> None:
        """Set it aside. If it is a request whose id can be read, tell the caller, who would otherwise wait."""
        self._set_aside(record, reason)
        if topic == "requests" and (request_id := wire.id_of(record)) is not None:
            self._answer(record, Decision(request_id=request_id, model=None, refusal={"*": f"invalid: {reason}"}))

    def _set_aside(self, record: Any, reason: str) -> None:
        headers = [
            *wire.headers_of(record).items(),
            (wire.ORIGIN, f"{record.topic}:{record.partition}:{record.offset}".encode()),
            (wire.REASON, reason.encode(errors="replace")),
        ]
        key = record.key and record.key[: wire.MAX_HEADER_BYTES]
        letter = oversize.cut((key, record.value or b"", headers, None), self._limits["dead-letters"])
        self.messages["dead-letters", self._number].append(letter)
        self.dead_letters += 1


def _awaits_step(event: Event) -> bool:
    return isinstance(event, Signal) and bool(event.awaits_step)
