"""The events that a gateway sends to its router, whether that is the keeper or the workers."""

from msgspec.structs import replace

from signalbox_schemas.events import Request, Signal
from signalbox_schemas.reading import Reading

ASK_END_CHARACTERS = 2**16
"""Only this much is sent of each end of an ask, so that any Kafka takes it. The router reads less than that."""


def without_body(request: Request, reading: Reading) -> Request:
    """The request with its reading in its body's place, which is small however long the conversation is."""
    if len(ask := reading.ask) > 2 * ASK_END_CHARACTERS:
        reading = replace(reading, ask=ask[:ASK_END_CHARACTERS] + ask[-ASK_END_CHARACTERS:])
    return replace(request, body=None, prompt="", reading=reading)


def fallback_notice(request: Request, model: str) -> Signal:
    """Says that the router's decision was not heard, so that its reservation is freed, and which model ran instead."""
    return Signal(id=f"{request.id}:0", request_id=request.id, model=model, tenant=request.tenant, notice="fallback")
