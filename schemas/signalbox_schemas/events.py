"""Requests and signals, which come in, and decisions, which go out."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from signalbox_schemas.answer_terms import AnswerTerms
from signalbox_schemas.content import Content
from signalbox_schemas.limits import (
    MAX_ATTEMPTS,
    MAX_ENTRIES,
    MAX_METADATA_BYTES,
    MAX_NESTING,
    Amount,
    Name,
    Names,
    Number,
    Share,
    Time,
    Tokens,
    nests_too_deep,
)
from signalbox_schemas.reading import Reading

Status = Literal["ok", "error", "timeout", "rate_limited", "refused", "invalid"]
FAILURES = frozenset({"error", "timeout", "rate_limited"})
"""What counts against a model's health. `refused` is the model's own choice, and `invalid` the caller's fault."""
NO_MODEL = "*"
"""In a notice, in place of a model: a fallback to none at all, or the lifting of every model's outage."""
Terms = Annotated[dict[Name, Number | bool], Meta(max_length=MAX_ENTRIES)]


class Request(Content, kw_only=True, tag="request", forbid_unknown_fields=True):
    """A prompt that needs a model."""

    id: Name
    ts: Time | None = None
    tenant: Name | None = None
    attributes: Terms | None = None
    requires: Names | None = None
    region: Name | None = None
    allowed_models: Names | None = None
    max_cost_usd: Amount | None = None
    max_latency_s: Amount | None = None
    deadline_ts: Time | None = None
    lambda_: Amount | None = field(default=None, name="lambda")
    previous_model: Name | None = None
    cascade: bool = False  # The caller will ask for a step after each answer, if the decision says `is_checked`.
    reading: Reading | None = None  # What a gateway has read in a body that it keeps. The `prompt` is then empty.
    metadata: dict[str, Any] | None = None
    schema_version: Literal[1] = 1

    def __post_init__(self) -> None:
        Content.__post_init__(self)
        if self.reading is not None and self.prompt != "":
            raise ValueError("a `reading` stands in for the content, so give an empty `prompt` beside it")
        if self.metadata is not None:
            if nests_too_deep(self.metadata):
                raise ValueError(f"`metadata` nests deeper than {MAX_NESTING} levels")
            try:
                size = len(msgspec.msgpack.encode(self.metadata))
            except OverflowError:
                raise ValueError("`metadata` holds an integer of more than 64 bits: send it as text") from None
            if size > MAX_METADATA_BYTES:
                raise ValueError(f"`metadata` is larger than {MAX_METADATA_BYTES} bytes")


class Outcome(Struct, kw_only=True, omit_defaults=True, gc=False):
    """How one model's answer went. Any subset may be known."""

    quality: Share | None = None
    cost_usd: Amount | None = None
    latency_s: Amount | None = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    status: Status | None = None
    cached_input_tokens: Tokens | None = None  # These two are parts of `input_tokens`.
    cache_write_tokens: Tokens | None = None
    is_model_labelled: bool | None = None  # The quality is a judge's, and not a person's or a test's.


class Signal(Outcome, kw_only=True, tag="signal", forbid_unknown_fields=True, omit_defaults=False):
    """News about the model that answered a request or, with no `request_id`, about a model as a whole."""

    # Every field is written, because a signal is hashed in the audit log: leaving some out would give its map
    # a longer header than other msgpack libraries write.
    id: Name
    model: Name
    request_id: Name | None = None
    ts: Time | None = None
    attempt: Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)] | None = None
    tenant: Name | None = None
    # "fallback": the caller got no decision in time, and used `model` instead. "lift": end the model's outage now.
    notice: Literal["fallback", "lift"] | None = None
    # For a call whose answer the caller never saw: one of the decision's `compare`, or one to a judge of those.
    role: Literal["comparison", "judge"] | None = None
    agrees: bool | None = None  # whether a comparison's answer says the same as the one that was served
    served_quality: Share | None = None  # the grade of the answer that was served, beside a comparison's `quality`
    answer_terms: AnswerTerms | None = None  # what the answer shows of itself, from `signalbox.answers`
    awaits_step: bool | None = None  # The caller holds the answer back until it is told the next step.
    retry_after_s: Amount | None = None
    lens: Name | None = None
    terms: Terms | None = None
    weight: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    schema_version: Literal[1] = 1

    def __post_init__(self) -> None:
        if (self.lens is None) != (self.terms is None):
            raise ValueError("`lens` and `terms` go together")
        if self.notice == "fallback" and self.request_id is None:
            raise ValueError("a `fallback` notice needs a `request_id`")
        if self.lens is not None and self.answer_terms is not None:
            raise ValueError("send `lens` and `answer_terms` in signals of their own")
        if self.awaits_step and (self.request_id is None or self.role is not None or self.notice is not None):
            raise ValueError("`awaits_step` needs a `request_id`, and no `role` or `notice`")
        if self.role is not None or self.agrees is not None or self.served_quality is not None:
            self._check_role()

    def _check_role(self) -> None:
        if self.role != "comparison" and not (self.agrees is self.served_quality is self.quality is None):
            raise ValueError("`agrees` and `served_quality` need the role `comparison`, and a judge gets no `quality`")
        if self.request_id is None:
            raise ValueError("a `role` needs a `request_id`")
        if (self.quality is None) != (self.served_quality is None):
            raise ValueError("in a comparison, `quality` and `served_quality` go together")


Event = Request | Signal


class PastOutcome(Outcome, kw_only=True, gc=False):
    answer: Any = None  # The assistant's message, in OpenAI's form, or only its text. Anything else is passed over.


class HistoryRow(Content, kw_only=True):
    """A past request, with the outcomes of all models, one or none."""

    id: str | int | None = None
    outcomes: dict[Name, PastOutcome] = field(default_factory=dict)


class Decision(Struct, kw_only=True, gc=False):
    """The answer to a request. `shard` and `seq` locate its certificate; an invalid request has none."""

    request_id: str
    model: str | None
    fallbacks: list[str] = []
    compare: list[str] = []  # models to ask too, unseen by the caller
    is_checked: bool = False  # Ask for a step before the answer is used.
    refusal: dict[str, str] | None = None
    retry_after_s: float | None = None
    cap_room_usd: float | None = None  # These two are what its shard had left under each cap, before this request.
    tenant_room_usd: float | None = None
    metadata: dict[str, Any] | None = None
    shard: int | None = None
    seq: int | None = None
    repeat: bool = False
    is_fallback: bool = False  # made by the client, when the worker did not answer in time
    schema_version: Literal[1] = 1


class NextStep(Struct, kw_only=True, gc=False):
    """The answer to a signal that `awaits_step`: ask another model, or keep an answer. Just one of those is set."""

    request_id: str
    signal_id: str
    ask: str | None = None
    keep: str | None = None  # the model whose answer is to be used
    compare: list[str] = []  # with `keep`, in place of the decision's. One that has answered need not be asked again.
    rsi: float | None = None  # of the answer that the signal told of
    shard: int | None = None
    seq: int | None = None
    is_fallback: bool = False  # made by the client, when the worker did not answer in time
    schema_version: Literal[1] = 1
