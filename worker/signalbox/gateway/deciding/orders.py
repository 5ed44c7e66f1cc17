"""What the gateway and its keeper say to each other. Each message is one line of JSON.

The gateway begins with an `Opening`, which gets a `Reply` with no results. Every later line is an order. Orders are
numbered from 0, and each gets exactly one result, under its number, once it is in the folder.
"""

from contextlib import suppress

import msgspec
from msgspec import Struct

from signalbox.gateway.calls.judging import Answered
from signalbox_schemas.events import Decision, NextStep, Request, Signal

MAX_REPORT_BYTES = 2**16
"""Sending a larger answer would take longer than finding its terms."""


class Opening(Struct, kw_only=True):
    folder: str
    manifest_toml: str
    state: str | None = None
    signing_key: str | None = None


class Report(Struct, tag=True, kw_only=True, gc=False):
    """A signal, and the answer whose terms are to be added to it. Finding them would hold up the caller's reply."""

    signal: Signal
    answered: Answered | None = None
    is_awaited: bool = False  # A caller waits for the result.

    def completed(self) -> Signal:
        if self.answered is not None:
            self.signal.answer_terms = self.answered.terms()
        return self.signal


class Publish(Struct, tag=True):
    manifest_toml: str


class Review(Struct, tag=True):
    """Its result is the `Standing` after all earlier orders."""


class Close(Struct, tag=True):
    """Put the folder on the disk, and exit."""


Order = Request | Report | Publish | Review | Close


class Standing(Struct, kw_only=True):
    records: int  # in the audit log
    spend_metrics: str  # in Prometheus's text format


class Result(Struct, kw_only=True, omit_defaults=True, gc=False):
    """At most one of these is set."""

    decision: Decision | None = None
    step: NextStep | None = None
    standing: Standing | None = None
    refusal: str | None = None  # why the order was not carried out


class Reply(Struct, kw_only=True):
    results: dict[int, Result] = {}
    trouble: str | None = None  # why the folder cannot be opened or written


_encode = msgspec.json.Encoder().encode
read_opening = msgspec.json.Decoder(Opening).decode
read_order = msgspec.json.Decoder(Order).decode
read_reply = msgspec.json.Decoder(Reply).decode


def line_of(message: Opening | Order | Reply) -> bytes:
    return _encode(message) + b"\n"


def report_line(report: Report) -> bytes:
    """The terms of an answer that is too large to send, or that holds half a surrogate pair, are found here."""
    with suppress(UnicodeEncodeError, RecursionError, TypeError):
        if len(line := line_of(report)) <= MAX_REPORT_BYTES:
            return line
    return line_of(Report(signal=report.completed(), is_awaited=report.is_awaited))
