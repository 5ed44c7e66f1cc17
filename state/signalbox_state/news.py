"""Fast evidence: running totals and outages, which shards tell each other about once a second."""

from collections.abc import Iterable, Sequence
from enum import IntEnum, auto

import numpy as np
from msgspec import Struct

from signalbox_state.arrays import Floats


class Total(IntEnum):
    """The rows of a tally. Each is a sum over all time, for each model."""

    REQUESTS = 0
    RESERVED_USD = auto()  # predicted at decision time
    SETTLED_USD = auto()  # the part of that whose real cost has come
    SPENT_USD = auto()  # that real cost
    SURPRISE_USD2 = auto()  # its squared difference from the prediction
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


class Outage(Struct, frozen=True, gc=False):
    """A model is out before `until`, then on probation unless it was `cleared` since. Merged by taking maxima."""

    until: float = 0.0
    cleared: float = 0.0
    cooldown_s: float = 0.0

    @property
    def is_open(self) -> bool:
        return self.cleared < self.until

    def __or__(self, other: "Outage") -> "Outage":
        until, cooldown_s = max((self.until, self.cooldown_s), (other.until, other.cooldown_s))
        return Outage(until, max(self.cleared, other.cleared), cooldown_s)


class News(Struct, frozen=True):
    models: tuple[str, ...]
    tally: Floats  # (totals, models)
    outages: dict[str, Outage]


def aligned(columns: Floats, models: Sequence[str], wanted: Sequence[str]) -> Floats:
    """`columns`, one for each of `models`, laid out for `wanted`, with zeros for a model that has none."""
    if models == wanted:
        return columns
    index = {model: i for i, model in enumerate(models)}
    return np.column_stack([columns, np.zeros(len(columns))])[:, [index.get(model, -1) for model in wanted]]


def merged_outages(parts: Iterable[dict[str, Outage]]) -> dict[str, Outage]:
    outages: dict[str, Outage] = {}
    for part in parts:
        for model, outage in part.items():
            outages[model] = outages.get(model, outage) | outage
    return outages


def merged(parts: Sequence[News]) -> News:
    models = tuple(dict.fromkeys(model for part in parts for model in part.models))
    tally = sum((aligned(part.tally, part.models, models) for part in parts), np.zeros((len(Total), len(models))))
    return News(models, tally, merged_outages(part.outages for part in parts))
