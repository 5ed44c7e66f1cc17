"""Which call a signal is about, what is then known of that call, and what it costs."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from signalbox.core.budget.prices import Prices
from signalbox_schemas.answer_terms import LENS_TERMS
from signalbox_schemas.events import FAILURES, NO_MODEL, Signal
from signalbox_state.books import Attempt
from signalbox_state.window import Decided

MAX_BILL_USD = 1e6
"""A larger cost counts as this much. Otherwise correcting it would leave nothing of the cents beside it."""
UNANSWERED = FAILURES | {"invalid"}
JUDGE_PROMPT_TOKENS, JUDGE_VERDICT_TOKENS = 300, 300
"""About what a judge reads beside the request and its answers, and what it writes. They set what its call reserves."""
_TERM_STEPS = 255


def place_of(signal: Signal, attempts: Sequence[Attempt]) -> int:
    """Which of a request's attempts the signal is about: one past the last for a new one.

    Without an `attempt`, a status goes to the model's first attempt that has none, and anything else to its last one
    that did not fail.
    """
    own = [place for place, attempt in enumerate(attempts) if attempt.model == signal.model]
    if signal.attempt is not None:
        own = [place for place in own if attempts[place].number == signal.attempt]
    elif signal.status is not None:
        own = [place for place in own if attempts[place].status is None][:1]
    else:
        own = [place for place in own if attempts[place].status not in UNANSWERED] or own
    return own[-1] if own else len(attempts)


def updated(before: Attempt, signal: Signal) -> Attempt:
    """A later count or cost corrects an earlier one. Votes are averaged."""
    after = replace(before)
    if signal.status is not None:
        after.status = signal.status
    if signal.cost_usd is not None:
        after.reported_usd = min(signal.cost_usd, MAX_BILL_USD)
    if signal.input_tokens is not None:
        after.input_tokens = signal.input_tokens
    if signal.output_tokens is not None:
        after.output_tokens = signal.output_tokens
    if signal.cached_input_tokens is not None:
        after.cached_tokens = signal.cached_input_tokens
    if signal.cache_write_tokens is not None:
        after.written_tokens = signal.cache_write_tokens
    if signal.latency_s is not None:
        after.is_timed = True
    if signal.answer_terms is not None:
        after.terms = _packed(signal.answer_terms)
    if signal.quality is not None and after.status not in UNANSWERED:  # A failure is no poor answer.
        after.votes += 1
        after.vote_sum += signal.quality
    return after


def _packed(terms: Mapping[Any, float]) -> bytes:
    return bytes([int(terms.get(name, 0.0) * _TERM_STEPS + 0.5) for name in LENS_TERMS])


def terms_of(attempt: Attempt) -> dict[str, float]:
    return {name: steps / _TERM_STEPS for name, steps in zip(LENS_TERMS, attempt.terms, strict=True)}


def listed_usd(attempt: Attempt, prices: Prices, input_tokens: float = 0.0, output_tokens: float = 0.0) -> float | None:
    """At the declared prices, with the given counts for those that it lacks. None if its model has been retired."""
    cached, written = attempt.cached_tokens or 0.0, attempt.written_tokens or 0.0
    counted_in = max(input_tokens if attempt.input_tokens is None else attempt.input_tokens, cached + written)
    counted_out = output_tokens if attempt.output_tokens is None else attempt.output_tokens
    price = prices.of(attempt.model, counted_in)
    return None if price is None else min(price.cost(counted_in, counted_out, cached, written), MAX_BILL_USD)


def judges_tokens(input_tokens: float, output_tokens: float) -> tuple[float, float]:
    """The input and output of a judge's call about a request of this size. It reads two answers."""
    return input_tokens + 2 * output_tokens + JUDGE_PROMPT_TOKENS, JUDGE_VERDICT_TOKENS


def amounts(attempt: Attempt, prices: Prices, request: Decided | None, chosen: str | None) -> tuple[float, float]:
    """What is billed for it, and what is still only predicted.

    A reported cost replaces one from tokens, which replaces the prediction. A failure with neither costs nothing.
    """
    if attempt.reported_usd is not None:
        return attempt.reported_usd, 0.0
    has_failed = attempt.status in UNANSWERED or attempt.model == NO_MODEL
    estimated_in, predicted_out = (request.input_tokens, request.output_tokens) if request else (0.0, 0.0)
    is_counted = attempt.input_tokens is not None or attempt.output_tokens is not None
    billed = listed_usd(attempt, prices, estimated_in) if is_counted else None
    if has_failed or request is None or (billed is not None and attempt.output_tokens is not None):
        return billed or 0.0, 0.0
    if billed is None and attempt.model == chosen:
        return 0.0, request.reserved_usd
    whole = listed_usd(attempt, prices, estimated_in, predicted_out)
    return billed or 0.0, (whole or 0.0) - (billed or 0.0)
