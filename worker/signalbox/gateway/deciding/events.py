"""The events that a gateway sends to its router, whether that is the keeper or the workers."""

from signalbox_schemas.events import Request, Signal


def fallback_notice(request: Request, model: str) -> Signal:
    """Says that the router's decision was not heard, so that its reservation is freed, and which model ran instead."""
    return Signal(id=f"{request.id}:0", request_id=request.id, model=model, tenant=request.tenant, notice="fallback")
