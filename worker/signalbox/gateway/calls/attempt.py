"""One call to one model, and the signal that reports it."""

from typing import Literal

from msgspec import Struct, field

from signalbox.gateway.apis.answer import Answer, Json, Usage
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.calls.judging import Answered, Asked
from signalbox_schemas.events import Signal, Status


class Attempt(Struct, kw_only=True):
    request_id: str
    number: int  # from 1
    model: str
    estimated_input_tokens: int
    own_limit_of: str | None = None  # the tenant whose own key is used, so that a 429 is theirs alone
    role: Literal["comparison", "judge"] | None = None  # if no caller sees its answer
    answer: Answer = field(default_factory=Answer)
    fault: Fault | None = None
    latency_s: float | None = None
    first_token_s: float | None = None

    @property
    def status(self) -> Status:
        if self.fault is not None:
            return self.fault.status
        return "refused" if self.answer.is_refusal else "ok"

    def answered(self, asked: Asked, first: Json | None = None) -> Answered | None:
        """None if there is no answer to judge."""
        if self.fault is not None or self.answer.body is None:
            return None
        return Answered(asked=asked, reply=self.answer.body, first=first)

    def usage(self) -> Usage:
        """What the upstream reported. If it did some work and left a count out, an estimate takes its place."""
        reported, fault = self.answer.usage, self.fault
        was_abandoned = fault is not None and fault.cause is Cause.HUNG_UP
        if not (fault is None or was_abandoned or self.answer.text_pieces or reported.input_tokens):
            return Usage()
        output_tokens = reported.output_tokens
        return Usage(
            input_tokens=reported.input_tokens or self.estimated_input_tokens,
            output_tokens=self.answer.estimated_output_tokens if output_tokens is None else output_tokens,
            cached_input_tokens=reported.cached_input_tokens,
            cache_write_tokens=reported.cache_write_tokens,
        )

    def signal(self) -> Signal:
        usage, status = self.usage(), self.status
        return Signal(
            id=f"{self.request_id}:{self.number}",
            request_id=self.request_id,
            model=self.model,
            attempt=self.number,
            role=self.role,
            status=status,
            latency_s=self.latency_s,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cached_input_tokens=usage.cached_input_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            retry_after_s=None if self.fault is None else self.fault.retry_after_s,
            tenant=self.own_limit_of if status == "rate_limited" else None,
        )
