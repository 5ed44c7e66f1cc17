"""Audit records. Each shard's records form a hash chain, and none holds prompt text.

A record's hash is the SHA-256 of its msgpack encoding: maps with the fields in the order declared here, and
every float as a float 64. All numbers are finite and big sums are decimal strings, so JSON loses nothing.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from signalbox_schemas.events import Decision, NextStep, Signal

GENESIS = "0" * 64
"""The `prev` of a shard's first record."""

BigInteger = Annotated[str, Meta(pattern=r"^-?[0-9]{1,200}$")]
Band = Literal["A++", "A+", "A0", "A-", "A--"]
Rule = Literal["argmax", "explore", "stay", "defer", "refuse", "allowance", "holdout", "shadow", "cascade"]
Fate = Literal["matched", "late", "unmatched", "model"]


class Detail(Struct, forbid_unknown_fields=True, gc=False):
    """A group of fields inside a record."""


class Constraints(Detail, omit_defaults=True):
    """What a request demanded. `requires` includes what its messages imply."""

    attributes: dict[str, float] | None = None
    requires: tuple[str, ...] | None = None
    region: str | None = None
    allowed_models: tuple[str, ...] | None = None
    max_cost_usd: float | None = None
    max_latency_s: float | None = None
    deadline_ts: float | None = None
    previous_model: str | None = None
    lambda_: float | None = field(default=None, name="lambda")
    tenant: str | None = None
    max_tokens: int | None = None
    is_bound: bool = False  # It holds what only `previous_model` can read, such as signed reasoning.


class Weights(Detail):
    """A candidate's utility is

    quality * (1 - failure_rate) - per_usd * cost_usd - per_s * latency_s
        - distance * its distance + coherence * its coherence + signals * its signals
    """

    per_usd: float
    per_s: float
    distance: float
    coherence: float
    signals: float


class Candidates(Detail):
    """Every model's terms, a column each. `excluded` gives the reasons against each model that is not feasible."""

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
    token_ratio: tuple[float, ...] = ()  # the tokens that the model has counted for each one that was estimated


class Estimate(Detail):
    """The chosen model's predictions, with their 5% and 95% bounds."""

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
    """How close the call was. `risk` is the regret to expect, and a request is on the boundary above `threshold`."""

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


class Opening(Detail):
    """The line-up that a request could open with, and what that was expected to lose and cost over all its calls."""

    first: str
    second: str | None
    loss: float
    cost_usd: float


class Allowance(Detail):
    """How a request was weighed against the baseline, which is `model`.

    `bound` is the mean loss that recent traffic would be charged at `shadow_price`, and `share` is how much of it would
    be moved. The price is the highest at which those stay within `max_quality_loss` and `reach`.
    """

    model: str
    max_quality_loss: float
    shadow_price: float  # in quality for a dollar
    bound: float
    share: float
    reach: float
    loss: list[float]  # what each candidate would be charged for this request
    move_chance: float  # that it would leave the baseline, were it not for the holdout and shadow mode
    holdout: float
    is_holdout: bool
    conversation: int | None  # its group; None where the request has no messages, and its id decides the holdout
    cost_usd: float  # as predicted for the baseline, had the whole conversation been on it
    would_choose: str | None  # in shadow mode
    compare: list[str]  # the models to ask too, unseen by the caller
    is_far: bool = False  # It lies beyond what the fit has seen, and so stays on the baseline.
    is_control: bool = False  # It was drawn to stay on the baseline, and to be put to a cascade's first model too.
    opening: Opening | None = None  # With one, the choice is between its first model and the baseline.


class Charge(Detail):
    """A change to the ledger. Over a log, `billed_usd` sums to the bills.

    What is still only predicted is the sum of `reserved_usd` and of the certificates' `estimate.cost_usd`.
    """

    tenant: str | None
    billed_usd: float
    reserved_usd: float


class BaselineConstants(Detail):
    """The tuned numbers that turn losses and costs into chances."""

    sharpness: float
    least_loss: float
    stay_odds: float


