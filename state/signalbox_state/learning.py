"""What a shard has learned, and what is waiting to be. `signalbox.core.learning` is the only writer."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct, field

from signalbox_state.arrays import Floats, Integers, Rows
from signalbox_state.lessons import Lessons
from signalbox_state.plan import Plan
from signalbox_state.prior import Geometry, Prior
from signalbox_state.sums import EXAMPLE, Sums, folded


class Feedback(Struct, array_like=True, gc=False):
    """What one signal says that was not known before, as numbers. It is learned from when the stride ends."""

    model: int  # in the roster
    request: int = -1  # its place in the window, which is thinned only when no feedback is waiting
    count: float = 1.0  # -1 takes back a quality that a further vote has changed
    is_counted: bool = False  # It came before its request, and all that needs no request was learned then.
    quality: float | None = None
    latency_s: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    cached_tokens: float | None = None
    cost_usd: float | None = None  # which implies the output tokens, where they are not given
    reported_usd: float | None = None  # These two compare a bill with its tokens at the declared prices.
    listed_usd: float | None = None
    billed_usd: float = 0.0  # These two are its change to the ledger.
    reserved_usd: float = 0.0
    failed: float | None = None
    u: float | None = None  # lens evidence
    weight: float = 0.0
    is_comparison: bool = False  # It is the first word of a call that was made to compare.
    differs: bool | None = None  # from the answer that was served
    lead: float | None = None  # the quality of the answer that was served, less this one's
    judge_usd: float = 0.0
    is_flawed: bool | None = None  # by its terms
    is_checked: bool = False  # It is a grade from a cascade, and the next two are about its answer.
    lift: float | None = 0.0  # the part of it that the terms foretold; None if other answers had a part in selecting it
    charged: float | None = None  # to the allowance, if this is the answer that was kept
    overcharge: float = 0.0  # what a cascade's last step charged the allowance, beyond what its decision had


class Marks(Struct):
    """The serial number of the first request since each of these."""

    stride_from: int = 0
    step_from: int = 0
    features_from: int = 0  # the present encoder
    prices_from: int = 0
    baseline_from: int = 0
    step_at: int = 128  # not a past one: where the geometry next moves
    waiting_since: float = 0.0  # the times of the first and the last feedback that is waiting
    waiting_until: float = 0.0


class Pace(Struct, frozen=True):
    """The budget controller."""

    spend_usd: float = 0.0
    debt: float = 0.0  # overspend, in requests' worth
    integral: float = 0.0
    horizon: float = 0.0


PULSE_ROWS = 8


class Trends(Struct, frozen=True):
    """What is learned quickly, from all shards' totals. It changes at each stride."""

    roster: tuple[str, ...]  # every model that was ever declared; only appended to
    own: Floats  # (totals, roster)
    others: Floats  # (totals, roster): as last adopted
    recent: Floats  # (totals, roster): of all shards, fading
    levels: Floats  # (levels, roster): the chance that a model's quality is at each level
    joined_after: Floats  # (roster,): the qualities that had been heard when each model was added
    unanswered: Floats  # (3,): requests since the last quality, lens evidence and signal of any kind
    pulse: Floats  # (PULSE_ROWS, 2, roster): the last few lengths and latencies; all 0 before any
    versions: tuple[int, ...] = ()
    pace: Pace = Pace()
    # Outcomes since the last step of the metric: the request's place, the model, and how far above expectation.
    judged: Integers = field(default_factory=lambda: np.zeros((2, 0), np.int64))
    verdicts: Floats = field(default_factory=lambda: np.zeros(0))
    plan: Plan | None = None  # None with no baseline, and until the first stride under one
    flaws: Floats | None = None  # (3, roster): recent flawed answers, sound ones and an alarm; None before any terms


@dataclass
class Learning:
    prior: Prior
    marks: Marks
    waiting: list[Feedback]
    trends: Trends
    geometry: Geometry
    sums: Sums  # this shard's own
    examples: list[Rows]  # not yet folded into the sums
    lessons: Lessons  # this shard's own

    def unfolded(self) -> Rows:
        return np.concatenate(self.examples) if self.examples else np.zeros(0, EXAMPLE)

    def fold(self, memory: float) -> None:
        self.sums, self.examples = folded(self.sums, self.unfolded(), self.trends.roster, memory), []
