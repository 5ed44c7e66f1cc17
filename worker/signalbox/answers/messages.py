"""An answer from any of the three APIs, as an assistant's message in OpenAI's chat form."""

import json
from typing import Any

from signalbox_schemas.events import HistoryRow

Json = dict[str, Any]

MAX_LOGPROBS = 256

_TEXT_TYPES = ("text", "output_text")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning")


def message_in(reply: Any) -> Json | None:
    """The message in the body of an unstreamed reply, or None if it holds none. Of several choices, it is the first.

    >>> message_in({"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Paris"}]})
    {'role': 'assistant', 'content': 'Paris'}
    """
    match reply:
        case {"choices": [{"message": dict(message)}, *_]}:
            return message
        case {"output": list(parts)} | {"content": list(parts)}:
            return _message_of(parts)
    return None


def answer_in(row: HistoryRow, model: str) -> Json | None:
    """A model's message in a row of history, which may give only its text."""
    answer = row.outcomes[model].answer if model in row.outcomes else None
    if isinstance(answer, str):
        return {"content": answer}
    return answer if isinstance(answer, dict) and answer.keys() & {"content", "tool_calls"} else None


def ending_in(reply: Any) -> str | None:
    """Why the answer in a reply ended, in the provider's own word."""
    match reply:
        case (
            {"choices": [{"finish_reason": str(ending)}, *_]}
            | {"stop_reason": str(ending)}
            | {"incomplete_details": {"reason": str(ending)}}
        ):
            return ending
    return None


def logprobs_in(reply: Any) -> list[float]:
    """Those of the answer's last tokens, if the request asked for them."""
    match reply:
        case {"choices": [{"logprobs": {"content": list(tokens)}}, *_]} | {
            "output": [*_, {"content": [{"logprobs": list(tokens)}, *_]}]
        }:
            values = [token.get("logprob") for token in tokens[-MAX_LOGPROBS:] if isinstance(token, dict)]
            return [float(value) for value in values if isinstance(value, int | float) and -1e6 < value <= 0]
    return []


def text_of(message: Json) -> str | None:
    """What a message says, or None if its content is more than text."""
    content = message.get("content") or ""
    if isinstance(content, list) and all(map(_is_text, content)):
        return "".join(part["text"] for part in content)
    return content if isinstance(content, str) else None


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def _message_of(items: list[Any]) -> Json:
    message: Json = {"role": "assistant", "content": None}
    said = []
    for part in _parts(items):
        match part:
            case {"type": "tool_use", "name": name}:
                call = _call(part.get("id"), name, json.dumps(part.get("input"), ensure_ascii=False))
                message.setdefault("tool_calls", []).append(call)
            case {"type": "function_call", "name": name}:
                message.setdefault("tool_calls", []).append(_call(part.get("call_id"), name, part.get("arguments")))
            case {"type": "refusal", "refusal": refusal}:
                message["refusal"] = refusal
            case {"type": kind} if kind in _REASONING_TYPES:
                pass
            case _:  # A part of an unknown kind is kept, or two answers that differ only in it would agree.
                said.append(part)
    if said:
        text = text_of({"content": said})
        message["content"] = said if text is None else text
    return message


def _parts(items: list[Any]) -> list[Any]:
    """The Responses API keeps a message's parts one level further down than Anthropic's does."""
    parts = []
    for item in items:
        match item:
            case {"type": "message", "content": list(inner)}:
                parts += inner
            case _:
                parts.append(item)
    return parts


def _call(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
