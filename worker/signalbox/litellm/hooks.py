"""The hooks that LiteLLM calls, in the order that it calls them.

The first decides, and hands LiteLLM the decision's list as the request's fallbacks. LiteLLM then retries and falls
back as it always does, and the other hooks follow each call that it makes.
"""

import asyncio
import time
import weakref
from collections.abc import AsyncIterator, Mapping
from contextvars import ContextVar
from typing import Any

import litellm
import msgspec
from litellm.integrations.custom_logger import CustomLogger
from pydantic import BaseModel

from signalbox.core.features.shapes import SETTINGS
from signalbox.gateway.apis import CHAT, MESSAGES, RESPONSES
from signalbox.gateway.apis.answer import Answer, Json, Usage, at
from signalbox.gateway.calls.payload import AUTO
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.replies import routing_headers
from signalbox.litellm import proxy
from signalbox.litellm.desk import Desk, Options
from signalbox.litellm.failures import HUNG_UP, Blame
from signalbox.litellm.journey import Journey

_DIALECTS = {"acompletion": CHAT, "aresponses": RESPONSES, "anthropic_messages": MESSAGES}
# LiteLLM mixes keys and callers' details into the body, so only what bears on routing may go to Kafka.
_ROUTED_FIELDS = {*SETTINGS, "model", "stream", "background", "tool_choice"} - {"extra_body"}
# LiteLLM takes the logging object out of a failed request before it tells of the failure.
_current: ContextVar[Journey | None] = ContextVar("journey", default=None)


def start() -> "Hooks":
    desk = Desk(Options.from_environment())
    proxy.serve_feedback(desk.take_feedback)
    return Hooks(desk)


