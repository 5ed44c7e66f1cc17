"""What the gateway learns from an answer as it passes, whichever API it came in."""

import math
from typing import Any

from msgspec import Struct, field

BYTES_PER_TOKEN = 4
"""Of generated text. It is measured as it passes, so it cannot be weighed as closely as a request is."""

Json = dict[str, Any]


class Usage(Struct, kw_only=True, gc=False):
    """Token counts as the upstream reported them. The two cache counts are parts of `input_tokens`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None


class Answer(Struct, kw_only=True):
    """A dialect fills this in, from a whole body or from one event after another."""

    body: Json | None = None  # For a stream it is rebuilt at the end, unless it is too long.
    usage: Usage = field(default_factory=Usage)
    endings: list[str] = []  # why each choice ended, in the provider's own word
    is_whole: bool = False  # The upstream said that it had finished.
    is_refusal: bool = False
    error: Json | None = None  # an error that came with a status of 200
    marks: list[str] = []  # what a later turn may hand back, and only this model can read
    text_bytes: int = 0
    text_pieces: int = 0

    @property
    def estimated_output_tokens(self) -> int:
        """For an answer that came with no count. Each streamed piece of text is at least one token."""
        return max(self.text_pieces, math.ceil(self.text_bytes / BYTES_PER_TOKEN))


def at(value: Any, *path: str) -> Any:
    """The value at the end of a path of keys, or None if the JSON has another shape.

    >>> at({"usage": {"input_tokens": 7}}, "usage", "input_tokens"), at({"usage": None}, "usage", "input_tokens")
    (7, None)
    """
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Json]:
    """The objects in a JSON array, or none if it is no array."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(value: Any, *path: str) -> int | None:
    """A count of tokens, or None if what is there is not one."""
    number = at(value, *path)
    return int(number) if type(number) in (int, float) and 0 <= number < 2**40 else None


def error_in(body: Any) -> Json | None:
    """The error object in a body, if there is one. Some servers give only a message in its place."""
    error = body if at(body, "object") == "error" else at(body, "error")  # The first is vLLM's older form.
    if not error:
        return None
    return error if isinstance(error, dict) else {"message": str(error)}
