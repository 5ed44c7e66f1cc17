"""The work of a survey. Several prompts are open at once. Each is put to one model after another, then graded."""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from signalbox.gateway.apis.answer import Json
from signalbox.gateway.upstreams import Upstreams
from signalbox.grading import Case, Grader, Grading, Judge, Verdict, groups_of
from signalbox.grading.vetting import Credit, VettedJudge
from signalbox.survey import estimate
from signalbox.survey.calling import Caller
from signalbox.survey.contenders import Contenders
from signalbox.survey.journal import Asked, Graded, Journal
from signalbox.survey.limits import Ending, Halt, Purse, Watch
from signalbox.survey.orders import Order, Plan, Planner
from signalbox.survey.pacing import Pacing
from signalbox_schemas.manifest import Manifest

PROGRESS_S = 5.0


class Options(Struct, kw_only=True):
    manifest: Manifest
    upstreams: Upstreams
    out: Path
    max_usd: float
    max_tokens: int
    concurrency: int
    grader: Grader | None = None
    judge: str | None = None
    asks_again: bool = False  # for answers that may have been billed and never came, or were cut at a lower limit


class Survey:
    def __init__(self, options: Options, planner: Planner, journal: Journal, say: Callable[[str], None]) -> None:
        self._options, self._planner, self._journal, self._say = options, planner, journal, say
        self.halt, self._was_interrupted = Halt(), False
        self.grading_failures, self._cut_models = Counter[str](), set[str]()
        # A judge's calls may wait for a rate limit, so only the sender's timeout applies to them.
        judge = Judge(options.judge, self._ask_judge, timeout_s=None) if options.judge else None
        self._credit = Credit()
        self._credit.add(sum(journal.marks_of(options.judge)))
        self._grading: Grading | None = VettedJudge(judge, self._credit) if judge else options.grader
        has_graded = any(graded.quality and graded.judge == options.judge for graded in journal.grades.values())
        self._grading_watch = Watch(self.halt, has_worked=has_graded)
        self._prompts_purse, self._contenders = Purse(self._left_usd), Contenders(options.manifest.baseline)

    def is_due(self, order: Order) -> bool:
        ended = self._journal.ended.get(order.key)
        if ended is None or not ended.is_paid_for:
            return True
        may_grow = ended.is_cut and self._journal.begun[order.key].max_tokens < order.max_tokens
        return self._options.asks_again and (ended.answer is None or may_grow)

    def may_grade(self, plan: Plan) -> bool:
        return self._grading is not None and self._grading.may_see(self._options.manifest, plan.asked)

    def needs_grades(self, plan: Plan) -> bool:
        if not self.may_grade(plan):
            return False
        return any(map(self.is_due, plan.orders)) or not self._answers(plan).keys() <= self._grades(plan).keys()

    async def run(self, plans: Sequence[Plan]) -> None:
        options, journal = self._options, self._journal
        pacing = Pacing(options.manifest, journal.begun.values(), self.halt, self._say)
        self._caller = Caller(
            options.upstreams, self._planner.prices, journal, pacing, Purse(self._left_usd), self.halt
        )
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, asyncio.current_task())
        for plan in plans:
            self._count_grades(plan)
        waiting, progress = iter(plans), self._progress(len(plans))

        async def work() -> None:
            try:
                while not self.halt.is_set and (plan := next(waiting, None)):
                    await self._survey(plan)
                    next(progress)
            except OSError as error:  # The other calls are being paid for, and there may yet be room to note them.
                self.halt.set(Ending.FAILED, str(error))

        try:
            await asyncio.gather(*(work() for _ in range(options.concurrency)))
        finally:
            await self._caller.close()
            if self._grading is not None:
                await self._grading.close()

    async def _survey(self, plan: Plan) -> None:
        due, needs_grades = list(filter(self.is_due, plan.orders)), self.needs_grades(plan)
        most_usd = sum(order.most_usd for order in due)
        if needs_grades and self._options.judge:
            most_usd += estimate.judging_usd(self._planner, plan, self._options.judge, at_most=True)
        # The cap is kept call by call. This hold only makes prompts go one at a time near it, so that the money does
        # not run out in the middle of many.
        async with self._prompts_purse.holding(most_usd):
            if not needs_grades:
                return await self._ask(plan, due)
            async with self._grading_watch.turn():
                await self._ask(plan, due)
                if not (self.halt.is_set and any(map(self.is_due, plan.orders))):
                    await self._grade(plan)
        return None

    async def _ask(self, plan: Plan, due: Sequence[Order]) -> None:
        prompt = plan.prompt
        if prompt.key not in self._journal.prompts and not self.halt.is_set:
            self._journal.add(Asked(key=prompt.key, place=prompt.place, row=prompt.row))
        for order in due:
            await self._caller.call(order)
            ended = self._journal.ended.get(order.key)
            if ended and plan.was_cut_by_the_survey(ended) and order.model not in self._cut_models:
                self._cut_models.add(order.model)
                self._say(f"An answer of {order.model} was cut short. If that is usual, stop and raise --max-tokens.")

    async def _grade(self, plan: Plan) -> None:
        assert self._grading is not None
        prompt, answers, known, watch = plan.prompt, self._answers(plan), self._grades(plan), self._grading_watch
        if answers.keys() <= known.keys():
            return
        # A prompt that has been tried before keeps to the choice that was made for it.
        graded = self._graded(plan)
        spared = graded.spared if graded else [model for model in self._contenders.spared() if model in answers]
        answers = {model: answer for model, answer in answers.items() if model not in spared}
        case = Case(id=prompt.key, body=prompt.body, answers=answers, manifest=self._options.manifest, asked=plan.asked)
        grades, was_tried = await self._grading.grade(case), prompt.key in self._journal.grades
        if grades.quality or not was_tried:
            quality = known | grades.quality
            self._journal.add(
                Graded(
                    key=prompt.key,
                    judge=self._options.judge,
                    quality=quality,
                    spared=spared,
                    judges_mark=grades.judges_mark,
                )
            )
        if not known:
            self._count_grades(plan)
        if not self.halt.is_set:
            self.grading_failures.update(grades.failures)
        if grades.judges_mark is not None and self._credit.is_exhausted:
            self.halt.set(Ending.FAILED, "the judge keeps failing its tests")
        if grades.quality:
            watch.worked()
        elif not (was_tried and watch.has_worked):  # A resumed survey meets all of its old failures in a row.
            watch.failed(grades.failures[0])

    async def _ask_judge(self, case: Case, chat: Json) -> Verdict:
        assert self._options.judge is not None
        order = self._planner.judges_order(case.id, self._options.judge, chat)
        if self.is_due(order):
            await self._caller.call(order)
        ended = self._journal.ended.get(order.key)
        failure = f"gave no answer, for a reason that is in {self._journal.path}"
        return Verdict(message=ended.answer, usage=ended.outcome, failure=failure) if ended else Verdict()

    def _answers(self, plan: Plan) -> dict[str, Json]:
        """Those to grade. If the survey's own limit cut the baseline short, its grade would flatter the others."""
        baseline, answers, graded = self._options.manifest.baseline, {}, self._graded(plan)
        for order in plan.orders:
            if graded and order.model in graded.spared:
                continue
            if (ended := self._journal.ended.get(order.key)) and ended.answer is not None:
                is_baseline = baseline is not None and order.model == baseline.model
                if not (is_baseline and plan.was_cut_by_the_survey(ended)):
                    answers[order.model] = ended.answer
        return answers

    def _graded(self, plan: Plan) -> Graded | None:
        """By today's grader or judge. Another's grades are on another scale."""
        graded = self._journal.grades.get(plan.prompt.key)
        return graded if graded and graded.judge == self._options.judge else None

    def _grades(self, plan: Plan) -> dict[str, float]:
        return graded.quality if (graded := self._graded(plan)) else {}

    def _count_grades(self, plan: Plan) -> None:
        if (graded := self._graded(plan)) and graded.quality:
            answers, ended = self._answers(plan), self._journal.ended
            cost_usd = {o.model: ended[o.key].outcome.cost_usd or 0.0 for o in plan.orders if o.model in answers}
            quality = {model: own for model, own in graded.quality.items() if model in answers}
            self._contenders.count(quality, cost_usd, len(groups_of(answers)), len(graded.spared))

    def _left_usd(self) -> float:
        return self._options.max_usd - self._journal.committed_usd

    def _progress(self, total: int) -> Iterator[None]:
        """Each step counts a prompt. It speaks after the first, and then every few seconds."""
        said_at = -PROGRESS_S
        for done in range(1, total + 1):
            if time.monotonic() - said_at >= PROGRESS_S and not self.halt.is_set:
                self._say(f"{done:,} of {total:,} prompts, ${self._journal.spent_usd:,.4f} spent")
                said_at = time.monotonic()
            yield

    def _interrupt(self, task: asyncio.Task[Any] | None) -> None:
        if self._was_interrupted and task is not None:
            task.cancel()
            return
        self._was_interrupted = True
        self._say("Waiting for the open calls, which are paid for. Interrupt again to give them up.")
        self.halt.set(Ending.INTERRUPTED, "it was interrupted")
