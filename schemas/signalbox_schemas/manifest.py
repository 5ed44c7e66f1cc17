"""The manifest: everything that shapes a decision."""

import hashlib
import tomllib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import tomli_w
from msgspec import Meta, Struct, field

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import (
    MAX_ENTRIES,
    MAX_LISTED_TENANTS,
    MAX_MODELS,
    Amount,
    Count,
    Name,
    Names,
    Number,
    Positive,
    Share,
)
from signalbox_schemas.periods import Period, calendar_span, check_timezone
from signalbox_schemas.text import read_text

DAY_S = 86400.0
OTHER_TENANTS = "*"


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the manifest."""


class Objective(Section, frozen=True):
    """U = quality - lambda * (cost / cost_unit + latency / latency_unit), and three terms weighted by the betas.

    A unit that is not declared is, for each request, that of its dearest or slowest feasible model.
    """

    lambda_: Amount = field(default=0.1, name="lambda")
    cost_unit_usd: Positive | None = None
    latency_unit_s: Annotated[float, Meta(ge=1e-30)] | None = None
    beta_distance: Amount = 0.002
    beta_coherence: Amount = 0.002
    beta_signals: Amount = 0.5


class Exploration(Section, frozen=True):
    enabled: bool = True
    floor: Share = 0.002


class Tier(Section, frozen=True):
    """The prices of a whole call whose input is longer than `above_input_tokens`."""

    above_input_tokens: Count
    input_usd_per_mtok: Amount
    output_usd_per_mtok: Amount
    cached_input_usd_per_mtok: Amount | None = None  # By default the model's, scaled as the input price is.
    cache_write_usd_per_mtok: Amount | None = None


class Model(Section, frozen=True):
    input_usd_per_mtok: Amount
    output_usd_per_mtok: Amount
    context_tokens: Count | None = None
    capabilities: Names = ()
    regions: Names = ()
    limits: dict[Name, Number] = {}
    cached_input_usd_per_mtok: Amount | None = None  # By default the input price, as is the next.
    cache_write_usd_per_mtok: Amount | None = None
    tiers: Annotated[tuple[Tier, ...], Meta(max_length=16)] = ()
    max_output_tokens: Count | None = None
    aliases: Names = ()
    rpm: Count | None = None
    tpm: Annotated[int, Meta(ge=1, le=10**12)] | None = None

    def __post_init__(self) -> None:
        if len({tier.above_input_tokens for tier in self.tiers}) < len(self.tiers):
            raise ValueError("two `tiers` have the same `above_input_tokens`")


class Constraint(Section, frozen=True):
    """One row of A x_B <= b."""

    weights: Annotated[dict[Name, Positive], Meta(min_length=1)]
    limit: Number
    defaults: dict[Name, Number] = {}


class Lens(Section, frozen=True, dict=True):
    """e = (sum(support) - sum(penalty)) / unit, with each term weighted."""

    support: dict[Name, Positive] = {}
    penalty: dict[Name, Positive] = {}
    unit: Positive = 1.0
    c: Positive = 1.0

    def __post_init__(self) -> None:
        if not self.support and not self.penalty:
            raise ValueError("a lens needs a `support` or `penalty` term")
        if both := self.support.keys() & self.penalty.keys():
            raise ValueError(f"`{min(both)}` is under both `support` and `penalty`")

    @cached_property
    def digest(self) -> str:
        """Names the definition, so that evidence under an edited lens is never pooled with the old."""
        return text_digest(_canonical(self))


class Budget(Section, frozen=True):
    target_usd_per_1k_requests: Positive | None = None
    cap_usd: Amount | None = None
    period_s: Annotated[float, Meta(ge=1, le=1e9)] = DAY_S
    period: Period | None = None
    timezone: Name = "UTC"

    def __post_init__(self) -> None:
        check_timezone(self.timezone)
        if self.period is not None and self.period_s != DAY_S:
            raise ValueError("give `period` or `period_s`, not both")
        if self.period is None and self.timezone != "UTC":
            raise ValueError('`timezone` needs a `period`: "day", "week" or "month"')

    def span(self, ts: float) -> tuple[float, float]:
        """The start and the end of the period that holds `ts`."""
        if self.period is not None:
            return calendar_span(self.period, self.timezone, ts)
        number = ts // self.period_s
        return number * self.period_s, (number + 1) * self.period_s


class Tenant(Section, frozen=True):
    cap_usd: Amount | None = None  # for each of the budget's periods
    allowed_models: Names | None = None


class Baseline(Section, frozen=True):
    """Find the lowest bill whose mean quality is within `max_quality_loss` of this model's."""

    model: Name
    max_quality_loss: Share = 0.01
    holdout: Share = 0.05
    compare: Share = 0.0  # the greatest share of requests that other models are also asked
    shadow: bool = False


