"""A caller's request to one of the three APIs, once it has been read, and the router's decision on it."""

from dataclasses import dataclass

from aiohttp import web

from signalbox.core.decision.feasibility import Rules
from signalbox.gateway.access import Caller
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls import refusals, routing
from signalbox.gateway.calls.payload import Payload
from signalbox.gateway.calls.repeating import why_not_twice
from signalbox.gateway.memory import previous
from signalbox.gateway.memory.makers import Subject
from signalbox.gateway.service import Catalogue, Service
from signalbox.gateway.tracing import Trace
from signalbox_schemas.records import Constraints


@dataclass(slots=True, kw_only=True)
class Wish:
    """The models that a decision wants asked too, and what the grading of their answers needs."""

    models: list[str]
    body: Json
    size: int  # in bytes
    asked: Constraints


@dataclass(slots=True, kw_only=True)
class Inquiry:
    """All that the calls for a request need. The parsed body is not part of it, so a long stream holds only bytes."""

    id: str
    http: web.BaseRequest
    dialect: Dialect
    caller: Caller
    trace: Trace
    catalogue: Catalogue
    payload: Payload
    estimated_input_tokens: int
    subjects: list[Subject]  # what to remember as made by the model that answers
    models: list[str]  # to try, in order
    comparison: Wish | None = None


async def decided(
    service: Service, http: web.BaseRequest, data: bytes, *, id: str, dialect: Dialect, caller: Caller, trace: Trace
) -> Inquiry:
    """It raises `GatewayError` if the request cannot be read, or if no model may take it."""
    catalogue, tenant = service.catalogue, caller.tenant
    payload, body = Payload.parse(data, dialect)
    request, reading = routing.request_for(
        body,
        dialect,
        request_id=id,
        tenant=tenant,
        route=http.headers.get(routing.ROUTE_HEADER),
        manifest=catalogue.manifest,
        speaking=catalogue.speaking[dialect.name],
    )
    await previous.attach(service.makers, request, dialect, reading, has_own_key=caller.own_key is not None)
    decision = await service.decider.route(request, reading, trace.headers().get("traceparent"))
    if decision.model is None:
        raise refusals.error_for(decision, service.rate_limited)
    wish = None
    # A stream is relayed and not kept, so there is no answer to compare. A reload may have taken a model away.
    if decision.compare and not payload.is_streamed and why_not_twice(body) is None:
        models = [model for model in decision.compare if model in catalogue.manifest.models]
        wish = Wish(models=models, body=body, size=len(data), asked=Rules(catalogue.manifest).asked(request, reading))
    return Inquiry(
        id=id,
        http=http,
        dialect=dialect,
        caller=caller,
        trace=trace,
        catalogue=catalogue,
        payload=payload,
        estimated_input_tokens=max(round(reading.tokens), 1),
        subjects=[("request", id), *previous.conversation_of(body, reading, tenant)],
        models=[decision.model, *decision.fallbacks],
        comparison=wish,
    )
