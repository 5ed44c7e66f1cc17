"""The checked requests of a shard, and the step that follows each of their answers.

A step is worked out by `next_step`, which changes nothing, and takes effect with `commit`. A further call is
reserved in the ledger, as a decision is.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from signalbox.core.budget.attempts import UNANSWERED
from signalbox.core.budget.ledger import Ledger, Posting, attempts_of
from signalbox.core.decision import admission, options
from signalbox.core.decision.policy import Policy
from signalbox.core.learning.answer_examples import tilts_of
from signalbox.core.learning.answer_lens import AnswerLens
from signalbox_schemas.events import NextStep, Signal
from signalbox_schemas.records import CascadeStep, Certificate, Constraints
from signalbox_state.books import Attempt
from signalbox_state.cascades import Cascade, Offer
from signalbox_state.learning import Feedback
from signalbox_state.shard import ShardState
from signalbox_state.window import Decided


class Stepped(NamedTuple):
    record: CascadeStep
    cascade: Cascade
    request: Decided
    reservation: tuple[Signal, Posting] | None


class Cascades:
    def __init__(self, state: ShardState, ledger: Ledger) -> None:
        self._state, self._ledger, self._table = state, ledger, state.windows.cascades

    def open(self, certificates: Iterable[Certificate]) -> None:
        for certificate in certificates:
            if certificate.is_checked:
                self._table.put(certificate.request_id, _opened(certificate))
            else:  # An id that has expired and come again is a new request.
                self._table.remove(certificate.request_id)

    def forget(self, request_ids: Iterable[str]) -> None:
        for request_id in self._table.rows.keys() & request_ids if self._table.rows else ():
            self._table.remove(request_id)

    def is_open(self, request_id: str | None) -> bool:
        return (cascade := self._table.rows.get(request_id or "")) is not None and bool(cascade.offers)

    def without_step(self, signal: Signal) -> NextStep:
        """For a signal that gets no step of its own: the request's latest, or else to keep what it has."""
        assert signal.request_id is not None
        cascade = self._table.rows.get(signal.request_id)
        if cascade is not None and cascade.last is not None and (cascade.last.signal_id == signal.id or cascade.kept):
            return replace(cascade.last, signal_id=signal.id)
        keep = None if signal.status in UNANSWERED else signal.model
        return NextStep(request_id=signal.request_id, signal_id=signal.id, keep=keep)

    def next_step(self, policy: Policy, lens: AnswerLens, signal: Signal, request: Decided, now: float) -> Stepped:
        """The ledger must have the signal already."""
        assert signal.request_id is not None
        cascade = self._table.rows[signal.request_id]
        cascade = replace(cascade, waited_s=cascade.waited_s + (signal.latency_s or 0.0))
        calls = attempts_of(self._state, signal.request_id)
        if signal.status not in UNANSWERED:
            tilts = tilts_of(self._state, policy.forecaster.predictors, request.place)
            held = options.with_answer(policy, lens, cascade, signal, tilts)
            if not cascade.held and not held[0].is_flawed:
                billed_usd = sum(call.billed_usd for call in calls if call.model == signal.model)
                cascade = replace(cascade, offers=options.repriced(cascade.offers, signal.model, billed_usd))
            cascade = replace(cascade, held=held)
        record = CascadeStep(
            request_id=signal.request_id,
            signal_id=signal.id,
            model=signal.model,
            per_usd=cascade.per_usd,
            per_s=cascade.per_s,
            calls=1 + len(cascade.asked),
            spent_usd=sum(call.billed_usd + call.reserved_usd for call in calls),
            elapsed_s=max(now - request.ts, cascade.waited_s),
            ts=now,
        )
        tried = {signal.model, *cascade.asked, *(call.model for call in calls if call.status is not None)}
        offers = [own for own in cascade.offers if own.model not in tried and own.model in policy.manifest.models]
        record.excluded = admission.exclusions(policy, cascade, offers, request, record)
        offers = [own for own in offers if own.model not in record.excluded]
        record.options = options.options_for(policy, cascade, offers, cascade.max_calls - record.calls)
        chosen = options.cheapest(record.options, cascade.per_usd, cascade.per_s)
        if chosen is None or chosen.is_held:
            record.keep = None if chosen is None else chosen.model
            record.compare = _still_compared(cascade, record)
            return Stepped(record, replace(cascade, offers=[], compare=[]), request, reservation=None)

        call = Signal(id=signal.id, request_id=signal.request_id, model=chosen.model, attempt=_next_number(calls))
        posting = self._ledger.posting_for(call, request, now)
        record.ask, record.charge = chosen.model, posting.charge
        return Stepped(record, replace(cascade, asked=[*cascade.asked, chosen.model]), request, (call, posting))

    def commit(self, stepped: Stepped, rsi: float | None) -> tuple[NextStep, list[Feedback]]:
        """Its record must be in the chain. Returns the caller's answer, and what the learner should hear."""
        record, roster = stepped.record, self._state.learning.trends.roster
        cascade = replace(stepped.cascade, last=record.next_step(rsi))
        self._table.put(record.request_id, cascade)
        news = Feedback(model=roster.index(record.ask or record.model), request=stepped.request.place, count=0.0)
        if stepped.reservation is not None:
            call, posting = stepped.reservation
            self._ledger.post(posting, call, stepped.request, record.ts)
            news.reserved_usd = posting.charge.reserved_usd
        elif cascade.baseline is not None:
            news.overcharge = _charged(cascade) - cascade.planned_loss
        return record.next_step(rsi), [news] if news.reserved_usd or news.overcharge else []

    def explain(self, signal: Signal, feedback: Sequence[Feedback]) -> None:
        """Tell the learner how a graded answer was selected, or it would take the model for better than it is."""
        if (cascade := self._table.rows.get(signal.request_id or "")) is None or not cascade.held:
            return
        first, kept = cascade.held[0], cascade.kept
        for each in feedback:
            if signal.role is None:
                # Once another model has answered, which answer is graded rests on more than its own terms.
                is_alone = signal.model == first.model and len(cascade.held) == 1
                each.is_checked, each.lift = True, first.lift if is_alone else None
                each.charged = _charged(cascade) if kept is not None and kept.model == signal.model else None
            elif signal.model == first.model and kept is not None and kept.model == cascade.baseline:
                # The learner reads a pair from the side of the model that the decision chose.
                each.model, each.is_comparison = self._state.learning.trends.roster.index(kept.model), True
                each.lead = None if each.lead is None else -each.lead


