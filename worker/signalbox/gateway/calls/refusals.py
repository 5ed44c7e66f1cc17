"""Turns the router's refusal into the error that an SDK expects, so that it retries only what time can mend."""

from collections.abc import Collection

from signalbox.core.budget.ledger import CAP, TENANT_CAP
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.events import Decision

MAX_MODELS_NAMED = 16

_RATES = {"rpm", "tpm"}
_OUTAGES = {"outage", "probation"}
_CAPS = {CAP, TENANT_CAP}


def error_for(decision: Decision, rate_limited: Collection[str]) -> GatewayError:
    """`rate_limited` holds the models whose latest failure was a 429.

    The model that came closest decides: one that only has to wait, then one that only lacks money, and so on.
    """
    refusal = decision.refusal or {}
    listed = "; ".join(f"{model}: {why}" for model, why in list(refusal.items())[:MAX_MODELS_NAMED])
    message = f"No model may take this request ({listed})."
    reasons = _reasons(decision)

    def held_only_by(kinds: set[str]) -> list[str]:
        return [model for model, own in reasons.items() if own <= kinds]

    wait = decision.retry_after_s
    # With no wait, the request is larger than a whole `tpm`, and will never fit.
    if wait is not None and (waiting := held_only_by(_RATES | _OUTAGES)):
        if any(model in rate_limited or reasons[model] <= _RATES for model in waiting):
            return GatewayError(429, "rate_limit_exceeded", message, retry_after_s=wait)
        return GatewayError(503, "models_unavailable", message, retry_after_s=wait)
    if any(reasons[model] & _CAPS for model in held_only_by(_RATES | _OUTAGES | _CAPS)):
        return GatewayError(429, "insufficient_quota", message, retry_after_s=wait, is_final=True)
    if any(
        "context_window" in reasons[model] for model in held_only_by(_RATES | _OUTAGES | _CAPS | {"context_window"})
    ):
        return GatewayError(400, "context_length_exceeded", message)
    if any("capability" in own for own in reasons.values()):
        message += " A model has only the `capabilities` that the manifest lists for it."
    return GatewayError(400, "no_feasible_model", message)


def _reasons(decision: Decision) -> dict[str, set[str]]:
    refusal = decision.refusal or {}
    return {model: {reason.partition(":")[0] for reason in why.split(", ")} for model, why in refusal.items()}
