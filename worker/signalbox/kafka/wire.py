"""What Kafka's headers mean, and an input record as an event."""

import json
import re
from contextlib import suppress
from typing import Any

import msgpack
import msgspec

from signalbox_schemas.codec import Encoding, decode, decoder, encode, encode_json, stamp
from signalbox_schemas.events import Event, Request, Signal
from signalbox_schemas.limits import Name

CONTENT_TYPE = "content-type"
REPLY_LANE = "signalbox-reply-lane"
"""A partition of NS.replies, in decimal. It is a number and not a name, so a reply cannot leave the namespace."""
FORWARDED = "signalbox-forwarded-from"
ORIGIN, REASON, CUT = "signalbox-origin", "signalbox-reason", "signalbox-cut-from-bytes"

MAX_HEADER_BYTES = 1024
_KNOWN = frozenset({CONTENT_TYPE, REPLY_LANE, "traceparent", "tracestate"})

Headers = list[tuple[str, bytes]]
Message = tuple[bytes | None, bytes, Headers, int | None]
"""Key, value, headers and timestamp."""


def headers_of(record: Any) -> dict[str, bytes]:
    """Those that Signalbox reads or passes on."""
    return {
        name.lower(): value
        for name, value in record.headers
        if name.lower() in _KNOWN and value is not None and len(value) <= MAX_HEADER_BYTES
    }


def encoding_of(headers: dict[str, bytes]) -> Encoding:
    return "json" if headers.get(CONTENT_TYPE, b"").lower().startswith(b"application/json") else "msgpack"


def event_of(record: Any, kind: type[Request] | type[Signal], now: float) -> Event:
    """Checked, and stamped with Kafka's time if it has none of its own."""
    event: Event = decode(record.value or b"", kind, encoding_of(headers_of(record)) if record.headers else "msgpack")
    stamp(event, min(record.timestamp / 1000, now) if record.timestamp > 0 else now, now)
    return event


class _Named(msgspec.Struct):
    id: Name


def id_of(record: Any) -> str | None:
    """The id of an event that is invalid, if it can still be read."""
    data, encoding = record.value or b"", encoding_of(headers_of(record))
    with suppress(ValueError, RecursionError):
        return str(decoder(_Named, encoding).decode(data).id)
    # These two read what msgspec will not, such as a lone surrogate, NaN, or a map key that is no string.
    with suppress(ValueError, TypeError, RecursionError):
        if encoding == "json":
            fields = json.loads(data.decode(errors="replace"), parse_int=float)
        else:
            pairs = msgpack.unpackb(data, unicode_errors="replace", strict_map_key=False, object_pairs_hook=list)
            fields = {key: value for key, value in pairs if key == "id"}
        return msgspec.convert(fields, _Named).id.encode().decode()
    # No reader gets through one that is cut off, or nests thousands deep. Its key may be its id, if it says so too.
    with suppress(ValueError):
        key = msgspec.convert({"id": (record.key or b"").decode()}, _Named).id
        name, value = (re.escape(encode_json(text) if encoding == "json" else encode(text)) for text in ("id", key))
        if re.search(name + rb"\s*+:?\s*+" + value, data):
            return key
    return None
