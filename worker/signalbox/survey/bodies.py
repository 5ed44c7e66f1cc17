"""A saved request's body: which API it is for, and what of it is sent again."""

from signalbox.core.features.body import MOST_TOKENS
from signalbox.gateway.apis import CHAT, MESSAGES, RESPONSES, Dialect
from signalbox.gateway.apis.answer import Json, objects
from signalbox.gateway.calls.routing import UPSTREAM_FALLBACKS
from signalbox_schemas.errors import InvalidInput

SETTINGS = frozenset({
    "messages", "input", "system", "instructions", "tools", "functions", "tool_choice", "function_call",
    "parallel_tool_calls", "response_format", "text", "output_config", "max_tokens", "max_completion_tokens",
    "max_output_tokens", "temperature", "top_p", "top_k", "seed", "stop", "stop_sequences", "presence_penalty",
    "frequency_penalty", "logit_bias", "reasoning", "reasoning_effort", "thinking", "verbosity",
})  # fmt: skip
"""What is taken from a row of a data set. Its other fields may hold the right answer, which no model should see."""

# These would change whose answer it is or what it costs, ask for a stream, or leave a copy with the provider.
_NEVER_SENT = {"model", "stream", "stream_options", "n", "best_of", "service_tier", *UPSTREAM_FALLBACKS}
_LIMITS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}
_ANTHROPIC_FIELDS = ("system", "thinking", "stop_sequences", "output_config")
_ANTHROPIC_PARTS = ("tool_use", "tool_result", "image", "document")
_PLAIN_FIELDS = {"messages", "max_tokens", "temperature", "top_p"}


def to_send(body: Json) -> Json:
    sent = {name: value for name, value in body.items() if name not in _NEVER_SENT and value is not None}
    for name in _LIMITS & sent.keys():
        limit = sent.pop(name)
        if type(limit) not in (int, float):
            raise InvalidInput(f"`{name}` must be a number")
        if 1 <= limit <= MOST_TOKENS:  # Some servers write "no limit" as -1, and pandas writes 200 as 200.0.
            sent[name] = int(limit)
    return sent | {"store": False} if sent.get("store") else sent


def limited(body: Json, dialect: Dialect, max_tokens: int) -> Json:
    """With a limit on the answer that its API obeys, unless it has one."""
    name = "max_output_tokens" if dialect is RESPONSES else "max_tokens"
    has_one = name in body or (dialect is CHAT and "max_completion_tokens" in body)
    return body if has_one else body | {name: max_tokens}


def dialect_of(body: Json) -> Dialect | None:
    """None for an API that is not one of the gateway's three.

    >>> [dialect_of(body).name for body in ({"input": "Hi"}, {"system": "Be brief.", "messages": [{}]})]
    ['responses', 'messages']
    """
    if not (turns := objects(body.get("messages"))):
        return RESPONSES if body.get("input") and isinstance(body["input"], str | list) else None
    parts = [part for turn in turns for part in objects(turn.get("content"))]
    if "modelId" in body or any("type" not in part for part in parts):  # Bedrock's Converse
        return None
    is_anthropic = (
        any(name in body for name in _ANTHROPIC_FIELDS)
        or any("input_schema" in tool for tool in objects(body.get("tools")))
        or any(part["type"] in _ANTHROPIC_PARTS for part in parts)
    )
    return MESSAGES if is_anthropic else CHAT


def is_plain_chat(body: Json) -> bool:
    """Whether it is only text, which can be put to a model in any API."""
    return body.keys() <= _PLAIN_FIELDS and all(
        turn.keys() == {"role", "content"}
        and turn["role"] in ("system", "user", "assistant")
        and isinstance(turn["content"], str)
        for turn in body["messages"]
    )
