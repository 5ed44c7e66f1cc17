"""Embeddings and token counts, which go to the one upstream as they are. They are neither routed nor counted."""

import time

from aiohttp import web

from signalbox.gateway import sending
from signalbox.gateway.access import Caller
from signalbox.gateway.calls import fallbacks, faults, redaction, routing
from signalbox.gateway.calls.payload import AUTO, Payload
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.relay import Relay
from signalbox.gateway.service import Service
from signalbox.gateway.tracing import Trace

EMBEDDINGS = "/embeddings"
PATHS = (EMBEDDINGS, "/messages/count_tokens", "/responses/input_tokens")


async def pass_on(service: Service, http: web.BaseRequest, caller: Caller, data: bytes) -> web.StreamResponse:
    upstream, path = service.catalogue.upstreams.only, http.path.removeprefix("/v1")
    if upstream is None:
        raise GatewayError(
            404, "unknown_url", f"{http.path} is passed on only with `--upstream`, to that one upstream."
        )
    payload, _ = Payload.parse(data, None)
    data = payload.for_model(_model(service, caller, payload.model, path), {})
    key, is_callers_key = caller.own_key or upstream.key, caller.own_key is not None
    headers = (
        sending.headers_for(http.headers, path, key, is_callers_key=is_callers_key) | Trace(http.headers).headers()
    )
    started = time.monotonic()
    try:
        async with await service.sender.post(upstream, path, http.query, headers, data) as reply:
            body = await service.sender.read_whole(reply, started)
    except sending.FAILURES as error:
        raise _error_for(sending.fault_of(error)) from None
    if reply.status == 200:
        body = redaction.from_answer(body, key)
    else:
        body = redaction.from_error(body, [key, caller.key])
        fault = faults.of_reply(reply.status, reply.headers, body, time.time(), is_callers_key=is_callers_key)
        # A model that the upstream does not know is the caller's mistake here, since the caller named it.
        if fault.status != "invalid" and reply.status != 404:
            raise _error_for(fault)
    relayed = {"content-type": reply.content_type}
    return await Relay(http, service.limits.client_timeout_s).send_whole(reply.status, relayed, body)


def _error_for(fault: faults.Fault) -> GatewayError:
    return fallbacks.error_after([fallbacks.Failure(model="The upstream", fault=fault, at=0.0)], now=0.0)


def _model(service: Service, caller: Caller, name: str, path: str) -> str:
    manifest = service.catalogue.manifest
    if name in manifest.by_alias:
        return routing.named_model(name, manifest, caller.tenant)
    if name != AUTO:
        return name
    allowed = routing.models_for(manifest, caller.tenant)
    if path == EMBEDDINGS or not allowed:
        raise GatewayError(400, "invalid_model", f'Name a model: "{AUTO}" is not routed for /v1{path}.')
    return allowed[0]
