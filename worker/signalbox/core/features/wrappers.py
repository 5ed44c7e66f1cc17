"""Taking out of a user's text what a program put in: elements in tags, and reminders under a label."""

import re

LONG_TEXT = 1000
"""Beside a shorter text, one of more characters is taken for pasted material or standing instructions."""
MOST_TAGS, MOST_UNCLOSED, REMINDER_REACH = 1024, 32, 16_384
"""Tags looked at, searches for an end tag that may fail, and characters searched for a label. They bound the time."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PROGRAM = _words(
    "system reminder reminders context environment instructions rules memory metadata policy guidelines note notice "
    "important tool function observation"
)
_ASK = _words("query question task request message prompt input ask feedback user human")
_MATERIAL = _words("problem code document doc passage article text")
_MARKUP = _words("xml html head body div table form script style svg template section")

_OPENING_TAG = re.compile(r"<([A-Za-z][\w:.-]{0,60}+)(?:\s[^<>]{0,300}+)?>")
_LABEL = r"[\[(#*_ ]{0,6}(?:(?:system|automated|important)[ _-])?(?:%s)[*_ ]{0,3}(?:[:\])\n]|- )"
_REMINDERS = "reminders?|system (?:note|notice|message)"
_RESULTS = "observation|(?:tool|function)[ _](?:result|output|response)"
_LATER_REMINDER = re.compile("\n" + _LABEL % _REMINDERS, re.IGNORECASE)
_OPENING_LABEL = re.compile(r"\s*+" + _LABEL % f"{_REMINDERS}|{_RESULTS}", re.IGNORECASE)


def own_words(text: str) -> str:
    """A text with nothing added is returned as it is, so that a chat of one message reads like its bare prompt.

    >>> own_words("<user_query>Is it late?</user_query> <open_files>timetable.csv</open_files>")
    'Is it late?'
    >>> own_words("Is it late?\\n\\nReminder: answer in French.")
    'Is it late?'
    """
    words = _unwrapped(text) if "<" in text else text
    if reminder := _LATER_REMINDER.search(words, max(len(words) - REMINDER_REACH, 0)):
        words = words[: reminder.start()].rstrip()
    return "" if words.isspace() or _OPENING_LABEL.match(words) else words


def _unwrapped(text: str) -> str:
    kept: list[str] = []
    unclosed: set[str] = set()
    start = position = counted = ticks_before = 0
    ticks = text.count("`")
    for _ in range(MOST_TAGS):
        if len(unclosed) > MOST_UNCLOSED or not (tag := _OPENING_TAG.search(text, position)):
            break
        name, position = tag[1], tag.end()
        ticks_before += text.count("`", counted, position)
        counted = position
        is_quoted = ticks_before % 2 == 1 and (ticks - ticks_before) % 2 == 1
        if is_quoted or name in unclosed:
            continue
        if (close := text.find(f"</{name}>", position)) < 0:
            unclosed.add(name)
            continue
        position = close + len(f"</{name}>")
        if (replacement := _in_place_of(name, text[tag.end() : close])) is not None:
            kept += [text[start : tag.start()], replacement]
            start = position
    if not kept:
        return text
    return "\n".join(filter(None, map(str.strip, [*kept, text[start:]])))


def _in_place_of(name: str, inside: str) -> str | None:
    """Nothing for a program's element, the inside for one that holds the ask, and None for one that stays."""
    words = re.split("[_:.-]", name.lower())
    if not _PROGRAM.isdisjoint(words):
        return ""
    if words[-1] in _ASK:
        return inside
    if words[-1] in _MATERIAL or name.lower() in _MARKUP:
        return None
    # People name their tags in one word, such as <poem>. Programs need names that will not clash with those.
    return "" if len(words) > 1 or len(inside) > LONG_TEXT else None
