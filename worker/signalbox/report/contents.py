"""A report's contents, as `--json` prints them. A part that the data cannot support is null or empty."""

from typing import Literal

from msgspec import Struct

from signalbox.audit.pooling import PoolRow
from signalbox.intervals import Interval


class Point(Struct):
    """A policy's means for each request."""

    name: str
    quality: float | None
    cost_usd: float | None
    latency_s: float | None
    share: float | None = None


class Comparison(Struct):
    """Regret is the baseline's utility less the router's, paired by request. A win is a regret of at most 0."""

    baseline: str
    requests: int
    regret: Interval
    win_rate: Interval


class Slice(Struct, rename={"lambda_": "lambda"}):
    lambda_: float
    router: Point
    utility: float
    oracle_utility: float
    best: Comparison
    baselines: list[Comparison]
    by_task: dict[str, Comparison]


class Saving(Struct):
    """The share of `model`'s cost that routing saves at that model's quality."""

    model: str
    share: Interval


class TwoModels(Struct):
    """RouteLLM's measures: the mean share of the quality gap recovered, and the strong calls for 50% and 80%."""

    strong: str
    weak: str
    apgr: float
    cpt_50: float
    cpt_80: float


class ControlIndex(Struct):
    """CEI: the mean of its four parts, or of three if the radius never moved."""

    cei: float | None
    deferral: float | None
    deferral_auroc: float | None
    calibration: float | None
    stability: float | None
    compliance: float
    flagged: float


class Control(Struct):
    steps: int
    shrinks: int
    expansions: int
    radius_min: float
    radius_mean: float
    radius_max: float


class Timeline(Struct):
    """Consecutive parts of the stream, each ending at that number of requests."""

    requests: list[int]
    regret: list[float | None]
    shares: dict[str, list[float]]
    radius: list[float]


class GatedPool(Struct):
    pool: PoolRow
    gate: float
    rsi_env: float


class TenantLine(Struct):
    """`tenant` is null for the requests that named none."""

    tenant: str | None
    requests: int = 0
    refused: int = 0
    billed_usd: float = 0.0
    reserved_usd: float = 0.0


class Spend(Struct):
    """The ledger. Bills cover every attempt, matched or not. What is reserved is predicted, and has had no bill."""

    billed_usd: float
    reserved_usd: float
    by_model: dict[str, float]
    by_tenant: list[TenantLine]


QualitySource = Literal["grades", "comparisons", "judge", "history"]
"""Grades of served answers, comparisons, comparisons that a model graded, or the held-out rows of a history."""


class Range(Struct):
    """An estimate with its 95% interval."""

    low: float
    estimate: float
    high: float


class Shadow(Struct):
    """What the router predicts would have happened, had shadow mode been off."""

    requests: int
    saved_usd: float
    moved_share: float
    quality_loss: float
    quality_change: Range | None = None  # as comparisons measure it


class Savings(Struct, kw_only=True):
    """Routing against the baseline, which is `model`. The mappings split the saving before `comparisons_usd`."""

    model: str
    max_quality_loss: float
    spent_usd: float
    saved_usd: Range
    quality_change: Range | None  # None without the grades to tell
    quality_source: QualitySource | None = None
    recent_quality_change: Range | None = None  # over the last thousand or two grades and comparisons
    is_at_risk: bool = False
    moved_share: float
    grades: int
    comparisons: int = 0
    comparisons_usd: float = 0.0  # with their judge. `saved_usd` is net of it.
    more_grades_needed: int | None = None
    by_model: dict[str, float] = {}
    by_tenant: dict[str, float] = {}
    by_week: dict[str, float] = {}
    shadow: Shadow | None = None


class Checks(Struct, kw_only=True):
    """The requests that a cascade put to more than one model."""

    requests: int
    discarded_usd: float  # for the answers that were not kept. It is part of what was spent.
    added_s: float  # the mean wait for those


class Report(Struct, kw_only=True):
    title: str
    notes: list[str]
    requests: int
    router: Point
    models: list[Point]
    regret_is: str
    timeline: Timeline
    control_index: ControlIndex
    control: Control
    reliability: list[tuple[float, float]]  # mean uncertainty and mean |regret|, in ten quantile bins
    answer_reliability: list[tuple[float, float]] = []  # the quality that answers' RSI foretold, and their grades
    checks: Checks | None = None
    decision_rsi: dict[str, float]
    pools: list[GatedPool]
    feedback: dict[str, int]
    savings: Savings | None = None
    spend: Spend | None = None
    overridden: int = 0  # decisions that came too late, so that the caller used its own fallback
    frontier: list[Point] = []
    saving: Saving | None = None
    slices: list[Slice] = []
    two_models: TwoModels | None = None
