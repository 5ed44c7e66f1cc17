"""`POST /v1/feedback`: a grade for an answer, found by its request's id."""

import secrets
from hashlib import blake2b

import msgspec

from signalbox.gateway.access import Caller
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.deciding import Decider
from signalbox.gateway.errors import GatewayError, Unavailable
from signalbox.gateway.memory import Makers
from signalbox.gateway.metrics import Metrics
from signalbox_schemas.codec import decode, encode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import NO_MODEL, Signal
from signalbox_schemas.manifest import Manifest

# Costs, statuses, weights and notices act on every tenant's traffic, so only an operator may report them.
_TENANTS_FIELDS = {"type", "schema_version", "id", "request_id", "model", "quality", "lens", "terms"}


async def take(
    caller: Caller, data: bytes, *, manifest: Manifest, decider: Decider, makers: Makers, metrics: Metrics
) -> Signal:
    try:
        fields: Json = {name: value for name, value in decode(data, Json, "json").items() if value is not None}
        # The names that may be left out are filled in below, once the rest is known to be sound.
        signal = msgspec.convert({"id": "-", "model": "-"} | fields, Signal)
    except (InvalidInput, msgspec.ValidationError) as error:
        raise GatewayError(400, "invalid_signal", f"The body is not a signal: {error}") from None
    if not caller.is_operator and (others := fields.keys() - _TENANTS_FIELDS):
        raise GatewayError(403, "forbidden_field", f"A tenant may grade its answers, but not report `{min(others)}`.")
    if not fields.keys() - {"type", "schema_version", "id", "request_id", "model"}:
        raise GatewayError(400, "invalid_signal", "The signal says nothing. Give at least a `quality`, from 0 to 1.")

    named = manifest.by_alias.get(signal.model) if "model" in fields else None
    if signal.notice == "lift" and signal.model == NO_MODEL:
        named = NO_MODEL
    if "model" in fields and named is None:
        raise GatewayError(400, "invalid_signal", f"The manifest has no model {signal.model!r}.")
    if caller.is_operator and named:
        signal.model = named
    else:
        signal.model = await _answerer(makers, caller, signal.request_id)
        if named not in (None, signal.model):
            raise GatewayError(403, "forbidden_field", f"That request was answered by {signal.model}, not by {named}.")

    if not caller.is_operator or "id" not in fields:
        is_grade = signal.request_id is not None and fields.keys() <= _TENANTS_FIELDS
        signal.id = _id_of(signal) if is_grade else secrets.token_hex(16)
    await decider.observe(signal)
    if signal.quality is not None:
        metrics.quality.labels(signal.model).observe(signal.quality)
    return signal


async def _answerer(makers: Makers, caller: Caller, request_id: str | None) -> str:
    if request_id is None:
        raise GatewayError(400, "invalid_signal", "Give the `request_id`, from the header x-signalbox-request-id.")
    try:
        [made] = await makers.recall([("request", request_id)], caller.tenant)
    except Unavailable:
        raise GatewayError(503, "redis_unavailable", "The request cannot be looked up just now.") from None
    # Another tenant's request gets the same reply as one that never was.
    if made is None or made.model is None or not (made.is_own or caller.is_operator):
        raise GatewayError(404, "request_not_found", "This key has no answered request with that id.")
    return made.model


def _id_of(signal: Signal) -> str:
    """The same for a grade that is sent again, so that one answer cannot be graded a thousand times."""
    about = encode([signal.request_id, signal.model, signal.lens])
    return f"grade-{blake2b(about, digest_size=16).hexdigest()}"
