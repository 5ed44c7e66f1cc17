"""One walk over a request, which sorts all that a model would read into text, attachments and turns.

Nothing here trusts a type: a value of the wrong kind is counted as data, and the provider may refuse it.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import msgspec

from signalbox.core.features import media, shapes
from signalbox.core.features.shapes import Key

TOKENS_PER_MESSAGE = 4.0
TOKENS_PER_CALL = 8.0
SEALED_TOKENS = (250.0, 500.0)
"""The estimate and the bound for encrypted reasoning, which providers may drop or expand."""

_PLAIN_CALL = {"id", "type", "function"}
_to_json = msgspec.json.Encoder().encode


class Mark(msgspec.Struct, gc=False):
    """A place in a transcript: the pieces of text before it, and the tokens before it that are not text."""

    pieces: int
    tokens: float
    tokens_high: float


class Turn(msgspec.Struct, gc=False):
    role: str  # "system", "user", "assistant" or "tool"
    words: list[str]  # its own text, without that of tool results, reasoning and attachments
    has_result: bool  # of a tool
    end: Mark


class Transcript:
    """What has been read so far, in the order in which a model reads it."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.turns: list[Turn] = []
        self.tool_names: list[str] = []
        self.requires: set[str] = set()
        self.is_bound = False
        self._tokens = self._margin = 0.0  # The margin is what the upper bound adds.
        self._has_result = False
        self.head = self.mark()  # where the first turn begins

    def mark(self) -> Mark:
        return Mark(len(self.pieces), self._tokens, self._tokens + self._margin)

    def add_turns(self, messages: Any) -> None:
        """A message, a list of them, or bare text or parts, which are taken for the user's."""
        if not self.turns:
            self.head = self.mark()
        for message in _each(messages):
            words: list[str] = []
            self._has_result = False
            if isinstance(message, dict):
                self._part(message, words)
                speaker = _role_of(message)
            else:
                self._parts(message, words)
                speaker = "user"
            self._tokens += TOKENS_PER_MESSAGE
            if speaker == "user" and self._has_result and not words:
                speaker = "tool"  # Anthropic, Gemini and Converse send results in the user's name.
            self.turns.append(Turn(speaker, words, self._has_result, self.mark()))

    def add_tools(self, tools: Any) -> None:
        if not tools:
            return
        self.requires.add("tools")
        self.add_data(tools)
        for tool in _each(tools):
            self.tool_names += _names_of(tool)
            self._tokens += TOKENS_PER_CALL

    def add_images(self, images: Any) -> None:
        for _ in _each(images):
            self._attachment({}, "vision")

    def add_data(self, value: Any) -> None:
        """Count a value as the JSON that it would be sent as, whatever its keys are called."""
        if isinstance(value, str):
            self.pieces.append(value.encode(errors="replace"))
            return
        try:
            self.pieces.append(_to_json(value))
        except (TypeError, ValueError):  # JSON has no form for it, as with a key that is a boolean.
            self.pieces.append(ascii(value).encode())

    def add_stored(self, reference: Any) -> None:
        """Input that the provider keeps. Its size is known only from Ollama, which hands back the tokens."""
        self.is_bound = True
        if isinstance(reference, list):
            self._tokens += len(reference)

    def _charge(self, tokens: float, tokens_high: float) -> None:
        self._tokens += tokens
        self._margin += tokens_high - tokens

    def _parts(self, value: Any, words: list[str] | None = None) -> None:
        """Text that is in the message's own voice is also added to `words`."""
        if isinstance(value, str):
            self.pieces.append(value.encode(errors="replace"))
            if words is not None:
                words.append(value)
        elif isinstance(value, dict):
            self._part(value, words)
        elif isinstance(value, list):
            for part in value:
                if isinstance(part, dict):
                    self._part(part, words)
                else:
                    self._parts(part, words)
        elif value is not None:
            self.add_data(value)

    def _part(self, part: dict[Any, Any], words: list[str] | None) -> None:
        kind = part.get("type")
        is_own_result = part.get("role") in ("tool", "function")
        if isinstance(kind, str) and kind not in shapes.TEXT_TYPES:
            if kind in shapes.MEDIA:
                return self._attachment(part, shapes.MEDIA[kind])
            if kind in shapes.SEALED_TYPES:
                return self._sealed(part)
            words, is_own_result = None, kind in shapes.OWN_RESULT_TYPES
            self._note_type(kind)
        elif is_own_result:
            self._has_result = True
            self._note_call()
        elif "uri" in part and "mime_type" in part:  # Gemini's SDK takes an uploaded file in place of a part.
            return self._attachment(part, "pdf")
        if words is not None and part.get("thought"):
            words = None
        for name, value in part.items():
            if name in shapes.UNREAD or not value:
                continue
            if type(value) is str and name not in shapes.KEYS:  # Nearly all of a long history comes this way.
                self.pieces.append(value.encode("utf-8", "replace"))
                if words is not None and name in shapes.WORDS and not (is_own_result and name == "content"):
                    words.append(value)
            elif is_own_result and name in ("content", "output"):
                self._own_result(value)
            elif name in shapes.WORDS:
                self._parts(value, words)
            elif (key := shapes.KEYS.get(name)) is None:
                self.add_data(value)
            elif key is Key.MEDIA:
                self._keyed_attachment(name, value)
            else:
                self._READERS[key](self, value)
        return None

    def _note_type(self, kind: str) -> None:
        is_result = kind.endswith(shapes.RESULT_ENDINGS)
        if is_result or kind.endswith(shapes.CALL_ENDINGS):
            self._has_result |= is_result
            self._note_call()
        elif kind in shapes.STORED_TYPES:
            self.is_bound = True

    def _note_call(self) -> None:
        self.requires.add("tools")
        self._tokens += TOKENS_PER_CALL

    def _calls(self, calls: Any) -> None:
        for call in _each(calls):
            self._note_call()
            if isinstance(call, dict) and call.keys() == _PLAIN_CALL and call["type"] == "function":
                self._parts(call["function"])  # An agent's history has thousands of these.
            else:
                self._parts(call)

    def _result(self, result: Any) -> None:
        self._parts(result | {"type": "tool_result"} if isinstance(result, dict) else result)

    def _own_result(self, result: Any) -> None:
        if not isinstance(result, list):
            self.add_data(result)
            return
        for item in result:
            if isinstance(item, dict) and _is_result_part(item):
                self._part(item, None)
            else:
                self.add_data(item)

    def _keyed_attachment(self, name: str, value: Any) -> None:
        self._attachment(value if isinstance(value, dict) else {"file_data": value}, shapes.MEDIA[name])

    def _attachment(self, part: dict[Any, Any], presumed: str) -> None:
        attachment = media.flattened(part)
        kind = media.kind_of(attachment, presumed)
        if kind != media.TEXT:
            self.requires.add(kind)
            self._charge(*media.tokens(kind, attachment))
        elif (text := media.text_of(attachment)) is not None:
            self._parts(text)
        else:
            self._charge(*media.TOKENS["pdf"])
        self._parts(part.get("context"))

    def _signature(self, _: Any) -> None:
        self.is_bound = True

    def _sealed(self, _: Any) -> None:
        self.is_bound = True
        self._charge(*SEALED_TOKENS)

    _READERS: ClassVar[dict[Key, Callable[["Transcript", Any], None]]] = {
        Key.PARTS: _parts,
        Key.CALL: _calls,
        Key.RESULT: _result,
        Key.TOOLS: add_tools,
        Key.IMAGES: add_images,
        Key.SIGNATURE: _signature,
        Key.SEALED: _sealed,
    }


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _role_of(message: dict[Any, Any]) -> str:
    role, kind = message.get("role"), message.get("type")
    if isinstance(role, str):
        return shapes.ROLES.get(role, "user")
    if isinstance(kind, str) and (kind.endswith(shapes.CALL_ENDINGS) or kind in shapes.STORED_TYPES):
        return "assistant"
    return "user"


def _is_result_part(item: dict[Any, Any]) -> bool:
    """Whether an item of a tool's result is a part, and not a row of JSON with a key such as `image`."""
    kind = item.get("type")
    if isinstance(kind, str):
        return kind in shapes.RESULT_PARTS and not shapes.PAYLOADS.isdisjoint(item)
    if len(item) != 1:
        return False
    [(name, value)] = item.items()
    if name in shapes.MEDIA:
        return isinstance(value, dict) and not shapes.PAYLOADS.isdisjoint(value)
    return name in shapes.RESULT_PARTS


def _names_of(tool: Any) -> list[str]:
    if not isinstance(tool, dict):
        return []
    for key in shapes.TOOL_HOLDERS:
        if inner := tool.get(key):
            return [name for each in _each(inner) for name in _names_of(each)]
    name = tool.get("name") or tool.get("type")
    return [name] if isinstance(name, str) else []
