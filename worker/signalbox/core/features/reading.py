"""What a request says, whether it came as a prompt or as chat messages."""

from typing import Any

import msgspec

from signalbox_schemas.content import Content

BYTES_PER_TOKEN = 4
TOKENS_PER_MESSAGE = 4
TOKENS_PER_IMAGE = 1000

_CAPABILITY_OF_PART = {
    "image": "vision",
    "image_url": "vision",
    "input_image": "vision",
    "input_audio": "audio",
    "tool_use": "tools",
    "tool_result": "tools",
}


class Reading(msgspec.Struct, gc=False):
    """What a request's content means for routing."""

    ask: str  # the latest thing that a person asked
    tokens: float  # the size of the input: estimated, unless the request gave it
    tokens_high: float  # an upper bound on that, for the context window
    requires: tuple[str, ...] = ()  # capabilities, sorted
    seen_share: float = 1.0  # how much of the input the conversation's last call held too, and so may be cached
    max_tokens: int | None = None
    is_bound: bool = False  # It holds what only the model that wrote it can read, such as signed reasoning.


def tokens_in(text: str) -> float:
    return (len(text) if text.isascii() else len(text.encode())) / BYTES_PER_TOKEN


def read(content: Content) -> Reading:
    """The text, the size of the input in tokens (estimated unless given), and the capabilities that it needs.

    >>> from signalbox_schemas.events import Request
    >>> parts = [{"type": "text", "text": "What is this"}, {"type": "image_url", "image_url": {"url": "..."}}]
    >>> read(Request(id="r1", messages=[{"role": "user", "content": parts}])).requires
    ('vision',)
    """
    if content.messages is not None:
        text, tokens, requires = _read_messages(content.messages)
    else:
        text = content.prompt or ""
        tokens, requires = tokens_in(text), ()
    tokens = tokens if content.input_tokens is None else float(content.input_tokens)
    max_tokens = None if content.max_tokens is None else int(content.max_tokens)
    return Reading(text, tokens, tokens, requires, max_tokens=max_tokens)


def _read_messages(messages: list[dict[str, Any]]) -> tuple[str, float, tuple[str, ...]]:
    texts: list[str] = []
    requires: set[str] = set()
    images = 0
    for message in messages:
        content = message.get("content") or []
        for part in [content] if isinstance(content, str) else content:
            kind = str(part.get("type")) if isinstance(part, dict) else ""
            if capability := _CAPABILITY_OF_PART.get(kind):
                requires.add(capability)
            if capability in ("vision", "audio") or kind == "file":
                images += 1  # Its bytes say nothing about its tokens.
            else:
                texts.append(_text_of(part.get("text", part) if isinstance(part, dict) else part))
        if calls := message.get("tool_calls") or message.get("function_call"):
            texts.append(_text_of(calls))
        if calls or message.get("role") in ("tool", "function"):
            requires.add("tools")
    text = "\n".join(texts)
    return (
        text,
        tokens_in(text) + TOKENS_PER_MESSAGE * len(messages) + TOKENS_PER_IMAGE * images,
        tuple(sorted(requires)),
    )


def _text_of(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=lambda _: None).decode()
