"""A provider's request body, sorted by what each key is for."""

from collections import defaultdict
from typing import Any

from signalbox.core.features.shapes import SCHEMA_KEYS, SETTINGS, Setting
from signalbox.core.features.transcript import Transcript

MOST_TOKENS = 2**53
_PLAIN = {Setting.TURNS, Setting.MAX_TOKENS}
"""Most bodies have no other setting, and looking for each would take longer than reading their turns."""


class Body:
    """The settings of a body that bear on routing, at whatever level its provider keeps them.

    >>> Body({"contents": "Hello", "generationConfig": {"maxOutputTokens": 200}}).max_tokens
    200
    """

    def __init__(self, body: dict[str, Any]) -> None:
        self._values: defaultdict[Setting, list[Any]] = defaultdict(list)
        self._sort(body)
        self._is_plain = self._values.keys() <= _PLAIN

    def _sort(self, group: dict[Any, Any]) -> None:
        for name, value in group.items():
            if value and (setting := SETTINGS.get(name)):
                if setting is not Setting.GROUP:
                    self._values[setting].append(value)
                elif isinstance(value, dict):
                    self._sort(value)

    @property
    def max_tokens(self) -> int | None:
        """Ollama writes "no limit" as a negative number."""
        if not (limits := self._values[Setting.MAX_TOKENS]):
            return None
        return max((int(n) for n in limits if type(n) in (int, float) and 1 <= n <= MOST_TOKENS), default=None)

    @property
    def continues_stored_turns(self) -> bool:
        return not self._is_plain and bool(self._values[Setting.STORED] or self._token_ids())

    def _token_ids(self) -> list[Any]:
        return [ids for ids in self._values[Setting.TOKEN_IDS] if isinstance(ids, list) and isinstance(ids[0], int)]

    def add_to(self, transcript: Transcript) -> None:
        """What stays the same from turn to turn goes first, as it does in a provider's cache."""
        if not self._is_plain:
            self._add_before_turns(transcript)
        for messages in self._values[Setting.TURNS]:
            transcript.add_turns(messages)
        if not self._is_plain:
            self._add_after_turns(transcript)

    def _add_before_turns(self, transcript: Transcript) -> None:
        values = self._values
        for tools in values[Setting.TOOLS]:
            transcript.add_tools(tools)
        for schema in [*values[Setting.SCHEMA], *filter(_is_schema, values[Setting.FORMAT])]:
            transcript.requires.add("json_schema")
            transcript.add_data(schema)
        for system in values[Setting.SYSTEM]:
            transcript.add_turns({"role": "system", "content": system})
        for reference in values[Setting.STORED] + values[Setting.CACHED] + self._token_ids():
            transcript.add_stored(reference)

    def _add_after_turns(self, transcript: Transcript) -> None:
        values = self._values
        for prompt in values[Setting.PROMPT]:
            add = transcript.add_data if isinstance(prompt, dict) else transcript.add_turns
            add(prompt)
        for images in values[Setting.IMAGES]:
            transcript.add_images(images)
        for data in values[Setting.DATA]:
            transcript.add_data(data)


def _is_schema(answer_format: Any) -> bool:
    """Ollama's format is the schema itself. The others say `json_schema`, as against plain text or any JSON."""
    if isinstance(answer_format, list):
        return any(map(_is_schema, answer_format))
    if not isinstance(answer_format, dict):
        return False
    if answer_format.get("type") not in (None, "text", "json_object"):
        return True
    return not SCHEMA_KEYS.isdisjoint(answer_format) or _is_schema(answer_format.get("text"))