def _opened(c: Certificate) -> Cascade:
    rivals, asked, allowance = c.candidates, c.constraints, c.baseline
    losses = [1 - quality * (1 - failing) for quality, failing in zip(rivals.quality, rivals.failure_rate, strict=True)]
    columns = rivals.cost_usd, rivals.cost_high_usd, rivals.latency_s, rivals.latency_high_s
    offers = map(Offer, rivals.models, losses if allowance is None else allowance.loss, *columns)
    utilities = dict(zip(rivals.models, c.first_utilities, strict=True))
    per_usd, per_s = c.step_weights
    return Cascade(
        offers=[offer for offer in offers if offer.model not in rivals.excluded],
        per_usd=per_usd,
        per_s=per_s,
        max_calls=c.max_calls,
        limits=Constraints(
            max_cost_usd=asked.max_cost_usd, max_latency_s=asked.max_latency_s, deadline_ts=asked.deadline_ts
        ),
        baseline=None if allowance is None else allowance.model,
        planned_loss=allowance.opening.loss if allowance and allowance.opening else 0.0,
        is_exploring=any(utilities[model] > utilities[c.model or ""] for model in utilities.keys() - rivals.excluded),
        compare=list(c.compare),
    )


def _charged(cascade: Cascade) -> float:
    """What the answer that was kept costs the allowance. The baseline's own costs nothing, whatever it is like."""
    kept = cascade.kept
    return 0.0 if kept is None or kept.model == cascade.baseline else kept.loss


def _still_compared(cascade: Cascade, record: CascadeStep) -> list[str]:
    """The models to compare the kept answer with.

    If the decision wanted the first answer compared with the baseline's, that holds whichever of the two is kept.
    Otherwise only the answers that look best would ever be compared.
    """
    if not cascade.compare or not cascade.held or (first := cascade.held[0].model) == cascade.baseline:
        return []
    if record.keep != first:
        return [first] if record.keep == cascade.baseline else []
    ceiling, answered = cascade.limits.max_cost_usd, {each.model for each in cascade.held}
    to_call = sum(own.cost_high_usd for own in cascade.offers if own.model in set(cascade.compare) - answered)
    return cascade.compare if ceiling is None or record.spent_usd + to_call <= ceiling else []


def _next_number(calls: Sequence[Attempt]) -> int:
    return max((call.number for call in calls), default=0) + 1
