"""Keeps keys out of replies, even when an upstream quotes one."""

import json
from collections.abc import Iterable
from urllib.parse import quote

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
        escaped = json.dumps(key)[1:-1]
        for spelling in key, escaped, escaped.replace("/", r"\/"), quote(key, safe=""):
            data = data.replace(spelling.encode(), MASK.encode())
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
