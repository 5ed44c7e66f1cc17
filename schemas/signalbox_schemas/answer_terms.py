"""The names of an answer's judge-free terms. `signalbox.answers` computes them, and docs/cascade.md defines them."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from signalbox_schemas.limits import Share

LensTerm = Literal[
    "cut",
    "empty",
    "looping",
    "malformed",
    "refusal",
    "hedging",
    "unfinished",
    "repetition",
    "surprise",
    "concluded",
    "length",
    "coverage",
    "echo",
    "grounded",
    "unused_numbers",
    "new_numbers",
    "calls",
    "more_calls",
    "off_topic",
    "invented",
    "omitted",
    "wavering",
    "ask_numbers",
    "equations",
]
LENS_TERMS: tuple[str, ...] = get_args(LensTerm)
"""Their order is that of the stored sums, so it is part of the format."""
FLAWS = frozenset(LENS_TERMS[:4])
"""An answer with any of these is spoiled, whatever else it says."""

AnswerTerms = dict[LensTerm | Literal["agreement"], Share]
"""A term that is left out is 0. `agreement` is with the request's first answer."""


def is_flawed(terms: Mapping[Any, float]) -> bool:
    return any(map(terms.get, FLAWS))
