"""One request, from its decision to its last attempt.

Every attempt is reported exactly once, however it ends, and before the caller sees the end of its answer. So a grade
or a next turn that follows at once finds the answer known, and its cost counted.
"""

import time
from collections.abc import Hashable
from typing import TYPE_CHECKING

from aiohttp import web

from signalbox.core.features.reading import read
from signalbox.gateway import replies, sending
from signalbox.gateway.access import Caller
from signalbox.gateway.apis import Dialect
from signalbox.gateway.call import Call
from signalbox.gateway.calls import adapting, fallbacks, refusals, routing
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.calls.payload import Payload
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.memory import previous
from signalbox.gateway.memory.makers import Subject
from signalbox.gateway.service import Service
from signalbox_schemas.limits import MAX_ATTEMPTS

if TYPE_CHECKING:
    from opentelemetry.trace import Span

MODEL_HEADER = "x-signalbox-model"
REQUEST_ID_HEADER = "x-signalbox-request-id"
ADAPTED_HEADER = "x-signalbox-adapted"


class Exchange:
    def __init__(
        self,
        service: Service,
        http: web.BaseRequest,
        dialect: Dialect,
        caller: Caller,
        request_id: str,
        span: "Span | None",
    ) -> None:
        self._service, self._http, self._dialect, self._caller = service, http, dialect, caller
        self._id, self._span, self._catalogue = request_id, span, service.catalogue
        self._attempts = 0
        self.calling_s = 0.0

    async def decide(self, data: bytes) -> list[str]:
        """The models to try, in order."""
        service, tenant = self._service, self._caller.tenant
        self._payload, body = Payload.parse(data, self._dialect)
        request = routing.request_for(
            body,
            self._dialect,
            request_id=self._id,
            tenant=tenant,
            route=self._http.headers.get(routing.ROUTE_HEADER),
            manifest=self._catalogue.manifest,
            speaking=self._catalogue.speaking[self._dialect.name],
        )
        reading = read(request)
        self._input_tokens = max(round(reading.tokens), 1)
        self._subjects: list[Subject] = [("request", self._id), *previous.conversation_of(body, reading, tenant)]
        found = await previous.previous_model(service.makers, body, self._dialect, reading, tenant)
        request.previous_model = (
            (found or request.previous_model) if reading.is_bound else (request.previous_model or found)
        )
        decision = await service.decider.route(request, self._trace_headers(self._span).get("traceparent"))
        if decision.model is None:
            raise refusals.error_for(decision, service.rate_limited)
        return [decision.model, *decision.fallbacks]

    async def answer(self, models: list[str]) -> web.StreamResponse:
        failures: list[fallbacks.Failure] = []
        rejected: Call | None = None
        while models and self._attempts < MAX_ATTEMPTS:
            model, *models = models
            if failures:
                self._service.metrics.fallbacks.labels(failures[-1][0]).inc()
            call, reply = await self._ask(model)
            if reply is not None:
                return reply
            fault = call.attempt.fault
            assert fault is not None
            failures.append((model, fault, time.monotonic()))
            rejected = call if call.status >= 400 else rejected
            models = fallbacks.remaining_after(model, fault, models, self._catalogue.manifest.models)
        if rejected is not None and fallbacks.is_callers_to_fix(failures):
            return await self._relay_whole(rejected, {})
        raise fallbacks.error_after(failures, time.monotonic())

    async def _ask(self, model: str) -> tuple[Call, web.StreamResponse | None]:
        """Call one model, and again for as long as it rejects a setting that can be changed."""
        adaptations, fields = self._service.adaptations, self._payload.fields
        # A model may reject a setting only beside another, and no tenant's errors may change another's requests.
        shape: Hashable = model, self._dialect.name, self._caller.tenant, hash(frozenset(fields))
        changes = known = adaptations.known(shape)
        while True:
            call, reply = await self._attempt(model, changes)
            fault = call.attempt.fault
            if fault is None and changes is not known:
                adaptations.remember(shape, changes)
            more = fault and reply is None and adapting.change_for(fault, self._dialect.name, fields, changes)
            if not more or self._attempts >= MAX_ATTEMPTS:
                return call, reply
            changes = changes | more

    async def _attempt(self, model: str, changes: adapting.Changes) -> tuple[Call, web.StreamResponse | None]:
        """There is no reply if the call failed before the caller saw any of it."""
        service, caller, upstream = self._service, self._caller, self._catalogue.upstreams.of(model)
        self._attempts += 1
        attempt = Attempt(
            request_id=self._id,
            number=self._attempts,
            model=model,
            estimated_input_tokens=self._input_tokens,
            own_limit_of=caller.tenant if caller.own_key else None,
        )
        span = None
        if service.tracing and self._span:
            span = service.tracing.start_attempt(self._span, attempt, self._dialect.name, upstream.base_url)
        call = Call(attempt, self._dialect, upstream, caller.own_key, service.secrets)
        headers = sending.headers_for(
            self._http.headers, self._dialect.path, call.key, is_callers_key=bool(caller.own_key)
        )
        headers |= self._trace_headers(span)
        reply, last = None, b""
        try:
            await call.send(
                service.sender,
                self._http.query_string,
                headers,
                self._payload.for_model(upstream.name or model, changes),
                self._payload,
            )
            if call.stream is not None:
                reply, last = await self._relay_events(call, changes)
        except BaseException:
            attempt.fault = Fault(cause=Cause.HUNG_UP, message="")
            call.release()
            raise
        finally:
            try:
                await self._report(call, span)
            finally:
                call.release()
        if reply is None:
            return call, None if attempt.fault else await self._relay_whole(call, changes)
        if attempt.fault is not None:
            error = GatewayError(502, "upstream_error", fallbacks.described(model, attempt.fault))
            last += self._dialect.error_event(error)
        await replies.write(self._http, reply, last, service.limits.client_timeout_s)
        return call, reply

    async def _relay_events(self, call: Call, changes: adapting.Changes) -> tuple[web.StreamResponse | None, bytes]:
        """Relay all but a stream's last events, which are returned. There is no reply if no content came."""
        stream, timeout_s = call.stream, self._service.limits.client_timeout_s
        assert stream is not None
        events = await call.next_events()
        if not stream.has_begun:
            return None, b""
        headers = self._headers(call, changes) | {
            "content-type": "text/event-stream; charset=utf-8",
            "cache-control": "no-cache",
            "x-accel-buffering": "no",  # nginx would otherwise hold the events back.
        }
        reply = web.StreamResponse(headers=headers)
        if not stream.is_over:
            await self._remember(call.attempt)  # The caller is about to learn the request's id, and may grade it.
        while not stream.is_over:
            await replies.write(self._http, reply, events, timeout_s)
            events = await call.next_events()
        return reply, events

    async def _relay_whole(self, call: Call, changes: adapting.Changes) -> web.StreamResponse:
        timeout_s = self._service.limits.client_timeout_s
        return await replies.whole_reply(self._http, call.status, self._headers(call, changes), call.body, timeout_s)

    async def _report(self, call: Call, span: "Span | None") -> None:
        service, attempt = self._service, call.attempt
        self.calling_s += call.stop_clock()
        signal = attempt.signal()
        service.count(attempt, signal, self._catalogue.manifest, self._caller)
        if service.tracing and span:
            service.tracing.end_attempt(span, attempt)
        try:
            await service.decider.observe(signal)
        except GatewayError:
            service.metrics.lost_signals.inc()
        if attempt.fault is None or attempt.first_token_s is not None:
            await self._remember(attempt)

    async def _remember(self, attempt: Attempt) -> None:
        subjects, self._subjects = self._subjects, []
        subjects += [("mark", mark) for mark in dict.fromkeys(attempt.answer.marks)]
        attempt.answer.marks.clear()
        if subjects:
            await self._service.makers.remember(subjects, attempt.model, self._caller.tenant)

    def _headers(self, call: Call, changes: adapting.Changes) -> dict[str, str]:
        headers = call.reply_headers() | {
            MODEL_HEADER: replies.header_text(call.attempt.model),
            REQUEST_ID_HEADER: self._id,
        }
        if changed := [name for name in changes if name != "stream_options"]:
            headers[ADAPTED_HEADER] = ", ".join(changed)
        return headers

    def _trace_headers(self, span: "Span | None") -> dict[str, str]:
        if self._service.tracing and span:
            return self._service.tracing.headers_of(span)
        return (
            {"traceparent": parent}
            if (parent := self._http.headers.get("traceparent", "")).isascii() and parent
            else {}
        )
