"""A judge: a model of the manifest that grades answers.

Each answer that differs from the first is shown beside it twice, once in each order, because judges favour a place.
"""

import asyncio
from collections.abc import Awaitable, Callable
from statistics import fmean

from msgspec import Struct

from signalbox.answers.agreement import groups_of
from signalbox.answers.messages import Json, text_of
from signalbox.core.features.reading import read
from signalbox.grading.cases import Case, Grades, is_open_to
from signalbox.grading.judge_prompt import Question, question_about
from signalbox_schemas.content import Content
from signalbox_schemas.events import Outcome
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints

MAX_OUTPUT_TOKENS = 2048
"""It bounds what a call can cost, and leaves a reasoning model some room to think."""
TIMEOUT_S = 120.0
MAX_OPEN_CALLS = 8
CLEAR_LEAD = 0.3
"""A smaller difference between two scores is often only the judge's liking for a place."""

_UNSEEN = frozenset({"vision", "audio", "video", "pdf"})
"""A judge is sent only text, so it cannot grade an answer about one of these."""


class Verdict(Struct, kw_only=True):
    """What came of one call to the judge."""

    message: Json | None = None
    usage: Outcome | None = None  # None if no call was made
    failure: str = "gave no answer"  # if there is no message, in words that quote no prompt


class Pair(Struct, frozen=True, kw_only=True):
    """Two answers' scores, with `one` shown first and then with `other` shown first."""

    one: tuple[float, float]
    other: tuple[float, float]

    @property
    def leads(self) -> list[float]:
        """Of `one` over `other`, in each order."""
        return [round(own - theirs, 6) for own, theirs in zip(self.one, self.other, strict=True)]

    @property
    def is_decisive(self) -> bool:
        return min(self.leads) >= CLEAR_LEAD or max(self.leads) <= -CLEAR_LEAD


Ask = Callable[[Case, Json], Awaitable[Verdict]]
"""Sends a chat request, which lacks only its `model`, to the judge. It may decline to, as when a cap is reached."""


class Judge:
    def __init__(self, model: str, ask: Ask, *, timeout_s: float | None = TIMEOUT_S) -> None:
        self.model, self._ask, self._timeout_s = model, ask, timeout_s
        self._places = asyncio.Semaphore(MAX_OPEN_CALLS)

    def may_see(self, manifest: Manifest, asked: Constraints) -> bool:
        return _UNSEEN.isdisjoint(asked.requires or ()) and is_open_to(self.model, manifest, _on_who_reads(asked))

    async def grade(self, case: Case) -> Grades:
        grades = Grades(is_model_labelled=True)
        has_attachments = not _UNSEEN.isdisjoint(read(Content(body=case.body)).requires)
        if has_attachments or not self.may_see(case.manifest, case.asked):
            grades.failures.append("the request's constraints or attachments keep it from the judge")
            return grades
        if not case.answers:
            return grades
        first, *others = groups_of(case.answers)
        reference = case.answers[first[0]]
        if not others:
            if scores := await self._scores(case, [reference], grades):
                grades.quality = dict.fromkeys(first, scores[0])
            return grades
        pairs = await asyncio.gather(*(self.pair(case, reference, case.answers[each[0]], grades) for each in others))
        judged = [(models, pair) for models, pair in zip(others, pairs, strict=True) if pair]
        if judged:
            grades.is_decisive = any(pair.is_decisive for _, pair in judged)
            # The first answer has a score from each pair. Each other answer keeps the lead that it had in its own.
            usual = fmean(fmean(pair.one) for _, pair in judged)
            grades.quality = dict.fromkeys(first, usual)
            for models, pair in judged:
                grades.quality |= dict.fromkeys(models, min(max(usual - fmean(pair.leads), 0.0), 1.0))
        return grades

    async def close(self) -> None:
        """It holds no connection of its own."""

    async def pair(self, case: Case, one: Json, other: Json, grades: Grades) -> Pair | None:
        """One order alone would carry the judge's bias, so it is no grade. The calls are noted in `grades`."""
        forward = await self._scores(case, [one, other], grades)
        backward = forward and await self._scores(case, [other, one], grades)
        return Pair(one=(forward[0], backward[1]), other=(forward[1], backward[0])) if forward and backward else None

    async def _scores(self, case: Case, answers: list[Json], grades: Grades) -> list[float] | None:
        """The call's usage, and any failure, are noted in `grades`."""
        has_schema = "json_schema" in case.manifest.models[self.model].capabilities
        question = question_about(case.body, answers, has_schema=has_schema)
        verdict = await self._verdict(case, question)
        if verdict.usage is not None:
            grades.usage.append(verdict.usage)
        scores = None if verdict.message is None else question.scores_in(text_of(verdict.message) or "")
        if scores is None:
            failure = verdict.failure if verdict.message is None else "did not end its reply with the scores"
            grades.failures.append(f"the judge {failure}")
        return scores

    async def _verdict(self, case: Case, question: Question) -> Verdict:
        messages = [{"role": "system", "content": question.system}, {"role": "user", "content": question.prompt}]
        most = min(MAX_OUTPUT_TOKENS, case.manifest.models[self.model].max_output_tokens or MAX_OUTPUT_TOKENS)
        size = read(Content(messages=messages))
        # An answer that was cut to fit would be graded for what is left of it.
        if not is_open_to(self.model, case.manifest, _on_who_reads(case.asked, most), round(size.tokens_high)):
            return Verdict(failure="has too small a window for the request and its answers")
        chat: Json = {"messages": messages, "max_tokens": most, "temperature": 0}
        if question.has_schema:
            chat["response_format"] = question.response_format
        try:
            async with self._places, asyncio.timeout(self._timeout_s):
                return await self._ask(case, chat)
        except TimeoutError:  # The provider has read the question, and bills that at least.
            usage = Outcome(status="timeout", input_tokens=round(size.tokens), output_tokens=0)
            return Verdict(usage=usage, failure="did not answer in time")


def _on_who_reads(asked: Constraints, max_tokens: int | None = None) -> Constraints:
    """The constraints that say who may see a request. The others are about who can answer it, and how soon."""
    return Constraints(
        attributes=asked.attributes,
        region=asked.region,
        allowed_models=asked.allowed_models,
        tenant=asked.tenant,
        max_tokens=max_tokens,
    )
