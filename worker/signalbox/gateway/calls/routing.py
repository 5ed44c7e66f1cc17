"""Builds the router's request from a caller's body, its `x-signalbox-route` header and its tenant."""

from collections.abc import Collection

import msgspec

from signalbox.core.features.reading import Reading, read
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls.payload import AUTO
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.codec import decode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Request
from signalbox_schemas.manifest import Manifest

ROUTE_HEADER = "x-signalbox-route"

# Each of these can only narrow the choice. `tenant` and `input_tokens` would let a caller out from under its limits.
_ROUTE_FIELDS = {
    "attributes", "requires", "region", "allowed_models", "max_cost_usd", "max_latency_s", "deadline_ts", "lambda_",
    "previous_model", "task",
}  # fmt: skip
_Route = msgspec.defstruct(
    "Route",
    [
        (field.name, field.type, msgspec.field(default=None, name=field.encode_name))
        for field in msgspec.structs.fields(Request)
        if field.name in _ROUTE_FIELDS
    ],
    forbid_unknown_fields=True,
)
# With these, OpenRouter and LiteLLM call other models than the one that is named.
UPSTREAM_FALLBACKS = ("models", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks")


def request_for(
    body: Json,
    dialect: Dialect,
    *,
    request_id: str,
    tenant: str | None,
    route: str | None,
    manifest: Manifest,
    speaking: tuple[str, ...] | None,
) -> tuple[Request, Reading]:
    """`route` is the header's text, and `speaking` the models whose upstream has this API, or None for all."""
    _refuse_uncountable(body, manifest, tenant)
    try:
        asked = {} if route is None else msgspec.structs.asdict(decode(route.encode(errors="replace"), _Route, "json"))
    except InvalidInput as error:
        raise GatewayError(400, "invalid_route", f"{ROUTE_HEADER}: {error}") from None
    request = Request(id=request_id, tenant=tenant, prompt="", **asked)
    # An event's check on nesting is skipped: it is slow on a long history, and a tool's schema may be deeper.
    request.prompt, request.body = None, body

    if request.allowed_models is not None:
        request.allowed_models = tuple(manifest.by_alias.get(name, name) for name in request.allowed_models)
    if speaking is not None:
        if not speaking:
            raise GatewayError(404, "unknown_url", f"No model's upstream speaks /v1{dialect.path}.")
        _narrow(request, speaking)
    if body["model"] != AUTO:
        model = named_model(body["model"], manifest, tenant)
        if speaking is not None and model not in speaking:
            raise GatewayError(404, "model_not_found", f"The upstream of {model} does not speak /v1{dialect.path}.")
        _narrow(request, [model])
    try:
        return request, read(request)
    except RecursionError:
        raise GatewayError(400, "invalid_json", "The body nests too deep.") from None


def models_for(manifest: Manifest, tenant: str | None) -> list[str]:
    terms = manifest.terms_of(tenant)
    allowed = None if terms is None else terms.allowed_models
    return [model for model in manifest.names if allowed is None or model in allowed]


def named_model(name: str, manifest: Manifest, tenant: str | None) -> str:
    model = manifest.by_alias.get(name)
    if model is None:
        raise GatewayError(404, "model_not_found", f'The manifest has no model {name[:256]!r}. Name one, or "{AUTO}".')
    if model not in models_for(manifest, tenant):
        raise GatewayError(403, "model_not_allowed", f"This key may not use {model}.")
    return model


def _narrow(request: Request, models: Collection[str]) -> None:
    allowed = request.allowed_models
    request.allowed_models = tuple(model for model in models if allowed is None or model in allowed)


def _refuse_uncountable(body: Json, manifest: Manifest, tenant: str | None) -> None:
    if body.get("background") and not body.get("stream"):
        raise GatewayError(400, "unsupported_parameter", "`background` needs `stream`, or its cost cannot be counted.")
    if manifest.terms_of(tenant) is not None and (named := [name for name in UPSTREAM_FALLBACKS if body.get(name)]):
        raise GatewayError(403, "model_not_allowed", f"This key may not use `{named[0]}`, which names other models.")
