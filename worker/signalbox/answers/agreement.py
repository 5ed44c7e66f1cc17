"""Whether two answers say the same, so that they can share one grade.

Two answers agree if their gists are equal. A false "agree" would hide a loss, while a false "differ" only costs a
grade, so a gist leaves out only what is very unlikely to matter.
"""

import json
import unicodedata
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from signalbox.answers.conclusions import bare, conclusion_of
from signalbox.answers.messages import Json, text_of
from signalbox.answers.wording import excerpt, words_in

MAX_SHORT_CHARACTERS = 40
"""Up to this length a line is taken for a label or a value, whose capital letter and full stop are only style."""
MAX_WEIGHED_CHARACTERS = 2**15
"""A caller waits for `agreement`, so an answer that is longer than this is taken to differ from all others."""

_FENCE = "```"
_BESIDE_THE_TEXT = ("refusal", "audio", "images", "function_call")


class Sense(NamedTuple):
    """What is compared of an answer, worked out once."""

    gist: Hashable | None  # None if it is too long to weigh
    words: frozenset[str]  # empty unless it is free text

    @classmethod
    def of(cls, message: Json) -> "Sense":
        match None if len(repr(message)) > MAX_WEIGHED_CHARACTERS else _gist(message):
            case (_, ("text" | "fenced", _)) as gist:
                return cls(gist, frozenset(words_in(excerpt(text_of(message) or ""))))
            case gist:
                return cls(gist, frozenset())

    def agreement(self, other: "Sense") -> float:
        if self.gist is not None and self.gist == other.gist:
            return 1.0
        return round(len(self.words & other.words) / max(len(self.words | other.words), 1), 2)


def agree(one: Json, other: Json) -> bool:
    """Each is an assistant's message in OpenAI's form.

    >>> agree({"content": "Paris."}, {"content": "paris"}), agree({"content": "1.5"}, {"content": "15"})
    (True, False)
    """
    return _gist(one) == _gist(other)


def agreement(one: Json, other: Json) -> float:
    """From 0 to 1. Free text seldom says just the same, so there it is the share of words in common.

    >>> agreement({"content": "So the answer is 4."}, {"content": "So the answer is 5."})
    0.0
    >>> agreement({"content": "Roses are red,\\nand so are you"}, {"content": "Roses are red,\\nand so are they"})
    0.71
    """
    return Sense.of(one).agreement(Sense.of(other))


def groups_of(answers: Mapping[str, Json]) -> list[list[str]]:
    """The models, grouped by agreement and in the order given.

    >>> groups_of({"large": {"content": "Yes"}, "medium": {"content": "No"}, "small": {"content": "yes."}})
    [['large', 'small'], ['medium']]
    """
    groups: dict[Hashable, list[str]] = {}
    for model, message in answers.items():
        groups.setdefault(_gist(message), []).append(model)
    return list(groups.values())


def _gist(message: Json) -> Hashable:
    beside = repr([message.get(name) or None for name in _BESIDE_THE_TEXT])
    if isinstance(calls := message.get("tool_calls"), list) and calls:
        # A program acts on the calls, in their order, and not on the words that announce them.
        return beside, "calls", tuple(map(_gist_of_call, calls))
    if (text := text_of(message)) is None:
        return beside, "parts", repr(message["content"])
    return beside, _gist_of_text(text.strip())


def _gist_of_call(call: Any) -> Hashable:
    match call:
        case {"function": {"name": str(name), "arguments": str(arguments)}}:
            return name, _canonical(arguments) or arguments
        case dict():
            return repr({name: value for name, value in call.items() if name != "id"})
    return repr(call)


def _gist_of_text(text: str) -> Hashable:
    if text.startswith(("{", "[")):
        return "json", _canonical(text) or text
    if _FENCE in text:
        # JSON in a fence is not bare JSON, since a program that reads the one fails on the other.
        return "fenced", _canonical(text.removeprefix(f"{_FENCE}json").removesuffix(_FENCE)) or text
    text = unicodedata.normalize("NFC", text)
    if conclusion := conclusion_of(text):
        return "conclusion", _uncapitalised(conclusion)
    if len(text) <= MAX_SHORT_CHARACTERS and "\n" not in text:
        return "short", _uncapitalised(bare(text))
    return "text", tuple(line.rstrip() for line in text.splitlines())


def _uncapitalised(text: str) -> str:
    """Only the capital that opens a word of three letters or more, and "No": "mW" is not "MW", nor "Co" "co"."""
    word = text.partition(" ")[0]
    is_ordinary = word.isalpha() and word.istitle() and (len(word) > 2 or word == "No")
    return text[0].lower() + text[1:] if is_ordinary else text


def _canonical(text: str) -> str | None:
    """JSON with its keys in order, or None if it is not JSON. 1, 1.0 and true all differ, as they do to a schema."""
    try:
        return repr(json.loads(text, object_pairs_hook=_in_order, parse_float=str.encode))
    except (ValueError, RecursionError):
        return None


def _in_order(pairs: list[tuple[str, Any]]) -> tuple[tuple[str, Any], ...]:
    return tuple(sorted(pairs, key=lambda pair: pair[0]))
