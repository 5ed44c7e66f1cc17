"""Answers a decided request: tries its models in order, and relays the first answer.

An attempt is reported, and its answer remembered, before the caller sees the end of it. So a grade or a next turn
that follows at once finds the answer known, and comes to the router behind its cost.
"""

import time

from aiohttp import web

from signalbox.gateway.call import Call, adapted
from signalbox.gateway.calls import adapting, fallbacks
from signalbox.gateway.cascade import Cascade
from signalbox.gateway.comparing import Comparisons
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.inquiry import Inquiry
from signalbox.gateway.relay import Relay
from signalbox.gateway.replies import routing_headers
from signalbox.gateway.service import Service
from signalbox_schemas.limits import MAX_ATTEMPTS

ADAPTED_HEADER = "x-signalbox-adapted"


class Exchange:
    def __init__(self, service: Service, inquiry: Inquiry, comparisons: Comparisons) -> None:
        self._service, self._inquiry, self._comparisons = service, inquiry, comparisons
        self._relay = Relay(inquiry.http, service.limits.client_timeout_s)
        self._attempts = 0
        self.waited_s = 0.0  # for upstreams and for the caller

    async def answer(self) -> web.StreamResponse:
        models = self._inquiry.models
        failures: list[fallbacks.Failure] = []
        rejected: Call | None = None
        while models and self._attempts < MAX_ATTEMPTS:
            model, *models = models
            if failures:
                self._service.metrics.fallbacks.labels(failures[-1].model).inc()
            call = await adapted(self._service, self._inquiry, model, self._attempt, self._may_go_on)
            fault = call.attempt.fault
            if fault is None:
                return await self._serve(call)
            if self._relay.reply is not None:
                return self._relay.reply
            failures.append(fallbacks.Failure(model=model, fault=fault, at=time.monotonic()))
            rejected = call if 400 <= call.status < 500 else rejected
            models = fallbacks.remaining_after(model, fault, models, self._inquiry.catalogue.manifest.models)
        if rejected is not None and fallbacks.is_callers_to_fix(failures):
            return await self._relay_whole(rejected)
        raise fallbacks.error_after(failures, time.monotonic())

    async def _serve(self, call: Call) -> web.StreamResponse:
        """`call` has the first whole answer. If that was a stream, the caller has it already."""
        inquiry, calls, compare = self._inquiry, [call], self._inquiry.compare
        if inquiry.is_checked:
            cascade = Cascade(self._service, inquiry, call)
            call = await cascade.kept()
            calls, compare = cascade.calls, cascade.compare
            self.waited_s += sum(later.attempt.latency_s or 0.0 for later in calls[1:])
        if compare and calls[0].attempt.model == inquiry.models[0]:  # A fallback's answer is not the router's choice.
            self._comparisons.start(inquiry, call, compare, calls)
        if self._relay.reply is not None:
            return self._relay.reply
        await self._remember(call)
        return await self._relay_whole(call)

    def _may_go_on(self) -> bool:
        return self._relay.reply is None and self._attempts < MAX_ATTEMPTS

    async def _attempt(self, model: str, changes: adapting.Changes) -> Call:
        """A stream that has content is relayed here. A whole answer is left in the call."""
        self._attempts += 1
        last_events = b""
        async with Call(self._service, self._inquiry, model, self._attempts, changes) as call:
            await call.send()
            if call.stream is not None:
                last_events = await self._relay_all_but_last(call)
        self.waited_s += (call.attempt.latency_s or 0.0) + call.held_up_s
        if self._relay.reply is not None:
            if (fault := call.attempt.fault) is not None:
                error = GatewayError(502, "upstream_error", fallbacks.described(model, fault))
                last_events += self._inquiry.dialect.error_event(error)
            await self._remember(call)
            await self._relay.write(last_events)
        return call

    async def _relay_all_but_last(self, call: Call) -> bytes:
        stream, events = call.stream, await call.next_events()
        assert stream is not None
        if stream.has_begun:
            self._relay.begin_stream(self._headers(call))
        while not stream.is_over:
            if self._inquiry.subjects or stream.answer.marks:  # The caller may use them as soon as it sees them.
                await self._remember(call)
            await self._relay.write(events)
            events = await call.next_events()
        call.held_up_s = self._relay.waited_s
        return events

    async def _relay_whole(self, call: Call) -> web.StreamResponse:
        return await self._relay.send_whole(call.status, self._headers(call), call.body)

    async def _remember(self, call: Call) -> None:
        inquiry, answer = self._inquiry, call.attempt.answer
        subjects, inquiry.subjects = inquiry.subjects, []
        subjects += [("mark", mark) for mark in answer.marks]
        answer.marks = []
        if subjects:
            await self._service.makers.remember(subjects, call.attempt.model, inquiry.caller.tenant)

    def _headers(self, call: Call) -> dict[str, str]:
        headers = call.reply_headers() | routing_headers(self._inquiry.id, call.attempt.model)
        if call.changes and (changed := [name for name in call.changes if name != "stream_options"]):
            headers[ADAPTED_HEADER] = ", ".join(changed)
        return headers
