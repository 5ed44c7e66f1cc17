"""How many tokens a text has, without a tokenizer.

Each pair of neighbouring bytes adds a weight: roughly the chance that a token ends between the two. One table of
weights gives the estimate, and another the upper bound. The bound of a text that is long, or that repeats itself, is
then corrected by the words in a sample of it, which is slower and closer.

docs/requests.md says how close they come.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from signalbox.core.features import token_weights, words
from signalbox.core.features.byte_classes import CLASS_OF_BYTE
from signalbox_state.arrays import Integers

STEPS_PER_TOKEN = 20
"""A weight is one digit in base 36, and this many make a token."""
LONG = 65_536
"""A text of more bytes than this is judged by samples. For a shorter one, it is faster to weigh it all."""
STRETCH, STRETCHES = 32, 512
"""The sample in which pairs are weighed. More stretches are slower, and hardly closer."""
PASSAGE, PASSAGES = 256, 8
"""The sample in which words are looked up."""
SHORT = 512
"""A text of no more bytes than this fills no context window, so its bound is never corrected."""
ECHO = 48
"""A text repeats itself if this many bytes from its middle come again soon. Fewer would slow down ordinary JSON."""
BYTES_AT_ONCE = 12_000
"""Short texts are weighed together in runs of about this size, so that their arrays stay in the cache."""

# The golden ratio spreads the stretches evenly, and never falls into step with the rows of a table.
_PLACES = np.sort(np.arange(STRETCHES) * 0.6180339887498949 % 1)


def _by_pair(rows: str) -> Integers:
    """(65536,): a table by class as one by byte, where a pair of bytes is read as a little-endian integer."""
    by_class = np.array([[int(digit, 36) for digit in row] for row in rows.split()], np.uint32)
    return by_class[np.ix_(CLASS_OF_BYTE, CLASS_OF_BYTE)].T.ravel()


# The two weights are the halves of one integer, so that both take one look-up and one sum.
_WEIGHTS = np.column_stack([_by_pair(token_weights.ESTIMATE), _by_pair(token_weights.BOUND)]).view(np.uint64).ravel()
_RESPELLED = _by_pair(token_weights.RESPELLED_BOUND).astype(np.uint8)


def count(texts: Sequence[bytes]) -> Iterator[tuple[float, float]]:
    """The estimate and the upper bound for each text in UTF-8. Neither depends on the other texts.

    >>> [round(estimate) for estimate, _ in count([b"Where does this train go?", b"17,4.25", b""])]
    [6, 6, 0]
    """
    sizes, steps = list(map(len, texts)), []
    start = bytes_in_run = 0
    for end, size in enumerate(sizes, 1):
        bytes_in_run += size
        if size > LONG:
            steps += _weighed(texts[start : end - 1]) + _sampled(texts[end - 1])
            start, bytes_in_run = end, 0
        elif bytes_in_run > BYTES_AT_ONCE:
            steps += _weighed(texts[start:end])
            start, bytes_in_run = end, 0
    steps += _weighed(texts[start:])

    for estimate, bound, size, text in zip(steps[::2], steps[1::2], sizes, texts, strict=True):
        if size > SHORT and (size > LONG or _repeats(text)):
            bound *= _correction(text)
            estimate = min(estimate, bound)
        # Common pairs weigh nothing, so without a floor of one step a byte a text of only those would be free.
        estimate = estimate if estimate > size else size
        bound = bound if bound > estimate else estimate
        yield (estimate / STEPS_PER_TOKEN, bound / STEPS_PER_TOKEN) if size else (0.0, 0.0)


def _weighed(texts: Sequence[bytes]) -> list[float]:
    """Two sums for each text, with a space on either side of it: that of its estimate, and that of its bound."""
    if not texts:
        return []
    joined = b" ".join([b"", *texts, b""])
    starts = list(accumulate([len(text) + 1 for text in texts[:-1]], initial=0))
    # No pair is out of range, and wrapping is faster than checking.
    sums = np.add.reduceat(_WEIGHTS.take(_pairs(joined), mode="wrap"), starts)
    return _halves(sums)


def _sampled(text: bytes) -> list[float]:
    stretches = np.ndarray((len(text) - STRETCH, STRETCH), "<u2", text, strides=(1, 1))
    pairs = stretches[(_PLACES * len(stretches)).astype(np.intp)]
    sums = _halves(_WEIGHTS.take(pairs.ravel()).sum(keepdims=True))
    return [steps * len(text) / pairs.size for steps in sums]


def _repeats(text: bytes) -> bool:
    """In such a text the errors on single words add up, where otherwise they would cancel."""
    middle = len(text) // 2
    return text.find(text[middle : middle + ECHO], middle + 1, middle + 1024) >= 0


def _correction(text: bytes) -> float:
    """The bound of a sample by its words, over its bound by its letters."""
    starts = range(0, len(text), max(len(text) // PASSAGES + 1, PASSAGE))
    sample = text if len(text) <= PASSAGE * PASSAGES else b" ".join([_passage(text, start) for start in starts])
    _, by_letters = _weighed([sample])
    by_words = int(_RESPELLED.take(_pairs(b" " + words.respelled(sample) + b" ")).sum())
    return by_words / max(by_letters, len(sample))


def _passage(text: bytes, start: int) -> bytes:
    """Without the words that its ends would cut, which would look uncommon, unless they are most of it."""
    passage = text[start : start + PASSAGE]
    whole_words = passage.partition(b" ")[2].rpartition(b" ")[0]
    return whole_words if len(whole_words) > PASSAGE // 2 else passage


def _pairs(text: bytes) -> Integers:
    return np.ndarray(len(text) - 1, "<u2", text, strides=(1,))


def _halves(sums: Integers) -> list[float]:
    halves: list[float] = sums.view(np.uint32).tolist()
    return halves
