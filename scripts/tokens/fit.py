"""Choosing the weights of pairs of byte classes, and writing them as a module."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from scripts.tokens.corpus import CHINESE, PROSE, REPEATED, Sample
from signalbox.core.features.byte_classes import CLASS_OF_BYTE, CLASSES, GROUPS
from signalbox.core.features.tokens import STEPS_PER_TOKEN
from signalbox.core.features.words import respelled

DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
SMOOTHING = 0.05
"""The pull of a weight to the mean of its group. Less fits the samples better, and other texts worse."""
MOST_OVER_PROSE = 1.25
"""How far the bound on prose may exceed the lowest count. The promise is 1.35, and the rest is for unseen texts."""
STRICTNESS = 300.0
"""How much more a bound that is too low costs than one that is loose. More would make it looser on all texts."""
LARGE_VOCABULARIES_ONLY = ["other scripts", "other Latin scripts", "emoji and symbols", "runs of one character"]
"""A vocabulary made for English spells these out byte by byte. A bound for it would refuse what other models take."""

_GROUP = np.repeat(np.arange(len(GROUPS)), [len(group) for group in GROUPS.values()])
_GROUP_OF_PAIR = (_GROUP[:, None] * len(GROUPS) + _GROUP).ravel()
_SMALL_BLANK, _CAPITAL_BLANK = CLASS_OF_BYTE[0xFE:]
_WITHIN_A_WORD = np.ravel_multi_index(
    ([_SMALL_BLANK, _CAPITAL_BLANK, _CAPITAL_BLANK], [_SMALL_BLANK, _SMALL_BLANK, _CAPITAL_BLANK]), (len(CLASSES),) * 2
)

ALWAYS_APART = {
    "small": ("space", "break", "digit", "mark"),
    "capital": ("space", "break", "digit", "mark"),
    "blank": ("space", "break", "digit", "mark", "small", "capital"),  # An uncommon word is a token more.
    "digit": ("space", "break", "small", "capital", "blank", "mark"),
    "mark": ("space", "digit"),
    "space": ("digit",),
    "break": ("small", "capital", "blank", "digit"),
}
"""Tokenizers split text between these groups before they look anything up, so such a pair weighs a token or more."""
MAY_BE_FREE = {
    "space": ("small", "capital", "blank", "mark"),
    "small": ("small", "blank"),
    "capital": ("small", "blank"),
    "blank": ("blank",),
    "mark": ("small", "blank"),
}
"""Other pairs weigh at least a step."""
SLOW_RUNS = {"break": ("break",)}
"""A token holds only about 16 tabs or line breaks, so these weigh two steps or more."""
DOUBLED_LETTER = STEPS_PER_TOKEN / 4
"""The least for a small letter after itself. Doubled letters are free in words, but a long run of one is not."""

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def tables(training: Sequence[Sample], real: np.ndarray) -> dict[str, np.ndarray]:
    """The weights, by name. `real` is (samples, 3), with the small vocabulary last."""
    texts, kinds = [sample.text.encode() for sample in training], np.array([sample.kind for sample in training])
    large, is_prose, is_repeated = real[:, :2], np.char.startswith(kinds, PROSE), np.char.endswith(kinds, REPEATED)
    highest = _aims(kinds, real)
    ceiling = np.where(is_prose, MOST_OVER_PROSE * large.min(1), 1e9)
    # Most requests are prose, so it counts for more.
    importance = np.where(is_prose, 5.0, 1.0)
    # Without knowing words, no weights can bound every single sentence.
    plain, counts = pair_counts(texts), np.where(is_repeated, 0.1 * is_prose, 1.0)
    by_words = pair_counts([respelled(text) for text in texts])
    return {
        "ESTIMATE": weights(plain, estimate_loss(large.mean(1), np.where(counts == 0, 0.0, importance))),
        "BOUND": weights(plain, bound_loss(highest, ceiling, importance * counts, STRICTNESS * counts)),
        "RESPELLED_BOUND": weights(by_words, bound_loss(highest, ceiling, importance, np.full(len(texts), STRICTNESS))),
    }


def _aims(kinds: np.ndarray, real: np.ndarray) -> np.ndarray:
    """What the bound should reach on each sample. The margins are wider where unseen texts stray further."""
    large, small = real[:, :2].max(1), real[:, 2]
    aims = np.where(np.isin(kinds, LARGE_VOCABULARIES_ONLY), 1.1 * large, 1.02 * real.max(1))
    aims = np.where(kinds == PROSE + REPEATED, 1.06 * large, aims)
    aims = np.where(kinds == CHINESE, 1.1 * real.max(1), aims)
    return np.where(kinds == CHINESE + REPEATED, np.maximum(1.25 * large, small), aims)


def pair_counts(texts: Sequence[bytes]) -> csr_array:
    """(texts, pairs of classes)."""
    rows = []
    for text in texts:
        classes = np.take(CLASS_OF_BYTE, np.frombuffer(b" " + text + b" ", np.uint8))
        rows.append(np.bincount(classes[:-1] * len(CLASSES) + classes[1:], minlength=len(CLASSES) ** 2))
    return csr_array(np.array(rows, np.float32)).astype(float)


def estimate_loss(tokens: np.ndarray, importance: np.ndarray) -> Loss:
    def loss(predicted: np.ndarray) -> tuple[float, np.ndarray]:
        error = np.log(predicted / tokens)
        return importance @ error**2, 2 * importance * error / predicted

    return loss


def bound_loss(highest: np.ndarray, ceiling: np.ndarray, importance: np.ndarray, strictness: np.ndarray) -> Loss:
    """A loose bound costs by `importance`. One under `highest` or over `ceiling` costs by `strictness` too."""

    def loss(predicted: np.ndarray) -> tuple[float, np.ndarray]:
        error = np.log(predicted / highest)
        under, over = np.minimum(error, 0), np.maximum(np.log(predicted / ceiling), 0)
        value = importance @ error**2 + strictness @ (under + over) ** 2
        return value, 2 * (importance * error + strictness * (under + over)) / predicted

    return loss


def _least_steps() -> np.ndarray:
    names, least = list(GROUPS), np.ones((len(GROUPS), len(GROUPS)))
    for rule, steps in (ALWAYS_APART, STEPS_PER_TOKEN), (MAY_BE_FREE, 0), (SLOW_RUNS, 2):
        for first, seconds in rule.items():
            least[names.index(first), [names.index(second) for second in seconds]] = steps
    doubled = np.diag(np.where(np.equal(_GROUP, names.index("small")), DOUBLED_LETTER, 1))
    return np.maximum(least.ravel()[_GROUP_OF_PAIR], doubled.ravel())


def weights(pairs: csr_array, loss: Loss) -> np.ndarray:
    """(classes, classes), in whole steps."""
    sizes = np.bincount(_GROUP_OF_PAIR)
    # Common pairs take smaller steps, or the search would crawl.
    scale = 1 / np.sqrt(((pairs / pairs.sum(1)[:, None]) ** 2).sum(0) * 100 + SMOOTHING)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        flat = scaled * scale
        value, slope = loss(pairs @ flat)
        apart = flat - (np.bincount(_GROUP_OF_PAIR, flat) / sizes)[_GROUP_OF_PAIR]
        return value + SMOOTHING * apart @ apart, (pairs.T @ slope + 2 * SMOOTHING * apart) * scale

    lowest, highest = _least_steps(), np.full(len(scale), len(DIGITS) - 1.0)
    lowest[_WITHIN_A_WORD] = highest[_WITHIN_A_WORD] = 0  # A common word is one token, however long it is.
    steps, commonest_first = np.clip(5.0, lowest, highest), np.argsort(scale)
    # Rounding a common pair moves every count, so those are rounded first, and the rest are fitted around them.
    for rounded in 10, 40, 160, len(scale):
        unit = STEPS_PER_TOKEN * scale
        bounds = np.column_stack([lowest / unit, highest / unit])
        steps = minimize(objective, steps / unit, jac=True, bounds=bounds, options={"maxiter": 500}).x * unit
        fixed = commonest_first[:rounded]
        lowest[fixed] = highest[fixed] = steps[fixed] = np.rint(steps[fixed])
    return steps.astype(int).reshape(len(CLASSES), -1)


def module(tables: dict[str, np.ndarray]) -> str:
    head = '''"""Written by `python -m scripts.bench_tokens --fit`. Do not edit.

A row is the class of a byte and a column that of the next, both in the order of `byte_classes.CLASSES`.
"""
'''
    for name, table in tables.items():
        rows = "\n".join("".join(DIGITS[step] for step in row) for row in table)
        head += f'\n{name} = """\n{rows}\n"""\n'
    return head
