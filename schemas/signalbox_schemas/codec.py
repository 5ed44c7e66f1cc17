"""Events and records to bytes and back. Whatever comes in is checked here, once."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import sha256
from io import IOBase
from itertools import islice
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any, Literal, TypeVar

import msgspec

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Event, Signal
from signalbox_schemas.limits import MAX_EVENT_BYTES, MAX_FUTURE_S

T = TypeVar("T")
Encoding = Literal["msgpack", "json"]

_HALF_A_PAIR_AT_THE_END = re.compile(rb'\\u[dD][89abAB]\w\w[^\\]*"[\s\]}]+$')
"""JavaScript writes this when it cuts a text inside an emoji. msgspec would say that the input is truncated."""


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    if isinstance(value, str):  # msgspec takes no subclass of it, apart from enums.
        return str.__str__(value)
    if hasattr(value, "model_dump"):  # Providers' SDKs take pydantic objects as messages, and classes as schemas.
        is_class = isinstance(value, type)
        return value.model_json_schema() if is_class else value.model_dump(exclude_none=True, warnings=False)
    if type(value).__name__ in ("NotGiven", "Omit"):  # how those SDKs leave an argument out
        return None
    if isinstance(value, FunctionType | MethodType):  # Gemini's and Ollama's take a function as a tool.
        return {"name": value.__name__, "description": value.__doc__}
    if isinstance(value, PurePath):  # Anthropic's and Ollama's take a file's path as an image.
        return str(value)
    if isinstance(value, Iterable) and not isinstance(value, IOBase):
        return list(islice(value, MAX_EVENT_BYTES))  # An endless iterator is refused for its size.
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent")


_encoder = msgspec.msgpack.Encoder(enc_hook=_plain)
encode, encode_into = _encoder.encode, _encoder.encode_into
encode_json = msgspec.json.Encoder(enc_hook=_plain).encode


def record_hash(encoded: bytes) -> str:
    return sha256(encoded).hexdigest()


@cache
def decoder(kind: Any, encoding: Encoding = "msgpack") -> msgspec.json.Decoder[Any] | msgspec.msgpack.Decoder[Any]:
    """The shared decoder for a type or a union of types."""
    return msgspec.json.Decoder(kind) if encoding == "json" else msgspec.msgpack.Decoder(kind)


def decode(data: bytes, kind: Any, encoding: Encoding = "msgpack") -> Any:
    """Decode and check one event, decision or record.

    >>> decode(b'{"type": "request", "id": "r1", "prompt": "hi", "regoin": "eu"}', Event, "json")
    Traceback (most recent call last):
    signalbox_schemas.errors.InvalidInput: Object contains unknown field `regoin`
    """
    if len(data) > MAX_EVENT_BYTES:
        raise InvalidInput(f"{len(data)} bytes is over the limit of {MAX_EVENT_BYTES}")
    try:
        return decoder(kind, encoding).decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if "truncated" in str(error) and _HALF_A_PAIR_AT_THE_END.search(data[-16:]):
            raise InvalidInput("a text ends in a lone surrogate, which is half of a character") from None
        raise InvalidInput(str(error)[:300]) from None
    except RecursionError:
        raise InvalidInput("nests too deep") from None


def validate(items: Iterable[Mapping[str, Any] | T], kind: type[T]) -> list[T]:
    """Checked copies of mappings or structs, made through the wire format so that the same rules hold."""
    name = kind.__name__.lower()
    if isinstance(items, Mapping | str | msgspec.Struct):
        raise InvalidInput(f"expected a list of {name}s, got one {type(items).__name__}")
    checked: list[T] = []
    try:
        for item in items:
            checked.append(decode(_encodable(item), kind))
    except InvalidInput as error:
        raise InvalidInput(f"{name} {len(checked)}: {error}") from None
    return checked


def awaiting_step(signal: Mapping[str, Any] | Signal) -> Signal:
    """A checked copy that asks for a step."""
    checked = validate([signal], Signal)[0]
    checked.awaits_step = True
    return validate([checked], Signal)[0]


def _encodable(item: Any) -> bytes:
    try:
        try:
            return encode(item)
        except OverflowError:
            return encode(_with_bounds_as_floats(item))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidInput(str(error)[:300]) from None


def _with_bounds_as_floats(item: Any) -> Any:
    """Real JSON schemas hold bounds such as -9223372036854776000, which MessagePack's 64 bits cannot."""
    fields = msgspec.to_builtins(item, builtin_types=(bytes,), enc_hook=_plain)
    if not isinstance(fields, dict):
        return fields
    return fields | {name: _narrowed(fields[name]) for name in ("messages", "body", "tools") if name in fields}


def _narrowed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _narrowed(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_narrowed(inner) for inner in value]
    return float(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def stamp(event: Event, default: float, now: float) -> None:
    """Give an event without `ts` the edge's time.

    Nothing has happened later than now, so a time a little ahead is a clock's error, and is taken as now. One far ahead
    is a mistake, such as milliseconds for seconds.
    """
    if event.ts is None:
        event.ts = default
    elif event.ts > now + MAX_FUTURE_S:
        raise InvalidInput(f"`ts` of {event.id!r} is over {MAX_FUTURE_S:.0f} s in the future; it is in Unix seconds")
    elif event.ts > now:
        event.ts = now
