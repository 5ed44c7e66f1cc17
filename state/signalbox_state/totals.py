"""Running totals for each model. They are sums over all time, so those of several shards simply add."""

from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np

from signalbox_state.arrays import Floats


class Total(IntEnum):
    """The rows of a (totals, models) array. Their order is part of the stored format: add new ones at the end."""

    REQUESTS = 0
    RESERVED_USD = auto()  # predicted at decision time, and not yet replaced by a bill
    REPLACED_USD = auto()  # predictions that a bill has replaced
    REPLACING_USD = auto()  # those bills, with an absurd one cut down
    SURPRISE_USD2 = auto()  # their squared differences from the predictions
    SIGNALS = auto()
    QUALITIES = auto()
    LEVEL_FIT = auto()  # residual * prediction / noise
    LEVEL_MASS = auto()  # prediction^2 / noise
    TOKENS_WEIGHT = auto()
    LATENCY_WEIGHT = auto()
    TOKENS_RATIO = auto()  # actual / predicted
    LATENCY_RATIO = auto()
    INPUT_ESTIMATED = auto()
    INPUT_COUNTED = auto()
    ATTEMPTS = auto()
    FAILURES = auto()
    LENS_SIGNALS = auto()
    LENS_WEIGHT = auto()
    LENS_U = auto()
    LENS_U2 = auto()
    BILLED_USD = auto()  # all that the ledger has charged
    COMPARED_BILLS = auto()  # calls with both token counts and a reported cost
    LISTED_USD = auto()  # what those would have cost at the declared prices
    REPORTED_USD = auto()  # what they did cost
    CACHE_EXPECTED = auto()  # input tokens that the model had seen before
    CACHE_COUNTED = auto()  # those that it billed as cached
    TOKENS_SEEN = auto()  # From here on: the count, and sums of the logs, their squares and their predictions.
    LATENCY_SEEN = auto()
    TOKENS_LOG = auto()
    LATENCY_LOG = auto()
    TOKENS_LOG2 = auto()
    LATENCY_LOG2 = auto()
    TOKENS_PREDICTED = auto()
    LATENCY_PREDICTED = auto()
    MOVED_REQUESTS = auto()  # From here on: the rows of `Trial`, in its order.
    KEPT_REQUESTS = auto()
    MOVED_GRADES = auto()
    KEPT_GRADES = auto()
    MOVED_COMPLAINTS = auto()
    KEPT_COMPLAINTS = auto()
    SQUARED_COMPLAINTS = auto()
    MOVED_TILT = auto()
    COMPARISONS = auto()
    VERDICTS = auto()
    DIFFERED = auto()
    PAIRS_GRADED = auto()
    PAIR_LOSS = auto()
    PAIR_SQUARES = auto()
    PAIR_TILT = auto()
    JUDGE_USD = auto()
    SETBACKS = auto()
    GRADES = auto()
    COMPLAINTS = auto()
    SUSPICION = auto()
    APPRAISED = auto()  # answers whose terms were told
    FLAWED = auto()


TRIALS = slice(Total.MOVED_REQUESTS, Total.SUSPICION + 1)


def both(tokens_row: Total) -> slice:
    """A row about output tokens, and the next, which says the same about latency."""
    return slice(tokens_row, tokens_row + 2)


def aligned(columns: Floats, models: Sequence[str], wanted: Sequence[str]) -> Floats:
    """`columns`, one for each of `models`, laid out for `wanted`, with zeros for a model that has none."""
    if models == wanted:
        return columns
    index = {model: i for i, model in enumerate(models)}
    padded = np.concatenate([columns, np.zeros((*columns.shape[:-1], 1))], axis=-1)
    return padded[..., [index.get(model, -1) for model in wanted]]
