"""What is known about moving traffic off a baseline: pairs from a fit, and the plan that live grades keep."""

from enum import IntEnum, auto

from msgspec import Struct

from signalbox_state.arrays import Features, Floats

SAMPLE = 256
"""The requests on which the allowance is priced. More give a steadier price, and take longer at each stride."""


class Trial(IntEnum):
    """Weighted sums for each challenger. `signalbox.core.baseline.trials` says how they are weighted and read."""

    MOVED_REQUESTS = 0
    KEPT_REQUESTS = auto()
    MOVED_GRADES = auto()
    KEPT_GRADES = auto()
    MOVED_COMPLAINTS = auto()
    KEPT_COMPLAINTS = auto()
    SQUARED_COMPLAINTS = auto()  # of both sides
    MOVED_TILT = auto()  # the loss that was predicted beyond the usual
    COMPARISONS = auto()  # From here on they are not weighted.
    VERDICTS = auto()  # comparisons that told whether the answers agree
    DIFFERED = auto()
    PAIRS_GRADED = auto()  # of those that differed
    PAIR_LOSS = auto()
    PAIR_SQUARES = auto()
    PAIR_TILT = auto()
    JUDGE_USD = auto()
    SETBACKS = auto()  # comparisons whose answers differed, unless the challenger's was graded better
    GRADES = auto()  # From here on they are about each model's own answers, and so the baseline has them too.
    COMPLAINTS = auto()
    SUSPICION = auto()  # the evidence that it has broken; only what a stride adds is read


class Pairs(Struct, frozen=True):
    """How each two models compared on the history's rows that grade both, so that any of them can be the baseline."""

    models: tuple[str, ...]
    sums: Floats  # (3, models, models): the count, sum and sum of squares of the differences, out of fold
    features: Features  # A sample of the history's requests stands in for traffic until there is some.
    tokens: Floats

    def count_with(self, model: str) -> float:
        """The pairs that this model is part of."""
        place = self.models.index(model)
        return float(self.sums[0, place].sum() - self.sums[0, place, place])


class Bench(Struct, frozen=True):
    """(roster,) each: which models are thought to be broken. `signalbox.core.baseline.alarms` keeps it."""

    suspicion: Floats
    latest: Floats  # (grades, roster): the evidence in each of the last few grades
    term: Floats  # the grades that its last alarm deserved, or 0 if it has been cleared since
    rest: Floats  # those that remain
    reach: Floats  # the share of traffic that may move again after them, if they are only a pause


class Slopes(Struct, frozen=True):
    """What this shard's comparisons have taught of where each model loses."""

    weights: Floats  # (1 + WIDTH, roster)
    centre: Floats  # (1 + WIDTH,): the mean of the compared requests
    pairs: Floats  # (roster,)


class Plan(Struct, frozen=True):
    baseline: str
    lasting: Floats  # (Trial, roster): of all shards, fading slowly
    recent: Floats  # the same, fading fast
    drops: Floats  # (roster,): the quality that each model has lost lately
    bench: Bench
    reach: float  # the greatest share of requests that may be moved
    slopes: Slopes | None = None  # None until a comparison is made under the present encoder
    grades: float = 0.0  # since the reach last moved; below 0 while it is held after a shock
    overdraft: float = 0.0  # the loss that this shard's decisions were charged beyond their allowance; below 0 if less
