"""Which model to try after a failure, and what to tell the caller when none is left."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.manifest import Model


class Failure(NamedTuple):
    model: str
    fault: Fault
    at: float


def remaining_after(model: str, fault: Fault, untried: Sequence[str], models: Mapping[str, Model]) -> list[str]:
    """The models that are still worth a call. One whose window is not declared may be larger."""
    if fault.cause is Cause.CALLER:
        return []

    def window(name: str) -> int | None:
        return models[name].context_tokens if name in models else None

    if fault.cause is Cause.WINDOW and (too_small := window(model)):
        return [other for other in untried if (window(other) or too_small + 1) > too_small]
    return list(untried)


def is_callers_to_fix(failures: Sequence[Failure]) -> bool:
    """Whether an upstream's own refusal is the right reply, because asking again would not help."""
    return failures[-1].fault.cause is Cause.CALLER or all(fault.status == "invalid" for _, fault, _ in failures)


def error_after(failures: Sequence[Failure], now: float) -> GatewayError:
    """The error for a request that every model has failed."""
    message = "No model answered. " + " ".join(described(model, fault) for model, fault, _ in failures)
    causes = {fault.cause for _, fault, _ in failures if fault.status != "invalid"}
    waits = [at + fault.retry_after_s - now for _, fault, at in failures if fault.retry_after_s is not None]
    wait = max(min(waits), 0.0) if waits else None
    if not causes:
        is_too_long = any(fault.cause is Cause.WINDOW for _, fault, _ in failures)
        return GatewayError(400, "context_length_exceeded" if is_too_long else "invalid_request", message)
    if causes == {Cause.MISCONFIGURED}:
        return GatewayError(502, "upstream_misconfigured", message, is_final=True)
    causes.discard(Cause.MISCONFIGURED)
    if causes == {Cause.RATE_LIMITED}:
        return GatewayError(429, "rate_limit_exceeded", message, retry_after_s=wait)
    if causes == {Cause.TIMEOUT}:
        return GatewayError(504, "upstream_timeout", message)
    # A model that named no wait may be back at once.
    all_wait = len(waits) == len(failures)
    return GatewayError(502, "upstream_error", message, retry_after_s=wait if all_wait else None)


def described(model: str, fault: Fault) -> str:
    status = f" gave {fault.http_status}" if fault.http_status else ""
    advice = "Check the gateway's key and URL for it" if fault.cause is Cause.MISCONFIGURED else "It gave no reason"
    return f"{model}{status}: {(fault.message or advice).rstrip('.')}."
