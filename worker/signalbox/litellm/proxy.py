"""All that reaches into LiteLLM's proxy beyond its hooks. The tests run a real one, and fail if these parts move."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from fastapi import Depends, Request
from litellm.proxy import proxy_server
from litellm.proxy._types import LiteLLMRoutes, LitellmUserRoles, ProxyException, UserAPIKeyAuth
from litellm.proxy.auth.auth_checks import can_key_call_resolved_model
from litellm.proxy.auth.user_api_key_auth import user_api_key_auth
from litellm.proxy.common_request_processing import (
    model_deployments_support_stream_options,
    stream_usage_tracking_updates,
)
from litellm.proxy.hooks.responses_id_security import decrypted_response_id

from signalbox.gateway.access import Caller
from signalbox.gateway.apis import CHAT, Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.limits import MAX_FEEDBACK_BYTES
from signalbox.gateway.replies import error_headers
from signalbox_schemas.manifest import Manifest

FEEDBACK_PATH = "/v1/feedback"


def caller_of(key: UserAPIKeyAuth, own_key: str | None = None) -> Caller:
    """A key's tenant is its team, or else its user. Aliases are not used, because their holders can change them."""
    is_open_to_all = proxy_server.master_key is None and proxy_server.user_custom_auth is None
    is_operator = is_open_to_all or key.user_role == LitellmUserRoles.PROXY_ADMIN
    tenant = key.team_id
    if tenant is None and not is_operator:
        tenant = key.user_id or f"key-{sha256(str(key.api_key).encode()).hexdigest()[:8]}"
    return Caller(tenant=tenant, is_operator=is_operator, own_key=own_key)


async def groups_for(manifest: Manifest, key: UserAPIKeyAuth) -> dict[str, str]:
    """The proxy's name for each model of the manifest that it serves and that the key may call."""
    router, served = proxy_server.llm_router, {}
    for model in manifest.names if router is not None else ():
        names = (model, *manifest.models[model].aliases)
        if group := next((name for name in names if router.get_model_list(name, team_id=key.team_id)), None):
            served[model] = group
    if not served:
        raise GatewayError(404, "model_not_found", "No model of Signalbox's manifest is in this proxy's model_list.")
    permitted = {}
    for model, group in served.items():
        # LiteLLM has checked the key only against "auto", which must not open the way to other models.
        with suppress(ProxyException):
            await can_key_call_resolved_model(group, router.model_list, key, router)
            permitted[model] = group
    if not permitted:
        raise GatewayError(403, "model_not_allowed", "This key may call none of the models that `auto` chooses among.")
    return permitted


def ask_for_usage(data: Json, call_type: str, groups: list[str], key: UserAPIKeyAuth) -> None:
    """LiteLLM asks for a stream's usage, and hides it again, only for models that it knows. It did not know "auto"."""

    def any_supports_it() -> bool:
        router = proxy_server.llm_router
        return any(model_deployments_support_stream_options(group, router, key.team_id) for group in groups)

    if not data.get("_litellm_strip_stream_usage"):
        data |= stream_usage_tracking_updates(data, proxy_server.general_settings, call_type, any_supports_it)


def withdraw_usage_request(call: Json) -> None:
    """What `ask_for_usage` added for the sake of other models must not reach one that may reject it."""
    was_added = call.get("_litellm_strip_stream_usage")
    if was_added and not model_deployments_support_stream_options(call.get("model"), None, None):
        call.pop("stream_options", None)


def plain_id(response_id: str) -> str:
    """The proxy encrypts a response's id anew for each reply, before or after this plug-in sees it."""
    return str(decrypted_response_id(response_id))


def exception_for(error: GatewayError, dialect: Dialect) -> Exception:
    kind = dialect.error_body(error)["error"]["type"]
    exception: Exception = ProxyException(
        message=error.message,
        type=kind,
        param=None,
        code=error.status,
        headers=error_headers(error),
        openai_code=error.code,
    )
    return exception


def serve_feedback(take: Callable[[Caller, bytes], Awaitable[Json]]) -> None:
    """Add the gateway's feedback endpoint to the proxy, for the keys that may call its models."""

    async def feedback(request: Request, key: Any = Depends(user_api_key_auth)) -> Json:  # noqa: B008
        try:
            if len(data := await request.body()) > MAX_FEEDBACK_BYTES:
                raise GatewayError(413, "request_too_large", f"Feedback may take {MAX_FEEDBACK_BYTES} bytes at most.")
            return await take(caller_of(key), data)
        except GatewayError as error:
            raise exception_for(error, CHAT) from None

    LiteLLMRoutes.openai_routes.value.append(FEEDBACK_PATH)
    proxy_server.app.add_api_route(FEEDBACK_PATH, feedback, methods=["POST"])
