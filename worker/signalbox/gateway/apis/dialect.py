"""What the gateway must know of an API in order to relay it."""

import json
import re
from abc import ABC, abstractmethod
from typing import Any

import msgspec

from signalbox.gateway.apis import marks
from signalbox.gateway.apis.answer import Answer, Json, error_in
from signalbox.gateway.errors import GatewayError

_decode = msgspec.json.Decoder().decode
_ANY_TEXT = "text|content|refusal|arguments|thinking|reasoning|reasoning_content|partial_json|delta"
_TEXT = re.compile(rb'"(?:%b)"\s*:\s*"((?:[^"\\]++|\\.)++)"' % _ANY_TEXT.encode())
_ESCAPE_SAVING = len(r"\u4e2d") - len("中".encode())


class Dialect(ABC):
    name: str
    path: str  # after a base URL that ends in /v1
    turns_field: str  # where a request has its conversation
    ends_with_done = False  # whether `data: [DONE]` is what ends its streams
    notable: re.Pattern[bytes]
    """It is found in every event that says more than the next piece of the answer. No other event is parsed."""

    @abstractmethod
    def read_whole(self, body: Json, answer: Answer) -> None:
        """Note what an unstreamed answer says of its usage and its ending."""

    @abstractmethod
    def read_event(self, event: Json, answer: Answer) -> None:
        """Note the same from one event of a stream."""

    @abstractmethod
    def has_content(self, event: Json) -> bool:
        """Whether an event holds a part of the answer, so that no other model can take over once it is relayed."""

    @abstractmethod
    def error_body(self, error: GatewayError) -> Json: ...

    def error_event(self, error: GatewayError) -> bytes:
        """The event that makes the API's SDK raise in the middle of a stream."""
        return b"event: error\ndata: %b\n\n" % json.dumps(self.error_body(error)).encode()

    def usage_request(self, body: Json) -> Json:
        """The fields to set in a streamed request that would otherwise get no usage."""
        return {}

    def is_only_usage(self, event: Json) -> bool:
        """Whether an event is there only because of `usage_request`."""
        return False

    def read(self, data: bytes) -> Answer:
        """Read the body of an unstreamed reply whose status was 200."""
        answer, body = Answer(), parsed(data)
        if isinstance(body, dict):
            answer.body, answer.error = body, error_in(body)
            self.read_whole(body, answer)
            if marks.may_be_in(data):
                answer.marks += marks.marks_in(body)
            if answer.usage.output_tokens is None:
                measure_text(data, answer)
        return answer


def parsed(data: bytes) -> Any:
    """The JSON value, or None."""
    try:
        try:
            return _decode(data)
        except ValueError:  # Only the slower parser takes NaN and half a surrogate pair, which model servers send.
            return json.loads(data)
    except (ValueError, RecursionError):
        return None


def measure_text(data: bytes, answer: Answer) -> None:
    """Add the size of the generated text in some JSON, without parsing it, in case no usage comes."""
    for piece in _TEXT.findall(data):
        answer.text_pieces += 1
        answer.text_bytes += len(piece) - _ESCAPE_SAVING * piece.count(rb"\u")


def openai_error(error: GatewayError) -> Json:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = "server_error" if error.status >= 500 else kinds.get(error.status, "invalid_request_error")
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}