class Constants(Detail):
    """The tuned numbers behind the rules that a verifier derives again. A later release may choose others."""

    optimism: float
    temperature: float
    floor_gap: float
    answer_tokens: int
    answer_share: float
    max_reasons: int
    baseline: BaselineConstants


class Record(Struct, kw_only=True, tag_field="kind", forbid_unknown_fields=True, gc=False):
    """What every record has. The chain fills these in."""

    schema_version: Literal[1, 2] = 2
    ts: float = 0.0
    shard: int = 0
    seq: int = 0
    prev: str = GENESIS


class Certificate(Record, tag="certificate"):
    """Why a request got its model, with all that is needed to derive the choice again.

    `ts` is the time at which the request was judged: the shard's last tick if it has one, else the request's own.
    `offset` is the request's place in its partition or its line in its file. `floor` is shared among the feasible.
    `probed` names the models that were let past a ceiling to find out whether they meet it now.
    `repeat` is never true in a log: it marks the library's answer to an id that it has already decided.
    """

    request_id: str
    model: str | None
    refusal: dict[str, str] | None
    propensity: float
    utility: float
    components: dict[str, float]
    rsi: float
    band: Band
    e_out: float
    e_in: float
    shadow_prices: dict[str, float]
    boundary: Boundary
    trust_region: TrustRegion
    estimate: Estimate | None
    candidates: Candidates
    weights: Weights
    constraints: Constraints
    rule: Rule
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
    input_tokens_high: int | None = None
    tenant_room_usd: float | None = None
    probed: tuple[str, ...] = ()
    baseline: Allowance | None = None
    max_calls: int = 1  # Above 1 its answer is checked, and `model` is only the first to be asked.
    second_chances: list[float] | None = None  # what asking again is expected to add to each candidate's utility

    @property
    def is_checked(self) -> bool:
        return self.max_calls > 1

    @property
    def first_utilities(self) -> list[float]:
        """What each candidate is worth as the first to be asked."""
        utility = self.candidates.utility
        if self.second_chances is None:
            return utility
        return [own + added for own, added in zip(utility, self.second_chances, strict=False)]

    @property
    def step_weights(self) -> tuple[float, float]:
        """The quality that its steps give up for a dollar, and for a second."""
        return (
            (self.weights.per_usd, self.weights.per_s) if self.baseline is None else (self.baseline.shadow_price, 0.0)
        )

    @property
    def fallbacks(self) -> list[str]:
        """The other feasible models: the baseline, and then the best first."""
        models, excluded, utility = self.candidates.models, self.candidates.excluded, self.candidates.utility
        ranked = [models[i] for i in sorted(range(len(models)), key=utility.__getitem__, reverse=True)]
        if self.baseline is not None:
            ranked.sort(key=self.baseline.model.__ne__)
        return [model for model in ranked if model != self.model and model not in excluded]

    @property
    def compare(self) -> list[str]:
        """The models to ask too, unseen by the caller."""
        return [] if self.baseline is None else self.baseline.compare

    def decision(self, metadata: dict[str, Any] | None = None) -> Decision:
        return Decision(
            request_id=self.request_id,
            model=self.model,
            fallbacks=self.fallbacks,
            compare=self.compare,
            is_checked=self.is_checked,
            refusal=self.refusal,
            retry_after_s=self.retry_after_s,
            cap_room_usd=self.cap_room_usd,
            tenant_room_usd=self.tenant_room_usd,
            metadata=metadata,
            shard=self.shard,
            seq=self.seq,
            repeat=self.repeat,
        )


class Observation(Record, tag="signal"):
    """A signal, as it was counted. `fate` says whether it met its request; "model" is news with no request."""

    signal: Signal
    fate: Fate
    offset: int | None
    charge: Charge | None = None


class Match(Record, tag="match"):
    """Signals that came before their request, and were logged as "unmatched", have met it. It follows the certificate.

    `charges` move what they cost to the request's tenant, and replace its reservation.
    """

    request_id: str
    signal_ids: list[str]
    charges: list[Charge]


