"""What an answer's tool calls show, held against the request."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec

from signalbox.answers.conformance import Conformance
from signalbox.answers.question import Question
from signalbox.answers.wording import excerpt, words_in

MAX_CALLS = 32
MAX_JSON_CHARACTERS = 2**18
"""Later calls, and JSON that is longer in all, are taken to be sound. That bounds the time."""
STEM = 5
"""Words that begin with the same this many letters are taken for forms of one word."""


def is_malformed(text: str, schema: Any, conformance: Conformance) -> bool:
    if len(text) > MAX_JSON_CHARACTERS:
        return False
    try:
        return not conformance.fits(msgspec.json.decode(text), schema)
    except (ValueError, RecursionError):
        return True


def functions_in(calls: list[Any]) -> list[tuple[str, str]]:
    """The name and the arguments of each call of a function."""
    functions, size = [], 0
    for call in calls[:MAX_CALLS]:
        match call:
            case {"function": {"name": str(name), "arguments": str(arguments)}}:
                if (size := size + len(arguments)) <= MAX_JSON_CHARACTERS:
                    functions.append((name, arguments))
    return functions


def call_terms(question: Question, functions: list[tuple[str, str]]) -> dict[str, float]:
    conformance, tools, is_any_malformed, omitted = Conformance(), question.tools, False, 0.0
    decoded = [_decoded(arguments) for _, arguments in functions]
    for (name, arguments), values in zip(functions, decoded, strict=True):
        tool = tools.get(name, {})
        schema = tool.get("parameters", tool.get("input_schema"))
        is_any_malformed |= bool(tools and not tool) or is_malformed(arguments or "{}", schema, conformance)
        omitted += _share_omitted(schema, values)
    names = dict.fromkeys(name for name, _ in functions)
    purposes = [excerpt(name) + " " + excerpt(_description(tools.get(name, {}))) for name in names]
    purpose = _stems(words_in(excerpt(" ".join(purposes))))
    given = set(words_in(excerpt(" ".join(str(list(values.values())) for values in decoded))))
    return {
        "malformed": is_any_malformed,
        "calls": 1.0,
        "more_calls": math.log(max(len(functions), 1), MAX_CALLS),
        "repetition": (len(functions) - len(set(functions))) / max(len(functions), 1),
        "off_topic": len(purpose - _stems(question.words)) / max(len(purpose), 1),
        "invented": len(given - question.words) / max(len(given), 1),
        "omitted": omitted / max(len(functions), 1),
    }


def _description(tool: dict[str, Any]) -> str:
    return description if isinstance(description := tool.get("description"), str) else ""


def _stems(words: Iterable[str]) -> set[str]:
    """Short words in Latin letters say little of a subject."""
    return {word[:STEM] for word in words if len(word) > 3 or not word.isascii()}


def _share_omitted(schema: Any, values: dict[str, Any]) -> float:
    """Of the parameters that a tool declares."""
    declared = schema.get("properties") if isinstance(schema, dict) else None
    if not isinstance(declared, dict) or not declared:
        return 0.0
    return 1 - sum(name in declared for name in values) / len(declared)


def _decoded(arguments: str) -> dict[str, Any]:
    try:
        values = msgspec.json.decode(arguments)
    except (ValueError, RecursionError):
        return {}
    return values if isinstance(values, dict) else {}
