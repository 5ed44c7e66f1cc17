"""The classes of UTF-8 bytes by which tokens are counted. Bytes that tokenizers treat alike share a class."""

import string
from itertools import pairwise


def _ranges(edges: str) -> list[bytes]:
    return [bytes(range(start, end)) for start, end in pairwise(bytes.fromhex(edges))]


GROUPS: dict[str, list[bytes]] = {
    "control": [b"\x00"],  # and every byte that is not named below
    "space": [b" "],
    "break": [b"\n", b"\r", b"\t"],
    "digit": [string.digits.encode()],
    # Each small letter is a class, because their pairs tell English from other languages and from random text.
    "small": [letter.encode() for letter in string.ascii_lowercase],
    "capital": [b"AEIOUY", b"BCDFGHJKLMNPQRSTVWXZ"],
    "mark": b""". , " ' :; - _ = / \\ ([{ )]} <> *# !? $%&+@^`|~""".split(),
    # The first two bytes of a character tell its script.
    "first": _ranges("C2 C4 CE D0 D2 D4 D7 D8 DA E0 E1 E2 E3 E4 EA EE F0 F5"),
    "later": _ranges("80 84 90 A0 A4 A8 B0 B8 BA BC C0"),
    # UTF-8 never holds these two. They stand for a small letter and a capital in text that `words` has respelled.
    "blank": [b"\xfe", b"\xff"],
}
CLASSES = [members for group in GROUPS.values() for members in group]
_PLACES = {byte: place for place, members in enumerate(CLASSES) for byte in members}
CLASS_OF_BYTE = [_PLACES.get(byte, 0) for byte in range(256)]