class Hooks(CustomLogger):  # type: ignore[misc]
    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk = desk
        # A request's logging object goes to all of its calls and hooks. Unlike its call id, no caller can choose it.
        self._journeys: weakref.WeakKeyDictionary[Any, Journey] = weakref.WeakKeyDictionary()

    async def async_pre_call_hook(self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str) -> Json | None:
        """Decide."""
        dialect, key = _DIALECTS.get(call_type), user_api_key_dict
        if dialect is None or data.get("model") != AUTO:
            return None
        body = {name: value for name, value in data.items() if name in _ROUTED_FIELDS}
        if isinstance(body.get("previous_response_id"), str):
            body["previous_response_id"] = proxy.plain_id(body["previous_response_id"])
        caller, headers = proxy.caller_of(key, data.get("api_key")), at(data, "proxy_server_request", "headers") or {}
        try:
            groups = await proxy.groups_for(self._desk.manifest, key)
            routed = await self._desk.route(body, dialect, caller, tuple(groups), headers)
        except GatewayError as error:
            raise proxy.exception_for(error, dialect) from None
        self._follow(data["litellm_logging_obj"], Journey(self._desk, routed, Blame(data), groups, proxy.plain_id))
        first, *others = in_order = [groups[model] for model in routed.models]
        proxy.ask_for_usage(data, call_type, in_order, key)
        # The proxy's own lists, and the caller's, could lead to a model that the constraints rule out.
        data.update(model=first, fallbacks=others, context_window_fallbacks=[], content_policy_fallbacks=[])
        return data

    async def async_filter_deployments(
        self, model: str, healthy_deployments: list[Json], messages: Any, request_kwargs: Json | None = None, **_: Any
    ) -> list[Json]:
        """Pass over a model that is no longer worth a call, as none is after the caller's own mistake."""
        if request_kwargs and (journey := self._journey_of(request_kwargs)):
            await _clear_the_way(journey, model, request_kwargs)
        return healthy_deployments

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> None:
        """Begin an attempt."""
        if journey := self._journey_of_call(kwargs, call_type):
            group = at(kwargs, "metadata" if journey.routed.dialect is CHAT else "litellm_metadata", "model_group")
            await _clear_the_way(journey, group, kwargs)  # Some routing strategies do not ask the filter.
            proxy.withdraw_usage_request(kwargs)
            journey.begin(group)
            journey.sent_before = _last_sent(kwargs)

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], exception: Exception, call_type: Any, fallback_depth: int | None = None
    ) -> None:
        """End an attempt that failed before it had an answer or a stream."""
        if journey := self._journey_of_call(request_data, call_type):
            was_sent = _last_sent(request_data) is not journey.sent_before
            await journey.end(Answer(), journey.blame.fault_of(exception, was_sent=was_sent))

    async def async_post_call_success_deployment_hook(self, request_data: Json, response: Any, call_type: Any) -> None:
        """End an unstreamed attempt. It has been paid for, even if a guardrail then withholds the answer."""
        if journey := self._journey_of_call(request_data, call_type):
            answer = journey.routed.dialect.read(_as_json(response))
            await journey.remember(answer)
            await journey.end(answer)

    async def async_post_call_success_hook(self, data: Json, user_api_key_dict: Any, response: Any) -> None:
        """End an unstreamed attempt that came from LiteLLM's cache, of which no other hook tells."""
        if (journey := self._journey_of(data)) and journey.is_open and _is_from_cache(data):
            await journey.remember(journey.routed.dialect.read(_as_json(response)))
            await journey.end_from_cache()

    async def async_post_call_response_headers_hook(self, data: Json, **_: Any) -> dict[str, str] | None:
        if (journey := self._journey_of(data)) is None:
            return None
        return routing_headers(journey.routed.request_id, journey.model)

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: Json
    ) -> AsyncIterator[Any]:
        """End a streamed attempt. The chunks pass unchanged."""
        journey = self._journey_of(request_data)
        if journey is None:
            async for chunk in response:
                yield chunk
            return
        fault, chunk = None, None
        try:
            async for chunk in response:
                await journey.hear(_as_event(chunk))
                passed_on = time.monotonic()
                yield chunk
                journey.held_up_s += time.monotonic() - passed_on
        except BaseException as error:
            fault = journey.blame.fault_of(error) if isinstance(error, Exception) else HUNG_UP
            raise
        finally:
            if _is_from_cache(request_data):
                await journey.end_from_cache()
            else:
                await journey.end_stream(fault, _usage_kept_beside(chunk))

    async def async_post_call_failure_hook(self, request_data: Json, original_exception: Exception, **_: Any) -> None:
        """End the request, which may have been refused before any model was called."""
        if journey := _current.get():
            await journey.close(journey.blame.fault_of(original_exception))

    def _follow(self, logging_object: Any, journey: Journey) -> None:
        loop = asyncio.get_running_loop()
        self._journeys[logging_object] = journey
        _current.set(journey)

        def close() -> None:
            if not loop.is_closed():
                asyncio.run_coroutine_threadsafe(journey.close(HUNG_UP), loop)

        # A request that is cancelled can vanish with no hook called.
        weakref.finalize(logging_object, close).atexit = False

    def _journey_of(self, data: Mapping[str, Any]) -> Journey | None:
        logging_object = data.get("litellm_logging_obj")
        return None if logging_object is None else self._journeys.get(logging_object)

    def _journey_of_call(self, data: Mapping[str, Any], call_type: Any) -> Journey | None:
        """To translate between APIs, LiteLLM makes one call inside another. Only the outer one is an attempt."""
        journey = self._journey_of(data)
        is_outer = journey is not None and _DIALECTS.get(getattr(call_type, "value", "")) is journey.routed.dialect
        return journey if is_outer else None


async def _clear_the_way(journey: Journey, group: str, data: Json) -> None:
    if journey.is_open:  # Its stream has failed, and LiteLLM has gone on without a word.
        error = data["litellm_logging_obj"].model_call_details.get("exception")
        await journey.end_stream(None if error is None else journey.blame.fault_of(error))
    if not journey.may_call(group):
        raise litellm.BadRequestError(f"Signalbox passed over {group}.", model=group, llm_provider="")


def _last_sent(data: Mapping[str, Any]) -> object:
    return data["litellm_logging_obj"].model_call_details.get("api_call_start_time")


def _is_from_cache(data: Json) -> bool:
    return bool(at(data["litellm_logging_obj"].caching_details, "cache_hit"))


def _usage_kept_beside(chunk: Any) -> Usage | None:
    """A chat stream that was not asked for its usage has it in the hidden fields of its last chunk."""
    usage = at(getattr(chunk, "_hidden_params", None), "usage")
    return None if usage is None else CHAT.read(_as_json({"usage": usage})).usage


def _as_json(value: Any) -> bytes:
    if isinstance(value, BaseModel):
        return value.model_dump_json(exclude_none=True, warnings=False).encode()
    return msgspec.json.encode(value, enc_hook=lambda part: part.model_dump(mode="json"))


def _as_event(chunk: Any) -> bytes:
    """Anthropic's events come as the bytes of a stream, and the others as objects."""
    if isinstance(chunk, bytes | str):
        return chunk if isinstance(chunk, bytes) else chunk.encode(errors="replace")
    return b"data: %b\n\n" % _as_json(chunk)
