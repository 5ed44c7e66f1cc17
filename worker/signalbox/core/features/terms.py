"""Text to hashed terms, for a whole batch at once and with no Python loop over words.

A text's terms are its words (the first eight bytes, in lower case, with every digit read as 0), the same words
again where they open or close it, and the punctuation that it uses. Scripts of three or more bytes a character,
such as Chinese, which has no spaces, give a term for each pair of characters.
"""

import string
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from signalbox_state.arrays import Floats, Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BITS = 15
BUCKETS = 1 << BITS
HEAD, TAIL = 3072, 1024
"""Of a longer text, only this many characters at each end are read."""

_OPENING = b" x "  # Each text opens with this word, so that none is empty.
_WORD = (string.ascii_letters + string.digits).encode() + bytes(range(128, 256))
_FOLDED = (string.ascii_lowercase * 2 + "0" * 10).encode() + bytes(range(128, 256))
_FOLD = bytes(_FOLDED[_WORD.index(byte)] if byte in _WORD else 0 for byte in range(256))

# Marks are the bytes that are counted. Each has a code from 1; lower-case letters and spaces, the bulk, have 0.
_MARKS = [string.digits, string.ascii_uppercase, "\n", "\t", *string.punctuation]
_MARK = bytes(next((code for code, marks in enumerate(_MARKS, 1) if chr(byte) in marks), 0) for byte in range(256))
_CODES = 1 + len(_MARKS)
_COUNTED = ["0", "A", "\n", "[](){}", "=+*/^<>\\$_-", "?", "\"'", ".,;:"]
_CLASSES = np.array([[any(_MARK[ord(c)] == code for c in kind) for kind in _COUNTED] for code in range(_CODES)], float)
COUNTS = 2 + len(_COUNTED)

_ONES, _HIGHS, _MIX, _ONE, _SHIFT = (  # NumPy takes these faster as arrays than as scalars.
    np.array(value, np.uint64) for value in (0x0101010101010101, 0x8080808080808080, 0x9E3779B97F4A7C15, 1, 64 - BITS)
)
_EDGE = np.array([1, 2, 3, 4, -4, -3, -2, -1])
# By a text's number of words: which are its first and last. A short text repeats its ends.
_EDGES = np.array([_EDGE.clip(-words, words - 1) for words in range(6)])
_EDGE_SALT = np.where(_EDGE > 0, 0x2B5D, 0x51A7).astype(np.uint32)


class Present(NamedTuple):
    """Text i has the terms `buckets[bounds[i] : bounds[i + 1]]`, in rising order."""

    buckets: Integers
    bounds: Integers

    def matrix(self, column_of: Integers | None = None, width: int = BUCKETS) -> "csr_array":
        """(texts, width), of 0 and 1."""
        from scipy.sparse import csr_array  # It is slow to import, and only large batches need it.

        columns = self.buckets if column_of is None else column_of.take(self.buckets)
        return csr_array((np.ones(len(columns), np.float32), columns, self.bounds), (len(self.bounds) - 1, width))


def terms(texts: Sequence[str]) -> tuple[Present, Floats]:
    """Which terms each text has, and its counts, as (texts, COUNTS).

    >>> present, counts = terms(["What is 12 + 30?", "WHAT is 99 + 45?"])
    >>> np.array_equal(*np.split(present.buckets, 2)), counts[0, :3].tolist()
    (True, [16.0, 4.0, 4.0])
    """
    n = len(texts)
    pieces = [(t if len(t) <= HEAD + TAIL else f"{t[:HEAD]} {t[-TAIL:]}").encode("utf-8", "replace") for t in texts]
    bounds = np.array([0, *accumulate([len(piece) + len(_OPENING) for piece in pieces])])
    pieces[-1] += bytes(8)
    raw = _OPENING.join([b"", *pieces])
    rows = np.arange(0, (n + 1) * BUCKETS, BUCKETS, dtype=np.uint32)

    starts, buckets = _words(raw)
    first = starts.searchsorted(bounds)
    words = first[1:] - first[:-1]
    keys = buckets | rows[:n].repeat(words)
    edges = keys.take(_EDGES.take(words, axis=0, mode="clip") % words[:, None] + first[:-1, None]) ^ _EDGE_SALT

    codes = np.frombuffer(raw.translate(_MARK), np.uint8)
    at = codes.astype(bool).nonzero()[0]
    first = at.searchsorted(bounds)
    cells = np.arange(0, n * _CODES, _CODES).repeat(first[1:] - first[:-1]) + codes.take(at)
    marks = np.bincount(cells, minlength=n * _CODES).reshape(n, _CODES)
    text, code = marks[:, 3:].nonzero()

    keys = np.concatenate([keys, edges.ravel(), rows.take(text) | code.astype(np.uint32)])
    keys.sort()
    keys = np.concatenate([keys[:1], keys[1:].compress(keys[1:] != keys[:-1])])
    present = Present((keys & np.uint32(BUCKETS - 1)).view(np.int32), keys.searchsorted(rows).astype(np.int32))

    counts = np.empty((n, COUNTS))
    counts[:, 0] = list(map(len, texts))
    counts[:, 1] = words - 1
    counts[:, 2:] = marks @ _CLASSES
    return present, counts


def _words(raw: bytes) -> tuple[Integers, Integers]:
    """Where each word starts, and its bucket."""
    folded = raw.translate(_FOLD)
    byte = np.frombuffer(folded, np.uint8)
    in_word = byte.astype(bool)
    opens = in_word[1:] > in_word[:-1]
    wide = not folded.isascii()
    if wide:
        opens |= byte[1:] >= 0xE0
    starts = opens.nonzero()[0]
    # Eight bytes from each start, as one integer, then cut at the first zero byte.
    word = np.ndarray(len(folded) - 8, "<u8", folded, 1, (1,))[starts]
    zero = (word - _ONES) & ~word & _HIGHS
    word &= zero - _ONE
    if wide:
        word[(word.astype(np.uint8) >= 0xE0).nonzero()[0]] &= np.uint64(2**48 - 1)
    word *= _MIX
    word >>= _SHIFT
    return starts, word.astype(np.uint32)
