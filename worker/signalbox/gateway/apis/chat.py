"""OpenAI's chat completions."""

import json
import re
from typing import Any

from signalbox.gateway.apis import marks
from signalbox.gateway.apis.answer import Answer, Json, Usage, at, count, objects
from signalbox.gateway.apis.dialect import Dialect, openai_error
from signalbox.gateway.errors import GatewayError


class Chat(Dialect):
    name, path, turns_field = "chat", "/chat/completions", "messages"
    ends_with_done = True
    notable = re.compile(
        rb'"(?:finish_reason"\s*:\s*"|usage"\s*:\s*\{|error"|refusal"\s*:\s*"|reasoning\.encrypted"'
        rb'|redacted_thinking"|(?:thought_)?signature")'
    )

    def read_whole(self, body: Json, answer: Answer) -> None:
        self._read_choices(body, "message", answer)
        answer.is_whole = any(isinstance(choice.get("message"), dict) for choice in objects(body.get("choices")))

    def read_event(self, event: Json, answer: Answer) -> None:
        self._read_choices(event, "delta", answer)
        answer.marks += marks.marks_in(event)

    def has_content(self, event: Json) -> bool:
        deltas = objects([choice.get("delta") for choice in objects(event.get("choices"))])
        return any(value for delta in deltas for name, value in delta.items() if name != "role")

    def error_body(self, error: GatewayError) -> Json:
        return openai_error(error)

    def error_event(self, error: GatewayError) -> bytes:
        return b"data: %b\n\n" % json.dumps(self.error_body(error)).encode()

    def usage_request(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if not isinstance(options, dict) or options.get("include_usage"):
            return {}
        return {"stream_options": options | {"include_usage": True}}

    def is_only_usage(self, event: Json) -> bool:
        has_ending = any(choice.get("finish_reason") for choice in objects(event.get("choices")))
        return bool(event.get("usage")) and not has_ending and not self.has_content(event)

    @staticmethod
    def _read_choices(body: Json, part: str, answer: Answer) -> None:
        choices = objects(body.get("choices"))
        # In a stream, Groq and Moonshot each have a place of their own for it.
        if usage := body.get("usage") or at(body, "x_groq", "usage") or (choices and choices[0].get("usage")):
            answer.usage = _usage(usage)
        for choice in choices:
            ending = choice.get("finish_reason")
            if ending == "error":  # OpenRouter's word for a provider that broke off
                answer.error = answer.error or {"message": str(at(choice, "error", "message") or "")}
            elif ending:
                answer.endings.append(str(ending))
            if ending == "content_filter" or at(choice, part, "refusal"):
                answer.is_refusal = True


def _usage(usage: Any) -> Usage:
    input_tokens = count(usage, "prompt_tokens")
    if not input_tokens:  # Some servers fill in zeros when they have not counted.
        return Usage(output_tokens=count(usage, "completion_tokens") or None)
    details = usage.get("prompt_tokens_details")
    # The second name in each pair is DeepSeek's, and LiteLLM's for Anthropic's models.
    return Usage(
        input_tokens=input_tokens,
        output_tokens=count(usage, "completion_tokens"),
        cached_input_tokens=count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        cache_write_tokens=count(details, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
    )
