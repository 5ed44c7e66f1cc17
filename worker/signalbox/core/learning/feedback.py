"""What a signal says that was not known before. Each fact about one answer is learned only once."""

from msgspec.structs import replace

from signalbox.core.budget import attempts
from signalbox.core.budget.ledger import Posting
from signalbox.core.budget.prices import Prices
from signalbox_schemas.answer_terms import is_flawed
from signalbox_schemas.events import FAILURES, Signal
from signalbox_schemas.records import Charge
from signalbox_state.books import Attempt
from signalbox_state.learning import Feedback


def feedback_of(signal: Signal, posting: Posting, model: int, request: int, prices: Prices) -> list[Feedback]:
    """One item. A further vote on an answer gives a second, which takes back the mean of the earlier votes."""
    before, after, charge = posting.before, posting.after, posting.charge
    new = Feedback(model=model, request=request, billed_usd=charge.billed_usd, reserved_usd=charge.reserved_usd)
    if signal.role == "judge":  # It answered another question than the request's, so only its bill counts.
        new.judge_usd = charge.billed_usd
        return [new]
    if signal.status is not None:
        # A model that declines gives the caller no more than one that fails, unless a grade says that it was right to.
        has_failed = signal.status in FAILURES or (signal.status == "refused" and not after.votes)
        is_theirs = signal.status == "invalid" or (signal.status == "rate_limited" and signal.tenant is not None)
        if not is_theirs and before.status is None:
            new.failed = float(has_failed)
    elif posting.is_new and (signal.lens, signal.notice, signal.role) == (None, None, None):
        new.failed = 0.0  # It has answered, or there would be no news.

    if signal.answer_terms is not None and not before.terms:
        new.is_flawed = is_flawed(signal.answer_terms)
    if after.status in (None, "ok"):  # No other call says how long a real answer is, or takes.
        if not before.is_timed:
            new.latency_s = signal.latency_s
        if before.output_tokens is None and before.reported_usd is None:
            new.output_tokens, new.cost_usd = after.output_tokens, after.reported_usd
        if before.input_tokens is None:
            new.input_tokens = after.input_tokens
        if before.cached_tokens is None:
            new.cached_tokens = after.cached_tokens
        if _is_comparable(after) and not _is_comparable(before):
            new.reported_usd, new.listed_usd = after.reported_usd, attempts.listed_usd(after, prices)

    if signal.role == "comparison":  # Only answers that differ are graded, so these grades hold only as a pair.
        new.is_comparison, new.differs = posting.is_new, None if signal.agrees is None else not signal.agrees
        if signal.quality is not None and signal.served_quality is not None:
            new.differs, new.lead = True, signal.served_quality - signal.quality
        return [new]
    if after.votes == before.votes:
        return [new]
    new.quality = after.vote_sum / after.votes
    if not before.votes:
        return [new]
    return [new, Feedback(model=model, request=request, count=-1.0, quality=before.vote_sum / before.votes)]


def once_matched(early: list[Feedback], request: int, charges: list[Charge]) -> list[Feedback]:
    """Feedback that came before its request, to teach what it could not without it. `charges` are the match's."""
    matched = [
        replace(
            each, request=request, is_counted=True, billed_usd=0.0, reserved_usd=0.0, reported_usd=None, listed_usd=None
        )
        for each in early
    ]
    for charge in charges if matched else ():
        matched[0].billed_usd += charge.billed_usd
        matched[0].reserved_usd += charge.reserved_usd
    return matched


def _is_comparable(attempt: Attempt) -> bool:
    return attempt.reported_usd is not None and attempt.input_tokens is not None and attempt.output_tokens is not None


def as_pair(compared: Feedback, served: int, baseline: int) -> tuple[int, float] | None:
    """A comparison's challenger and its loss, or None unless just one side is the baseline. Models are the roster's."""
    was_kept, lead = served == baseline, compared.lead or 0.0
    if served < 0 or was_kept == (compared.model == baseline):
        return None
    return (compared.model, lead) if was_kept else (served, -lead)
