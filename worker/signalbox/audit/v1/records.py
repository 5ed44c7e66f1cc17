"""The records of version 1, with their fields in the order in which they were hashed. Never change them."""

from typing import Literal

from msgspec import Struct, field


class Detail(Struct, forbid_unknown_fields=True, gc=False):
    """A group of fields inside a record."""


class Constraints(Detail, omit_defaults=True):
    attributes: dict[str, float] | None = None
    requires: tuple[str, ...] | None = None
    region: str | None = None
    allowed_models: tuple[str, ...] | None = None
    max_cost_usd: float | None = None
    max_latency_s: float | None = None
    deadline_ts: float | None = None
    previous_model: str | None = None
    lambda_: float | None = field(default=None, name="lambda")


class Weights(Detail):
    per_usd: float
    per_s: float
    distance: float
    coherence: float
    signals: float


class Candidates(Detail):
    models: tuple[str, ...]
    failure_rate: tuple[float, ...]
    signals: tuple[float, ...]
    excluded: dict[str, list[str]]
    quality: list[float]
    cost_usd: list[float]
    cost_high_usd: list[float]
    latency_s: list[float]
    latency_high_s: list[float]
    distance: list[float]
    coherence: list[float]
    utility: list[float]
    doubt: list[float]
    probability: list[float]


class Estimate(Detail):
    quality: float
    quality_low: float
    quality_high: float
    cost_usd: float
    cost_low_usd: float
    cost_high_usd: float
    latency_s: float
    latency_low_s: float
    latency_high_s: float


class Boundary(Detail):
    gap: float
    entropy: float
    uncertainty: float
    risk: float
    threshold: float
    is_boundary: bool


class TrustRegion(Detail):
    radius: float = 1.0
    drift_ema: float = 0.0
    integral: float = 0.0


class Signal(Detail, kw_only=True, tag="signal"):
    quality: float | None = None
    cost_usd: float | None = None
    latency_s: float | None = None
    input_tokens: int | float | None = None
    output_tokens: int | float | None = None
    status: Literal["ok", "error", "timeout", "rate_limited", "refused"] | None = None
    id: str
    model: str
    request_id: str | None = None
    ts: float | None = None
    retry_after_s: float | None = None
    lens: str | None = None
    terms: dict[str, float | bool] | None = None
    weight: float = 1.0
    schema_version: Literal[1] = 1


class Step(Detail):
    eta: float
    kappa: float
    gradient_norm: float
    moved: float
    drift: float
    trust_region: TrustRegion


class PoolTotal(Detail):
    lens: str
    lens_digest: str
    model: str
    count: int
    sum_wu: str
    sum_w: str


class Record(Struct, kw_only=True, tag_field="kind", forbid_unknown_fields=True, gc=False):
    schema_version: Literal[1]
    ts: float = 0.0
    shard: int = 0
    seq: int = 0
    prev: str = "0" * 64


class Certificate(Record, tag="certificate"):
    request_id: str
    model: str | None
    refusal: dict[str, str] | None
    propensity: float
    utility: float
    components: dict[str, float]
    rsi: float
    band: str
    e_out: float
    e_in: float
    shadow_prices: dict[str, float]
    boundary: Boundary
    trust_region: TrustRegion
    estimate: Estimate | None
    candidates: Candidates
    weights: Weights
    constraints: Constraints
    rule: Literal["argmax", "explore", "stay", "defer", "refuse"]
    draw: float
    floor: float
    input_tokens: int
    task: str | None
    offset: int | None
    manifest: str
    state_version: int
    cap_room_usd: float | None = None
    retry_after_s: float | None = None
    repeat: bool = False


class Observation(Record, tag="signal"):
    signal: Signal
    fate: Literal["matched", "late", "unmatched", "model"]
    offset: int | None


class Contrast(Record, tag="contrast"):
    signal_id: str
    request_id: str | None
    model: str
    lens: str
    lens_digest: str
    terms: dict[str, float]
    support: dict[str, float]
    penalty: dict[str, float]
    unit: float
    c: float
    weight: float
    e_out: float
    e_in: float
    e: float
    a_out: float
    a_in: float
    u: float
    rsi: float
    band: str


class Update(Record, tag="update"):
    state_version: int
    requests: int
    signals: int
    lambda_cost: float
    step: Step | None


class Tick(Record, tag="tick"):
    pass


class Settle(Record, tag="settle"):
    pass


class Adoption(Record, tag="adoption"):
    versions: list[int]


class PolicyChange(Record, tag="policy"):
    manifest: str
    manifest_toml: str
    prior: str


class Anchor(Record, tag="anchor"):
    manifest: str
    manifest_toml: str
    prior: str
    shards: int
    pools: list[PoolTotal]


class Seal(Record, tag="seal"):
    public_key: str
    signature: str


AuditRecord = Certificate | Observation | Contrast | Update | Tick | Settle | Adoption | PolicyChange | Anchor | Seal
BY_KIND = {kind.__struct_config__.tag: kind for kind in Record.__subclasses__()}