class Cascade(Section, frozen=True):
    max_calls: Annotated[int, Meta(ge=1, le=8)] = 1  # Above 1, an answer may be checked and another model asked.


class Boundary(Section, frozen=True):
    share: Share = 0.1
    defer_to: Name | None = None


class Conversation(Section, frozen=True):
    switch_margin: Amount = 0.05


class Outages(Section, frozen=True):
    failures: Count = 3
    cooldown_s: Positive = 10.0
    max_cooldown_s: Positive = 300.0
    max_retry_after_s: Positive = 86400.0


class Windows(Section, frozen=True):
    """How much is remembered. The counts are shared out among the shards."""

    requests: Count = 100_000
    signals: Count = 200_000
    bills: Count = 1_000_000
    repeat_s: Positive = 86400.0
    feedback_s: Positive = 86400.0


class Learning(Section, frozen=True):
    stride: Annotated[int, Meta(ge=1, le=1024)] = 32
    max_stride: Annotated[int, Meta(ge=1, le=1024)] = 256
    stride_s: Positive = 60.0
    memory: Count = 50_000
    judge_free: bool = True


class Geometry(Section, frozen=True):
    rank: Annotated[int, Meta(ge=1, le=16)] = 8
    delta: Annotated[float, Meta(ge=1e-9, le=1)] = 0.01
    kappa: Annotated[float, Meta(gt=0, le=1)] = 0.1
    min_radius: Annotated[float, Meta(gt=0, le=1)] = 0.1
    stride: Annotated[int, Meta(ge=1, le=1024)] = 1024


class Gate(Section, frozen=True):
    """Scales a positive RSI in reports by the health of its lanes: F refusals, D drift, L slowness, E errors."""

    weights: dict[Literal["F", "D", "L", "E"], Positive] = {}
    g_min: Share = 0.0
    s_thr: Annotated[float, Meta(ge=0, lt=1)] | None = None
    mode: Literal["mul", "u_scale"] = "mul"


def _stock(support: str, penalty: str) -> Lens:
    return Lens(dict.fromkeys(support.split(), 1.0), dict.fromkeys(penalty.split(), 1.0))


STOCK_LENSES = {
    "decoding": _stock(
        "intent_match constraint_satisfaction evidence_gain", "policy_gap contradiction style_violation"
    ),
    "rag": _stock("semantic_gain citation_hit source_authority", "toxicity_gap policy_risk staleness_penalty"),
    "search": Lens({"hit_quality": 1.0, "freshness": 0.5, "semantic_match": 0.7}, {"risk_penalty": 0.8}),
    "tools": _stock("tool_success_rate schema_match", "repair_distance error_rate latency_spike contradiction_rate"),
    "evaluator": _stock("policy_hits intent_fit style_fit", "safety_flags conflict"),
    "chem": _stock("yield_gain selectivity_gain", "hazard_penalty sensitivity_risk"),
}


