"""Finding the ask, the latest thing that a person asked, among all that an agent sends in the user's name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from signalbox.core.features.transcript import Turn

LONG_PART = 1000
"""Beside a shorter part, one of more characters is taken for pasted material or standing instructions."""
MOST_TAGS, MOST_PARTS = 32, 256
"""How many tags of a part, and parts of a request, are looked at. They bound the time that any request can take."""

_OPENING_TAG = re.compile(r"<([A-Za-z][\w:.-]{0,60})(?:\s[^<>]{0,300})?>")
_NAMES_THE_ASK = re.compile(
    r"(?i)(?:(?:user|human)[_-]?)?(?:query|question|task|request|message|prompt|input|ask|feedback)?"
)
_MATERIAL = frozenset(
    """a article b body button code div doc document em form h1 h2 h3 head html i li ol p passage pre script section
    span strong style sub sup svg table td template text tr ul xml""".split()  # noqa: SIM905
)
"""Elements that a person pastes, and that so belong to the ask."""
_LABEL = r"[\[(#*_ ]{0,6}(?:(?:system|automated|important)[ _-])?(?:%s)[*_ ]{0,3}(?:[:\])\n]|- )"
_REMINDER = re.compile(r"\n" + _LABEL % "reminders?|system (?:note|notice|message)", re.IGNORECASE)
_NOT_A_PERSON = re.compile(
    _LABEL % "reminders?|system (?:note|notice|message)|observation|(?:tool|function)[ _](?:result|output|response)",
    re.IGNORECASE,
)
_GO_ON = re.compile(
    r"(?i)(?:\W*\b(?:yes|yeah|yep|no|ok|okay|sure|please|thanks|thank|you|are|continue|proceed|go|on|ahead|keep|going|"
    r"do|it|that|try|check|again|retry|more|next|and|now|why|good|great|sounds)\b){1,8}\W*"
)
_LONGEST_GO_ON = 60


def ask_of(turns: Sequence[Turn]) -> str:
    """
    >>> from signalbox.core.features.transcript import Transcript
    >>> transcript = Transcript()
    >>> transcript.add_turns([
    ...     {"role": "user", "content": "<house-rules>Be brief.</house-rules> When is the last train?"},
    ...     {"role": "assistant", "content": "Shall I look it up?"},
    ...     {"role": "user", "content": "Yes, please."},
    ... ])
    >>> ask_of(transcript.turns)
    'When is the last train?'
    """
    times_sent = Counter(part for turn in turns if turn.role == "user" for part in turn.words)
    fallback, parts_left = "", MOST_PARTS
    for parts in _latest_first(turns):
        parts = parts[-parts_left:]
        own = [(words, times_sent[part]) for part in parts if (words := _own_words(part))]
        # What comes with every message is a reminder, whatever it looks like.
        rarest = min((times for _, times in own), default=0)
        ask = _without_long_parts([words for words, times in own if times == rarest])
        if ask and not (len(ask) <= _LONGEST_GO_ON and _GO_ON.fullmatch(ask)):
            return ask
        fallback = fallback or ask or "\n".join(parts)
        if (parts_left := parts_left - len(parts)) <= 0:
            break
    # With no word from a person, the task is in the system prompt or in whatever came last.
    return fallback or next(("\n".join(turn.words) for turn in reversed(turns) if turn.words), "")


def _latest_first(turns: Sequence[Turn]) -> Iterator[list[str]]:
    """The user's parts between one answer and the next."""
    for _, run in groupby(reversed(turns), key=lambda turn: turn.role == "assistant"):
        if said := [turn.words for turn in run if turn.role == "user" and turn.words]:
            yield [part for words in reversed(said) for part in words]


def _without_long_parts(parts: list[str]) -> str:
    if len(parts) > 1:
        parts = [part for part in parts if len(part) > _LONGEST_GO_ON or not _GO_ON.fullmatch(part)] or parts
    longest = max(LONG_PART, min(map(len, parts), default=0))
    return "\n".join(part for part in parts if len(part) <= longest)


def _own_words(part: str) -> str:
    """A part without what a program added to it. One with nothing added is returned as it is, spaces and all."""
    words = _unwrapped(part) if "</" in part else part
    if reminder := _REMINDER.search(words):
        words = words[: reminder.start()].rstrip()
    return "" if words.isspace() or _NOT_A_PERSON.match(words) else words


def _unwrapped(part: str) -> str:
    """Programs wrap what they add in tags of their own naming. Some wrap the ask too, in a tag that says so."""
    kept, start, position = [], 0, 0
    for _ in range(MOST_TAGS):
        if not (tag := _OPENING_TAG.search(part, position)):
            break
        name, position = tag[1], tag.end()
        is_quoted = part.count("`", start, tag.start()) % 2 == 1
        if is_quoted or (close := part.find(f"</{name}>", position)) < 0:
            continue
        position = close + len(f"</{name}>")
        if name.lower() in _MATERIAL:
            continue
        kept.append(part[start : tag.start()])
        if _NAMES_THE_ASK.fullmatch(name):
            kept.append(part[tag.end() : close])
        start = position
    if not kept:
        return part
    return "\n".join(filter(None, map(str.strip, [*kept, part[start:]])))
