"""A request's body. It is parsed once for routing, and its fields go upstream as the bytes that they came in."""

import re

import msgspec

from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls.adapting import Changes
from signalbox.gateway.errors import GatewayError

AUTO = "auto"

_HALF_A_PAIR = re.compile(rb"\\ud[89ab]\w\w(?!\\ud[c-f])|(?<!\\ud[89ab]\w\w)\\ud[c-f]", re.IGNORECASE)
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_body = msgspec.json.Decoder(Json).decode
_encode = msgspec.json.Encoder().encode


class Payload:
    """
    >>> from signalbox.gateway.apis import CHAT
    >>> payload, _ = Payload.parse(b'{"model": "auto", "messages": [ 1.50 ], "top_p": 1}', CHAT)
    >>> payload.for_model("small", {"top_p": None})
    b'{"model":"small","messages":[ 1.50 ]}'
    """

    def __init__(self, fields: dict[str, msgspec.Raw], body: Json, dialect: Dialect | None) -> None:
        self.model: str = body["model"]
        self.is_streamed = body.get("stream") is True
        self.choices: int = body["n"] if isinstance(body.get("n"), int) else 1
        added = dialect.usage_request(body) if dialect and self.is_streamed else {}
        self.hides_usage = bool(added)
        self.fields: Json = fields | added

    @classmethod
    def parse(cls, data: bytes, dialect: Dialect | None) -> tuple["Payload", Json]:
        """The payload, and the parsed body apart from it, so that a long stream need not keep that in memory."""
        try:
            body, fields = _decode_body(data), _decode_fields(data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            # The parser says that such a body was cut short, which would send its author the wrong way.
            cause = "it holds half of a surrogate pair" if _HALF_A_PAIR.search(data) else error
            raise GatewayError(400, "invalid_json", f"The body is not a JSON object: {cause}") from None
        except RecursionError:
            raise GatewayError(400, "invalid_json", "The body nests too deep.") from None
        if not isinstance(body.get("model"), str):
            raise GatewayError(400, "missing_model", f'The body needs a `model`: "{AUTO}", or a model\'s name.')
        # An upstream may read "true" or 1 as a wish for a stream that the gateway would not be following.
        if not isinstance(body.get("stream"), bool | None):
            raise GatewayError(400, "invalid_type", "`stream` must be true or false.")
        return cls(fields, body, dialect), body

    def for_model(self, name: str, changes: Changes) -> bytes:
        fields = self.fields | {"model": name}
        for old, new in changes.items():
            value = fields.pop(old)
            if new is not None:
                fields.setdefault(new, value)
        return _encode(fields)
