"""Marks: the opaque values in an answer that a later turn hands back, and that only their maker can read.

They are signatures on reasoning, encrypted reasoning, and the ids of what a provider has stored.
"""

from collections.abc import Iterator
from typing import Any

from signalbox.gateway.apis.answer import Json, at, objects

_FIELDS = ("signature", "thought_signature", "encrypted_content")
_FIELD_OF_TYPE = {"redacted_thinking": "data", "reasoning.encrypted": "data", "reasoning": "id", "item_reference": "id"}
# Only these are searched, so that a field named "signature" in a tool's arguments is not taken for a mark.
_HOLDERS = (
    "content", "delta", "content_block", "message", "choices", "output", "item", "tool_calls", "function",
    "thinking_blocks", "reasoning_details", "extra_content", "google", "provider_specific_fields",
)  # fmt: skip
_MAX_DEPTH = 8


def may_be_in(data: bytes) -> bool:
    """Whether some JSON may hold a signature or encrypted reasoning. It is much faster than looking for them."""
    return b'signature"' in data or b"encrypted" in data or b'redacted_thinking"' in data


def marks_in(value: Any, depth: int = _MAX_DEPTH) -> Iterator[str]:
    """The marks in an answer, an event or a list of turns, latest first.

    >>> list(marks_in([{"content": [{"type": "thinking", "signature": "a"}]}, {"encrypted_content": "b"}]))
    ['b', 'a']
    """
    for part in [value] if isinstance(value, dict) else reversed(objects(value)):
        for name in (*_FIELDS, _FIELD_OF_TYPE.get(str(part.get("type")), "")):
            if (mark := part.get(name)) and isinstance(mark, str):
                yield mark
        for name in _HOLDERS if depth else ():
            if isinstance(held := part.get(name), dict | list):
                yield from marks_in(held, depth - 1)


def stored_ids(body: Json) -> list[str]:
    """The ids by which a request calls on an earlier response or a conversation that the provider keeps."""
    named = body.get("previous_response_id"), body.get("conversation"), at(body, "conversation", "id")
    return [name for name in named if name and isinstance(name, str)]
