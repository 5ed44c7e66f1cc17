"""Which field each column holds. A nested field is a column too, named by its path: `usage|prompt_tokens`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from signalbox.history.layout import CONTENTS, FIELDS, MEASURES, Layout
from signalbox_schemas.errors import InvalidInput

Record = dict[str, Any]

BARE_LATENCY = "latency"
"""Stands for a field where the column's name gives no unit."""
OUTCOME_FIELDS = (*MEASURES, BARE_LATENCY)
MAX_DEPTH = 4

_TIMES = ("latency", "latencies", "duration", "response_time", "elapsed", "elapsed_time", "total_latency")
_OTHER_NAMES = {
    "id": ["sample_id"],
    "task": ["eval_name"],
    "model": ["model_name"],
    "outcomes": ["results"],
    "quality": ["score", "scores", "qualities", "grade", "rating", "correct", "is_correct", "accuracy", "passed"],
    "cost_usd": ["cost", "costs", "costs_usd", "total_cost", "total_cost_usd", "cost_total", "cost_in_usd", "spend"],
    "cost_cents": ["cost_in_cents", "cost_usd_cents", "total_cost_cents"],
    "latency_s": [f"{time}_{unit}" for time in (*_TIMES, "time") for unit in ("s", "sec", "secs", "seconds")],
    "latency_ms": [f"{time}_{unit}" for time in (*_TIMES, "time") for unit in ("ms", "millis", "milliseconds")],
    BARE_LATENCY: _TIMES,
    "input_tokens": ["prompt_tokens", "tokens_in", "tokens_input", "tokens_prompt", "usage_input"],
    "output_tokens": ["completion_tokens", "tokens_out", "tokens_output", "tokens_completion", "usage_output"],
    "cached_input_tokens": ["cached_tokens", "cache_read_tokens", "cache_read_input_tokens"],
    "cache_write_tokens": ["cache_creation_input_tokens"],
}
_FIELD_OF_NAME = {name: field for field, names in _OTHER_NAMES.items() for name in names} | {f: f for f in FIELDS}
_ONLY_AT_THE_TOP = ("id", "status", "body", "features")  # Further down, these words mean other things.
_OF_A_JUDGE = re.compile(r"judge|grader|grading|evaluator", re.IGNORECASE)
_NOT_A_SCORE = re.compile(r"reason|explanation|comment|rationale|name", re.IGNORECASE)

# How surely a column holds a field. Where several may hold it, the surest does.
_NAMED_BY_THE_USER, _OWN_NAME, _OTHER_NAME, _NESTED_OWN_NAME, _NESTED_OTHER_NAME = range(5)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """The form in which names are compared.

    >>> plain("Latency (ms)"), plain("latencyMs"), plain("usage|Prompt Tokens")
    ('latency_ms', 'latency_ms', 'usage_prompt_tokens')
    """
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def is_ignored(column: str, layout: Layout) -> bool:
    """To ignore a nested field is to ignore all that it holds."""
    return any(plain(name) in (plain(column), *map(plain, column.split("|"))) for name in layout.ignore)


def field_named(name: str, layout: Layout) -> str | None:
    """The field that a name stands for: by the user's word, or else by custom."""
    for field, column in layout.columns.items():
        if plain(column) == plain(name):
            return field
    usual = _FIELD_OF_NAME.get(plain(name))
    return None if _slot(usual) in map(_slot, layout.columns) else usual


def fields_of(columns: Sequence[str], layout: Layout, wanted: Sequence[str]) -> dict[str, str]:
    """From each of the `wanted` fields to the column that holds it."""
    claims = defaultdict[str | None, list[tuple[int, str, str]]](list)
    for column in columns:
        rank, field = _claim(column, layout)
        if field is not None and field in wanted and not is_ignored(column, layout):
            claims[_slot(field)].append((rank, field, column))
    chosen = {}
    for (rank, field, column), *others in map(sorted, claims.values()):
        if others and others[0][0] == rank and not _say_the_same(field, others[0][1]):
            first, second = (name.replace("|", ".") for name in (column, others[0][2]))
            option = f"--column {'latency_s' if field == BARE_LATENCY else field}=NAME"
            raise InvalidInput(f"both {first!r} and {second!r} may be the `{field}`: say which is, with {option}")
        chosen[field] = column
    # A request's own text stands at the top, if there is any there. `template|prompt` is then something else.
    if any(field in CONTENTS and "|" not in column for field, column in chosen.items()):
        return {field: column for field, column in chosen.items() if field not in CONTENTS or "|" not in column}
    return chosen


def flattened(record: Record, layout: Layout, path: str = "") -> Record:
    """Nested fields as columns. A request's content and a model's answer stay whole."""
    flat: Record = {}
    for key, cell in record.items():
        column = f"{path}{key}"
        if type(cell) is list and cell and all(isinstance(s, dict) and {"name", "value"} <= s.keys() for s in cell):
            cell = {str(score["name"]): score["value"] for score in cell}
        if type(cell) is dict and column.count("|") < MAX_DEPTH and not _stays_whole(column, layout):
            flat |= flattened(cell, layout, f"{column}|")
        else:
            flat[column] = cell
    return flat


def _stays_whole(column: str, layout: Layout) -> bool:
    return column == "answer" or field_named(column, layout) in ("body", "outcomes")


def _claim(column: str, layout: Layout) -> tuple[int, str | None]:
    steps = re.split(r"[|.]", column)
    if field := field_named(column, layout):
        if field in layout.columns:
            return _NAMED_BY_THE_USER, field
        return _OWN_NAME if plain(column) == field else _OTHER_NAME, field
    if len(steps) == 1:
        return 0, None
    field = field_named("_".join(steps[-2:]), layout) or field_named(steps[-1], layout)
    if field in _ONLY_AT_THE_TOP or (field != "quality" and _OF_A_JUDGE.search(column)):
        return 0, None
    is_a_score = field_named(steps[0], layout) == "quality" and (len(steps) == 2 or steps[-1] == "value")
    if is_a_score and field is None and not _NOT_A_SCORE.search(steps[-1]):
        field = "quality"
    return _NESTED_OWN_NAME if plain(steps[-1]) == field else _NESTED_OTHER_NAME, field


def _slot(field: str | None) -> str | None:
    """An outcome has one latency and one cost, in whichever unit."""
    return {"latency_ms": "latency_s", BARE_LATENCY: "latency_s", "cost_cents": "cost_usd"}.get(field or "", field)


def _say_the_same(field: str, other: str) -> bool:
    return {field, other} in ({"latency_s", "latency_ms"}, {"cost_usd", "cost_cents"})
