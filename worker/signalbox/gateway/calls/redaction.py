"""Keeps keys out of replies, even when an upstream quotes one."""

import re
from collections.abc import Iterable

MASK = "[redacted]"

# A local server takes any word for a key, such as "none" or "ollama", and an answer may use that word innocently.
MIN_KEY_IN_ERROR = 6
MIN_KEY_IN_ANSWER = 16


def from_error(data: bytes, keys: Iterable[str | None]) -> bytes:
    r"""
    >>> from_error(rb'{"message": "bad key sk-ab\/cd"}', ["sk-ab/cd", None])
    b'{"message": "bad key [redacted]"}'
    """
    for key in sorted((key for key in keys if key and len(key) >= MIN_KEY_IN_ERROR), key=len, reverse=True):
        data = re.sub("".join(map(_spellings, key)).encode(), MASK.encode(), data)
    return data


def from_text(text: str, keys: Iterable[str | None]) -> str:
    return from_error(text.encode(errors="replace"), keys).decode()


def quotes(header: str, key: str | None) -> bool:
    return key is not None and len(key) >= MIN_KEY_IN_ERROR and key in header


def from_answer(data: bytes, key: str | None) -> bytes:
    """An upstream knows only the key that it was sent, so only that one is looked for."""
    if key is None or len(key) < MIN_KEY_IN_ANSWER:
        return data
    return data.replace(key.encode(), MASK.encode())


def _spellings(character: str) -> str:
    """A pattern. Each server escapes other punctuation: as in JSON, in JSON within JSON, in a URL or in HTML."""
    if character.isalnum():
        return character
    code = ord(character)
    return rf"(?:\\{{0,3}}{re.escape(character)}|(?i:\\{{1,2}}u{code:04x}|%{code:02x}|&#x{code:x};|&#{code};))"