class Contrast(Record, tag="contrast"):
    """A lens signal's evidence. It follows that signal's own record, and `ts` is the signal's."""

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
    band: Band


class Option(Detail):
    """To keep a model's answer, if it `is_held`, or else to ask it. The numbers are expected from here to the end.

    `loss` is against the baseline or, with none, against a perfect answer.
    """

    model: str
    is_held: bool
    loss: float
    cost_usd: float = 0.0
    latency_s: float = 0.0

    def full_cost(self, per_usd: float, per_s: float) -> float:
        return self.loss + per_usd * self.cost_usd + per_s * self.latency_s


class CascadeStep(Record, kw_only=True, tag="step"):
    """What was to be done once `model` had answered a checked request, or had failed to. It follows that signal.

    The option that was taken is the first with the least `loss + per_usd * cost_usd + per_s * latency_s`.
    """

    request_id: str
    signal_id: str
    model: str
    ask: str | None = None
    keep: str | None = None
    options: list[Option] = []
    excluded: dict[str, str] = {}  # the limit against each model that might otherwise have been asked
    per_usd: float
    per_s: float
    calls: int  # These three are the request's, so far.
    spent_usd: float
    elapsed_s: float
    compare: list[str] = []
    charge: Charge | None = None  # which reserves the call that it asks for

    def next_step(self, rsi: float | None) -> NextStep:
        return NextStep(
            request_id=self.request_id,
            signal_id=self.signal_id,
            ask=self.ask,
            keep=self.keep,
            compare=self.compare,
            rsi=rsi,
            shard=self.shard,
            seq=self.seq,
        )


class Step(Detail):
    """One move of the metric: eta <= kappa * radius / (gradient_norm + 1e-9), and moved <= eta * gradient_norm."""

    eta: float
    kappa: float
    gradient_norm: float
    moved: float
    drift: float
    trust_region: TrustRegion


class Update(Record, tag="update"):
    """The end of a stride, where parameters change. `lambda_cost` is the cost trade-off from here on."""

    state_version: int
    requests: int
    signals: int
    lambda_cost: float
    step: Step | None


class Tick(Record, tag="tick"):
    """The worker's clock, by which the requests that follow are judged."""


class Settle(Record, tag="settle"):
    """The shard was told to learn now from all that was waiting.

    `wanted` is the room that its postponed requests needed under caps: the period's start, the tenant and the dollars.
    The tenant is empty for the namespace's cap.
    """

    wanted: list[tuple[float, str, float]] = []


class Adoption(Record, tag="adoption"):
    """Evidence taken from all shards. `versions[n]` is the `state_version` of shard n's part: 0 for none."""

    versions: list[int]


class PolicyChange(Record, tag="policy"):
    """A manifest, and perhaps a fitted state, took effect. `manifest_toml` hashes to `manifest`."""

    manifest: str
    manifest_toml: str
    prior: str


class PoolTotal(Detail):
    """A pool's fixed-point sums, over all time."""

    lens: str
    lens_digest: str
    model: str
    count: int
    sum_wu: BigInteger
    sum_w: BigInteger


class Anchor(Record, tag="anchor"):
    """All that a reader needs to start here, when earlier records are gone."""

    manifest: str
    manifest_toml: str
    prior: str
    shards: int
    pools: list[PoolTotal]
    constants: Constants | None = None  # None only in version 1, which had fixed ones
    # Set when the log goes on from a state that does not end where the log does: the `seq` that the state had reached.
    # The manifest and the pools are then that state's.
    restored_at: int | None = None


class Seal(Record, tag="seal"):
    """An Ed25519 signature, in hex, over the ASCII text `signalbox-seal:1:{shard}:{seq}:{prev}`."""

    public_key: str
    signature: str


def sealed_message(shard: int, seq: int, prev: str) -> bytes:
    return f"signalbox-seal:1:{shard}:{seq}:{prev}".encode()


AuditRecord = (
    Certificate
    | Observation
    | Match
    | Contrast
    | CascadeStep
    | Update
    | Tick
    | Settle
    | Adoption
    | PolicyChange
    | Anchor
    | Seal
)
