"""Decisions joined to what came of them, in bounded memory."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct

from signalbox.core.learning import answer_lens
from signalbox_schemas.events import FAILURES, NO_MODEL, Signal
from signalbox_schemas.records import AuditRecord, CascadeStep, Certificate, Contrast, Match, Observation

T = TypeVar("T")
WINDOW = 200_000
BATCH = 512


class Compared(NamedTuple):
    """How another model's answer compared with the one that was served."""

    agrees: bool
    lead: float | None  # the served answer's grade less this one's, if both were graded
    is_model_labelled: bool


class Answer(Struct, gc=False):
    """What one model's calls for the caller came to."""

    usd: float = 0.0
    latency_s: float = 0.0
    rsi: float = math.nan  # by the lens that is learned for answers' terms


class Result(Struct, gc=False):
    """What the caller got for one request, over all its attempts. NaN is for what was never told."""

    model: str | None  # the one that answered: the chosen one, unless a signal says otherwise
    cost_usd: float = math.nan
    answers: dict[str, Answer] = {}  # by model, with those that failed or were not kept
    calls: int = 1  # as its cascade counted them
    latency_s: float = math.nan
    unseen_usd: float = 0.0  # the part of the cost that went on comparisons and their judge
    compared: dict[str, Compared] = {}  # by model, for those that came to a verdict
    is_overridden: bool = False  # The caller gave up waiting, so the decision was never used.
    votes: int = 0
    vote_sum: float = 0.0
    has_failed: bool = False
    is_answered: bool = False
    counts_as_zero: bool = False  # It went unanswered, and is in the `_Failures` sample.

    @property
    def quality(self) -> float:
        """The mean of the votes. A sample of the requests whose every attempt failed have 0."""
        if self.votes:
            return self.vote_sum / self.votes
        return 0.0 if self.counts_as_zero else math.nan

    @property
    def is_unanswered(self) -> bool:
        return self.has_failed and not self.is_answered

    def take(self, record: Observation) -> None:
        signal = record.signal
        if record.charge is not None and (record.charge.billed_usd or signal.cost_usd is not None):
            self.bill(record.charge.billed_usd)
        if signal.role is None:
            answer = self.answers.setdefault(signal.model, Answer())
            answer.usd += record.charge.billed_usd if record.charge else 0.0
            answer.latency_s = answer.latency_s if signal.latency_s is None else signal.latency_s
        if signal.role is not None:
            self.unseen_usd += record.charge.billed_usd if record.charge else 0.0
            self._take_verdict(signal)
        elif signal.notice == "fallback":
            self.is_overridden = True
            self.model = self.model if self.is_answered else None if signal.model == NO_MODEL else signal.model
        elif signal.status in FAILURES:
            self.has_failed = True
        elif signal.status != "invalid" and (signal.status or not self.is_answered or signal.model == self.model):
            if signal.model != self.model:
                self.model, self.votes, self.vote_sum = signal.model, 0, 0.0
            self.is_answered = True
            self.latency_s = self.latency_s if signal.latency_s is None else signal.latency_s
            if signal.quality is not None:
                self.votes, self.vote_sum = self.votes + 1, self.vote_sum + signal.quality

    def take_step(self, step: CascadeStep) -> None:
        """The answer that is kept need not be the last. The caller waited for all of them."""
        self.calls = step.calls
        if step.keep is not None and step.calls > 1:
            self.model, self.latency_s = step.keep, step.elapsed_s

    def take_contrast(self, contrast: Contrast) -> None:
        if contrast.lens == answer_lens.NAME and contrast.model in self.answers:
            self.answers[contrast.model].rsi = contrast.rsi

    def bill(self, usd: float) -> None:
        self.cost_usd = usd if math.isnan(self.cost_usd) else self.cost_usd + usd

    def _take_verdict(self, signal: Signal) -> None:
        lead = None if signal.quality is None else (signal.served_quality or 0.0) - signal.quality
        if signal.agrees is not None or lead is not None:
            self.compared[signal.model] = Compared(
                agrees=bool(signal.agrees), lead=lead, is_model_labelled=bool(signal.is_model_labelled)
            )


class _Failures:
    """Every failure is reported, but few answers are graded. So failures count toward quality only as often as
    answers do. Otherwise, with 3% of answers graded, one failure in a hundred would take a quarter off the mean.
    """

    def __init__(self) -> None:
        self.routed = self._unanswered = self._graded = 0
        self._owed = 0.5  # Starting at a half rounds the size of the sample to the nearest.

    def tell(self, result: Result, record: Observation) -> None:
        was_unanswered, was_graded = result.is_unanswered, result.votes > 0
        result.take(record)
        self._unanswered += result.is_unanswered - was_unanswered
        self._graded += (result.votes > 0) - was_graded

    def sampled(self, result: Result) -> Result:
        if result.is_unanswered:
            answered = self.routed - self._unanswered
            self._owed += min(self._graded / answered, 1.0) if answered > 0 else 1.0
            result.counts_as_zero = self._owed >= 1
            self._owed -= result.counts_as_zero
        return result


def joined(
    records: Iterable[AuditRecord], summarise: Callable[[list[Certificate]], Sequence[T]]
) -> Iterator[tuple[T, Result]]:
    """A summary of each certificate, and its result.

    `summarise` gets runs of certificates under one manifest, so that only what it returns need be kept.
    """
    waiting: OrderedDict[str, tuple[list[T], Result]] = OrderedDict()
    early: OrderedDict[str, list[Observation]] = OrderedDict()
    failures = _Failures()
    run: list[Certificate] = []
    boxes: list[list[T]] = []

    def close_run() -> None:
        for box, summary in zip(boxes, summarise(run) if run else (), strict=True):
            box.append(summary)
        run.clear()
        boxes.clear()

    for record in records:
        if isinstance(record, Certificate):
            id = record.request_id
            if run and (len(run) == BATCH or id in waiting or _kind_of(record) != _kind_of(run[0])):
                close_run()
            if id in waiting or len(waiting) == WINDOW:
                box, result = waiting.pop(id if id in waiting else next(iter(waiting)))
                yield box[0], failures.sampled(result)
            run.append(record)
            boxes.append([])
            waiting[id] = boxes[-1], Result(record.model)
            failures.routed += record.model is not None
        elif isinstance(record, Observation) and (id := record.signal.request_id or ""):
            if id in waiting:
                failures.tell(waiting[id][1], record)
            else:
                early.setdefault(id, []).append(record)
                if len(early) > WINDOW:
                    early.popitem(last=False)
        elif isinstance(record, CascadeStep) and record.request_id in waiting:
            waiting[record.request_id][1].take_step(record)
        elif isinstance(record, Contrast) and record.request_id in waiting:
            waiting[record.request_id or ""][1].take_contrast(record)
        elif isinstance(record, Match) and record.request_id in waiting:
            result = waiting[record.request_id][1]
            for observation in early.pop(record.request_id, ()):
                failures.tell(result, observation)
            if correction := sum(charge.billed_usd for charge in record.charges):
                result.bill(correction)
    close_run()
    for box, result in waiting.values():
        yield box[0], failures.sampled(result)


def _kind_of(certificate: Certificate) -> tuple[str, int]:
    return certificate.manifest, certificate.schema_version
