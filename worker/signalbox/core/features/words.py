"""Respelling a text so that pairs of bytes can tell the words that are one token from those that are several.

`common_words.txt` is written by `python -m scripts.bench_tokens --fit`. It lists the words that are one token.
"""

import string
from functools import cache
from itertools import filterfalse
from pathlib import Path

COMMON_WORDS = Path(__file__).with_name("common_words.txt")

_LETTERS = string.ascii_letters.encode()
_BLANKED = bytes.maketrans(_LETTERS, b"\xfe" * 26 + b"\xff" * 26)
_ONLY_LETTERS = bytes(byte if byte in _LETTERS else ord(" ") for byte in range(256))


def respelled(text: bytes) -> bytes:
    r"""The text with blanks for its letters, and then the letters of its uncommon words.

    >>> respelled(b"A zyzzyva, 2").replace(b"\xfe", b"_").replace(b"\xff", b"^")
    b'^ _______, 2 _zyzzyva_'
    """
    uncommon = filterfalse(_common().__contains__, text.translate(_ONLY_LETTERS).split())
    return b"\xfe".join([text.translate(_BLANKED) + b" ", *uncommon, b""])


@cache
def _common() -> frozenset[bytes]:
    return frozenset(COMMON_WORDS.read_bytes().split())
