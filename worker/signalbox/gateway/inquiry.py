"""A caller's request to one of the three APIs, once it has been read, and the router's decision on it."""

import time
from dataclasses import dataclass

from aiohttp import web

from signalbox.gateway.access import Caller
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls import refusals, routing
from signalbox.gateway.calls.judging import Asked
from signalbox.gateway.calls.payload import AUTO, Payload
from signalbox.gateway.calls.repeating import why_not_twice
from signalbox.gateway.memory import previous
from signalbox.gateway.memory.makers import Subject
from signalbox.gateway.service import Catalogue, Service
from signalbox.gateway.tracing import Trace
from signalbox_schemas.events import Request
from signalbox_schemas.records import Constraints


@dataclass(slots=True, kw_only=True)
class Gradable:
    """What the grading of a request's answers needs."""

    request: Request
    body: Json
    size: int  # in bytes
    asked: Constraints


@dataclass(slots=True, kw_only=True)
class Inquiry:
    """All that the calls for a request need. The parsed conversation is kept only if the answer may be compared."""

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
    asked: Asked
    is_checked: bool  # The router sees the first answer's terms before the caller gets any answer.
    deadline_ts: float | None
    compare: list[str]  # models to ask too. For a request that is checked, its last step names them instead.
    gradable: Gradable | None  # None if the answer is not to be compared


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
    if (cascade := catalogue.manifest.cascade) is not None and cascade.max_calls > 1:
        is_one_answer = not payload.is_streamed and payload.choices == 1
        request.cascade = is_one_answer and payload.model == AUTO and why_not_twice(body) is None
    decision = await service.decider.route(request, reading, trace.headers().get("traceparent"))
    service.rooms.hear(request, decision, time.time())
    if decision.model is None:
        raise refusals.error_for(decision, service.rate_limited)
    gradable = None
    if decision.is_checked or (decision.compare and why_not_twice(body) is None):
        gradable = Gradable(request=request, body=body, size=len(data), asked=catalogue.rules.asked(request, reading))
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
        asked=Asked.of(body, dialect, reading),
        is_checked=decision.is_checked,
        deadline_ts=request.deadline_ts,
        compare=decision.compare,
        gradable=gradable,
    )
