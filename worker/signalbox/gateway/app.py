"""The gateway's endpoints."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import prometheus_client
import structlog
from aiohttp import web

from signalbox.gateway import feedback, passing, replies
from signalbox.gateway.access import Caller
from signalbox.gateway.apis import DIALECTS, Dialect
from signalbox.gateway.calls.payload import AUTO
from signalbox.gateway.calls.routing import models_for
from signalbox.gateway.comparing import Comparisons
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.exchange import Exchange
from signalbox.gateway.inquiry import decided
from signalbox.gateway.intake import Intake, Place
from signalbox.gateway.limits import MAX_BODY_BYTES, MAX_FEEDBACK_BYTES
from signalbox.gateway.relay import HungUp, Relay
from signalbox.gateway.report import ReportPage
from signalbox.gateway.savings import SavingsGauges
from signalbox.gateway.service import Service
from signalbox.grading import Grading

HUNG_UP = 499

Endpoint = Callable[[web.BaseRequest, Caller], Awaitable[web.StreamResponse]]

log = structlog.get_logger()


class App:
    def __init__(self, service: Service, grading: Grading | str | None = None) -> None:
        self._service, self._report = service, ReportPage(service.decider)
        self._comparisons, self._savings = Comparisons(service, grading), SavingsGauges(self._report, service.metrics)
        self.intake = Intake(service.limits)
        service.metrics.open_requests.set_function(lambda: self.intake.open_requests)
        self._endpoints: dict[tuple[str, str], Endpoint] = {
            **{("POST", f"/v1{dialect.path}"): partial(self._route, dialect) for dialect in DIALECTS.values()},
            **{("POST", f"/v1{path}"): self._pass_on for path in passing.PATHS},
            ("POST", "/v1/feedback"): self._feedback,
            ("GET", "/v1/models"): self._models,
            ("GET", "/metrics"): self._metrics,
            ("GET", "/report"): self._report_page,
        }

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        try:
            if http.path in ("/healthz", "/readyz"):  # A probe has no key, and calls the pod by its address.
                return await self._health(http.path)
            caller = self._service.access.caller(http.method, http.headers)
            return await self._endpoints.get((http.method, http.path), self._unknown)(http, caller)
        except GatewayError as error:
            return replies.error_reply(http, error)
        except HungUp:
            return web.Response(status=HUNG_UP)
        except Exception:
            log.exception("request failed")
            if http.writer.output_size and http.transport:  # A reply has begun, and must not seem to end well.
                http.transport.abort()
            return replies.error_reply(http, GatewayError(500, "internal_error", "The gateway failed. See its log."))

    async def drain(self) -> None:
        """Refuse new requests, and finish the open ones and their comparisons, for as long as the limit allows."""
        deadline = time.monotonic() + self._service.limits.drain_s
        await self.intake.drain()
        await self._comparisons.drain(deadline - time.monotonic())
        await self._savings.close()

    async def _route(self, dialect: Dialect, http: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        service, request_id, status = self._service, secrets.token_hex(16), 500
        trace = service.tracer.of_request(http.path, http.headers, request_id)
        try:
            with self._place() as place:
                data = await place.read_body(http, MAX_BODY_BYTES)
                started = time.monotonic()
                inquiry = await decided(service, http, data, id=request_id, dialect=dialect, caller=caller, trace=trace)
                exchange = Exchange(service, inquiry, self._comparisons)
                reply = await exchange.answer()
            service.metrics.overhead.observe(time.monotonic() - started - exchange.waited_s)
            status = reply.status
        except GatewayError as error:
            reply, status = replies.error_reply(http, error), error.status
            reply.headers.update(replies.routing_headers(request_id, None))
        except (asyncio.CancelledError, HungUp):
            status = HUNG_UP
            raise
        finally:
            service.metrics.requests(dialect.name, status).inc()
            trace.end_request(status)
        return reply

    async def _pass_on(self, http: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        with self._place() as place:
            return await passing.pass_on(self._service, http, caller, await place.read_body(http, MAX_BODY_BYTES))

    async def _feedback(self, http: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        with self._place() as place:
            data, service = await place.read_body(http, MAX_FEEDBACK_BYTES), self._service
            signal = await feedback.take(
                caller,
                data,
                manifest=service.catalogue.manifest,
                decider=service.decider,
                makers=service.makers,
                metrics=service.metrics,
            )
        return replies.json_reply({"id": signal.id, "request_id": signal.request_id, "model": signal.model})

    async def _models(self, http: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        """One list that both SDKs can read."""
        names = [AUTO, *models_for(self._service.catalogue.manifest, caller.tenant)]
        for_openai = {"object": "model", "created": 0, "owned_by": "signalbox"}
        for_anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
        data = [{"id": name, "display_name": name} | for_openai | for_anthropic for name in names]
        page = {"object": "list", "data": data, "has_more": False, "first_id": names[0], "last_id": names[-1]}
        return replies.json_reply(page)

    async def _metrics(self, http: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        _require_operator(caller)
        if self._service.catalogue.manifest.baseline is not None:
            await self._savings.refresh()
        spend = await self._service.decider.spend_metrics()
        body = prometheus_client.generate_latest(self._service.metrics.registry) + spend
        return web.Response(body=body, headers={"content-type": prometheus_client.CONTENT_TYPE_LATEST})

    async def _report_page(self, http: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        _require_operator(caller)
        headers = {"content-type": "text/html; charset=utf-8", "cache-control": "no-store"}
        return await Relay(http, self._service.limits.client_timeout_s).send_whole(
            200, headers, await self._report.html()
        )

    def _place(self) -> Place:
        if trouble := self._service.decider.trouble:
            raise GatewayError(503, "router_unavailable", trouble)
        return self.intake.place()

    async def _health(self, path: str) -> web.StreamResponse:
        with suppress(GatewayError):  # It waits, so that a router that hangs fails the probe too.
            await self._service.decider.catch_up()
        trouble = self._service.decider.trouble
        if path == "/readyz" and self.intake.is_closed:
            trouble = "draining"
        return web.Response(text=trouble or "ok", status=503 if trouble else 200)

    async def _unknown(self, http: web.BaseRequest, caller: Caller) -> web.StreamResponse:
        served = ", ".join(" ".join(endpoint) for endpoint in self._endpoints)
        message = f"Signalbox does not serve {http.method} {http.path[:200]}. It serves {served}."
        raise GatewayError(404, "unknown_url", message)


def _require_operator(caller: Caller) -> None:
    if not caller.is_operator:
        message = "This shows every tenant's traffic. It needs a key that SIGNALBOX_API_KEYS lists with no tenant."
        raise GatewayError(403, "operators_only", message)