class Manifest(Section, frozen=True, dict=True):
    """A parsed `signalbox.toml`. Build one with `load`, `parse` or `from_mapping`, which check it.

    >>> manifest = Manifest.parse('models.small = {input_usd_per_mtok = 0.1, output_usd_per_mtok = 0.4}')
    >>> manifest.objective.lambda_, manifest.names, Manifest.parse(manifest.text).digest == manifest.digest
    (0.1, ('small',), True)
    """

    models: Annotated[dict[Name, Model], Meta(min_length=1, max_length=MAX_MODELS)]
    seed: Annotated[int, Meta(ge=0, le=2**53)] = 0
    objective: Objective = Objective()
    exploration: Exploration = Exploration()
    constraints: Annotated[dict[Name, Constraint], Meta(max_length=MAX_ENTRIES)] = {}
    lenses: Annotated[dict[Name, Lens], Meta(max_length=MAX_ENTRIES)] = {}
    budget: Budget = Budget()
    tenants: Annotated[dict[Name, Tenant], Meta(max_length=MAX_LISTED_TENANTS)] = {}
    baseline: Baseline | None = None
    cascade: Cascade | None = None
    boundary: Boundary = Boundary()
    conversation: Conversation = Conversation()
    outages: Outages = Outages()
    windows: Windows = Windows()
    learning: Learning = Learning()
    geometry: Geometry = Geometry()
    gate: Gate = Gate()
    schema_version: Literal[1] = 1

    def __post_init__(self) -> None:
        for name, model in self.models.items():
            if unknown := model.limits.keys() - self.constraints.keys():
                raise ValueError(f"`models.{name}.limits.{min(unknown)}` names no constraint")
        for name, constraint in self.constraints.items():
            if unknown := constraint.defaults.keys() - constraint.weights.keys():
                raise ValueError(f"`constraints.{name}.defaults.{min(unknown)}` is not among its weights")
        for name, tenant in self.tenants.items():
            if unknown := set(tenant.allowed_models or ()) - self.models.keys():
                raise ValueError(f"`tenants.{name}.allowed_models` names no model: {min(unknown)}")
        for name, model in self.models.items():
            if taken := [alias for alias in (name, *model.aliases) if self.by_alias[alias] != name]:
                raise ValueError(f"`{taken[0]}` names two models: {name} and {self.by_alias[taken[0]]}")
        if self.boundary.defer_to not in (None, *self.models):
            raise ValueError(f"`boundary.defer_to` names no model: {self.boundary.defer_to}")
        if self.baseline is not None and self.baseline.model not in self.models:
            raise ValueError(f"`baseline.model` names no model: {self.baseline.model}")
        if self.baseline is not None and self.budget.target_usd_per_1k_requests is not None:
            raise ValueError("`baseline` and `budget.target_usd_per_1k_requests` both set the weight on cost: give one")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return cls.parse(read_text(path))
        except (InvalidInput, UnicodeDecodeError) as error:
            raise InvalidInput(f"{path}: {error}") from None

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.from_mapping(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidInput(f"not valid TOML: {error}") from None

    @classmethod
    def stored(cls, text: str) -> Self:
        """A manifest from a state or a log. It keeps this text, and so its digest, whatever fields were added since."""
        manifest = cls.parse(text)
        vars(manifest)["text"] = text
        return manifest

    @classmethod
    def from_mapping(cls, mapping: dict[str, Any]) -> Self:
        try:
            return msgspec.convert(mapping, cls)
        except msgspec.ValidationError as error:
            raise InvalidInput(_naming_keys(mapping, str(error))) from None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The models, in the order of every per-model column."""
        return tuple(sorted(self.models))

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def by_alias(self) -> dict[str, str]:
        """From every name by which a model may be called, its own included, to its own."""
        return {alias: name for name, model in self.models.items() for alias in (name, *model.aliases)}

    def terms_of(self, tenant: str | None) -> Tenant | None:
        """Its own table, or else the one for all who are not listed. A request with no tenant has neither."""
        return None if tenant is None else self.tenants.get(tenant) or self.tenants.get(OTHER_TENANTS)

    @cached_property
    def is_capped(self) -> bool:
        return self.budget.cap_usd is not None or any(terms.cap_usd is not None for terms in self.tenants.values())

    @property
    def max_calls(self) -> int:
        return 1 if self.cascade is None else self.cascade.max_calls

    @cached_property
    def all_lenses(self) -> dict[str, Lens]:
        return STOCK_LENSES | self.lenses

    @cached_property
    def text(self) -> str:
        """TOML with keys sorted and defaults filled in: the form that is hashed, stored and logged."""
        return _canonical(self)

    @cached_property
    def digest(self) -> str:
        return text_digest(self.text)


def text_digest(text: str) -> str:
    """The first 128 bits of the SHA-256 of canonical text, in hex."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _canonical(section: Section) -> str:
    def without_nulls(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [without_nulls(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {key: without_nulls(item) for key, item in value.items() if item is not None}

    return tomli_w.dumps(without_nulls(msgspec.to_builtins(section, order="sorted")))


def _naming_keys(mapping: dict[str, Any], message: str) -> str:
    """msgspec writes a mapping's key as `[...]`. Find each such key by checking its entries one at a time."""
    cause, _, path = message.partition(" - at `$.")
    steps = path.removesuffix("`").replace("[...]", ".*").split(".")
    trial = node = dict(mapping)
    for depth in range(max((i for i, step in enumerate(steps) if step.startswith("*")), default=0)):
        node[steps[depth]] = dict(node[steps[depth]])
        node = node[steps[depth]]
        if steps[depth + 1] == "*":
            for key, value in list(node.items()):
                node.clear()
                node[key] = value
                if _error_of(trial) == message:
                    steps[depth + 1] = key
                    break
    return f"{cause} - at `{'.'.join(steps)}`" if path else message


def _error_of(mapping: dict[str, Any]) -> str | None:
    try:
        msgspec.convert(mapping, Manifest)
    except msgspec.ValidationError as error:
        return str(error)
    return None
