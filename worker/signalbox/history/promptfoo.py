"""The results that `promptfoo eval` writes as JSON or JSON Lines."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from signalbox.history.columns import Record
from signalbox.history.layout import Layout
from signalbox.history.names import LoggedRow
from signalbox.history.rows import Trials
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow

_CALL_FAILED = 2  # The `failureReason` of a call that gave no answer. An answer that failed an assertion has 1.
_PROVIDER_ID = re.compile(
    r"(?P<provider>[\w-]+):(?:(?:chat|messages|completion|responses|converse):)?(?P<model>[^/].*)"
)
_LITELLM_PROVIDERS = {"vertex": "vertex_ai", "google": "gemini", "azureopenai": "azure", "togetherai": "together_ai"}


class _Provider(Struct):
    id: str
    label: str | None = None


class _Prompt(Struct):
    raw: str


class _Usage(Struct):
    prompt: float | None = None
    completion: float | None = None


class _Response(Struct, rename="camel"):
    error: Any = None
    cached: bool | None = None
    token_usage: _Usage | None = None


class _Grading(Struct):
    reason: Any = None


class _Result(Struct, rename="camel"):
    provider: _Provider
    prompt: _Prompt
    response: _Response | None = None
    grading_result: _Grading | None = None
    failure_reason: int | None = None
    score: float | None = None
    cost: float | None = None
    latency_ms: float | None = None


def is_result(record: Record) -> bool:
    prompt = record.get("prompt")
    return isinstance(prompt, dict) and "raw" in prompt and "provider" in record


def rows_of(records: Iterable[tuple[int, Record]], layout: Layout) -> list[HistoryRow]:
    """A model is called by its label or, with none, by its provider's id."""
    trials = Trials(LoggedRow)
    for line, record in records:
        try:
            result = msgspec.convert(record, _Result, strict=False)
            outcome = _outcome(result, layout) | {"provider_names": _names(result.provider.id)}
        except ValueError as error:
            raise InvalidInput(f"result {line}: {error}") from None
        trials.add(line, _request(result.prompt.raw), result.provider.label or result.provider.id, outcome)
    return trials.rows()


def _request(raw: str) -> Record:
    """A chat prompt is kept as JSON text."""
    with suppress(ValueError):
        messages = json.loads(raw)
        if isinstance(messages, list) and messages and all(isinstance(m, dict) and "role" in m for m in messages):
            return {"messages": messages}
    return {"prompt": raw}


def _outcome(result: _Result, layout: Layout) -> Record:
    response = result.response or _Response()
    if result.failure_reason == _CALL_FAILED or response.error:
        return {"status": "error"}
    # A test with no assertions scores 1, whatever the answer.
    is_graded = result.grading_result is None or result.grading_result.reason != "No assertions"
    usage = response.token_usage or _Usage()
    return {
        "quality": layout.quality(result.score) if is_graded else None,
        "cost_usd": result.cost or None,  # It is 0 for a model that promptfoo cannot price.
        "latency_s": None if response.cached or result.latency_ms is None else result.latency_ms / 1000,
        "input_tokens": usage.prompt or None,
        "output_tokens": usage.completion or None,
    }


def _names(provider_id: str) -> list[str]:
    """The id, and the names by which LiteLLM and the provider itself call the model.

    >>> _names("openai:chat:gpt-4o")
    ['openai:chat:gpt-4o', 'openai/gpt-4o', 'gpt-4o']
    """
    if not (parts := _PROVIDER_ID.fullmatch(provider_id)):
        return [provider_id]
    provider = _LITELLM_PROVIDERS.get(parts["provider"], parts["provider"])
    return [provider_id, f"{provider}/{parts['model']}", parts["model"]]
