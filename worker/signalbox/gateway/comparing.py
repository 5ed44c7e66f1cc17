"""Puts an answered request to the other models that its decision names, and reports how the answers compare.

No caller waits for any of this. Answers that agree need no grade, so the grader or the judge sees only those that
differ. Every call is reported under the request's id, and so is billed to its tenant. Under a cap, a call is made
only while there is room to spare, and is announced first so that the ledger reserves its cost.
"""

import asyncio
import time
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Literal

import structlog

from signalbox.core.budget.attempts import judges_tokens
from signalbox.core.decision.comparisons import SPARE_CALLS
from signalbox.gateway import asking
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.call import Call, adapted
from signalbox.gateway.calls.adapting import Changes
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.inquiry import Inquiry
from signalbox.gateway.service import Service
from signalbox.grading import Case, Grades, Grading, Judge, Verdict, agree
from signalbox.grading.vetting import UNFIT, Credit, VettedJudge
from signalbox_schemas.events import Signal
from signalbox_schemas.limits import MAX_ATTEMPTS

MAX_OPEN, MAX_OPEN_BYTES = 64, 2**26
"""The comparisons under way, and the bytes of their requests. Past either, new ones are dropped and callers go on."""

log = structlog.get_logger()


class Comparisons:
    """All that are under way. `grading` is a grader, the name of a judge, or None."""

    def __init__(self, service: Service, grading: Grading | str | None) -> None:
        self._service, self._grading = service, grading
        self._credit = Credit()  # the judge's
        self._open: dict[asyncio.Task[None], int] = {}  # with the size of each request

    def start(self, inquiry: Inquiry, served: Call, models: list[str], made: list[Call]) -> None:
        """`served` holds the answer that the caller gets. `made` is the calls from the first answer on, with it."""
        if (gradable := inquiry.gradable) is None:
            return
        if len(self._open) >= MAX_OPEN or sum(self._open.values()) + gradable.size > MAX_OPEN_BYTES:
            self._service.metrics.comparisons.labels("dropped").inc()
            return
        known = [model for model in models if model in inquiry.catalogue.manifest.models]  # A reload may add others.
        comparison = Comparison(self._service, inquiry, served, made, self._grading, self._credit)
        task = asyncio.create_task(comparison.run(known))
        self._open[task] = gradable.size
        task.add_done_callback(self._open.pop)

    async def drain(self, timeout_s: float) -> None:
        """Those that are not done in time are cut off, which still reports their calls."""
        if self._open:
            _, late = await asyncio.wait(list(self._open), timeout=max(timeout_s, 0))
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)


class Comparison:
    def __init__(
        self,
        service: Service,
        inquiry: Inquiry,
        served: Call,
        made: list[Call],
        grading: Grading | str | None,
        credit: Credit,
    ) -> None:
        assert inquiry.gradable is not None
        self._service, self._inquiry, self._gradable, self._served = service, inquiry, inquiry.gradable, served
        self._grading: Grading | None = (
            VettedJudge(Judge(grading, partial(self._ask_judge, grading)), credit)
            if isinstance(grading, str)
            else grading
        )
        self._answered = {call.attempt.model: call for call in made if call.attempt.fault is None}
        self._numbers = count(made[-1].attempt.number + 1)

    async def run(self, models: list[str]) -> None:
        try:
            await self._compare(models)
        except GatewayError as error:
            log.error("a comparison was not counted", request_id=self._inquiry.id, error=error.message)
        except Exception as error:  # Its own words may quote an answer.
            log.error("a comparison failed", request_id=self._inquiry.id, error=type(error).__name__)

    async def _compare(self, models: list[str]) -> None:
        served, answer = self._served.attempt.model, self._served.message()
        if answer is None or self._served.attempt.number > MAX_ATTEMPTS // 4:  # The other calls need numbers too.
            return
        calls = filter(None, await asyncio.gather(*map(self._ask, models)))
        others = {call.attempt.model: (call.attempt, message) for call in calls if (message := call.message())}
        differing = {model: message for model, (_, message) in others.items() if not agree(answer, message)}
        grades = await self._grades({served: answer} | differing) if differing else Grades()
        for model, (attempt, _) in others.items():
            is_graded = model in differing and {model, served} <= grades.quality.keys()
            verdict = Signal(
                id=f"{self._inquiry.id}:{attempt.number}:verdict",
                request_id=self._inquiry.id,
                model=model,
                attempt=attempt.number,
                role="comparison",
                agrees=model not in differing,
                quality=grades.quality[model] if is_graded else None,
                served_quality=grades.quality[served] if is_graded else None,
                is_model_labelled=(is_graded and grades.is_model_labelled) or None,
            )
            await self._service.decider.observe(verdict)
            result = "agreed" if verdict.agrees else "graded" if is_graded else "ungraded"
            self._service.metrics.comparisons.labels(result).inc()

    async def _ask(self, model: str) -> Call | None:
        if model in self._answered:
            return self._answered[model]
        if not self._takes_room(model, *self._tokens()):
            self._service.metrics.comparisons.labels("dropped").inc()
            return None
        return await adapted(self._service, self._inquiry, model, self._attempt)

    def _tokens(self) -> tuple[float, float]:
        """Of the request, and of the answer that was served, which others are taken to resemble."""
        return self._inquiry.estimated_input_tokens, self._served.attempt.usage().output_tokens or 0

    def _takes_room(self, model: str, input_tokens: float, output_tokens: float) -> bool:
        """The decision saw room for this call, but a burst of callers may have taken that room since."""
        rooms, request = self._service.rooms, self._gradable.request
        if not (left := rooms.left(request.tenant, time.time())):
            return True
        price = rooms.prices.of(model, input_tokens)
        usd = 0.0 if price is None else price.cost(input_tokens, output_tokens, 0, 0)
        if has_room := min(left.values()) >= SPARE_CALLS * usd:
            rooms.reserve(request, usd)
        return has_room

    def _announce(self, model: str, role: Literal["comparison", "judge"]) -> int:
        """Returns the call's number."""
        id, number = self._inquiry.id, min(next(self._numbers), MAX_ATTEMPTS)
        if self._inquiry.catalogue.manifest.is_capped:
            signal = Signal(id=f"{id}:{number}:begun", request_id=id, model=model, attempt=number, role=role)
            self._service.decider.report(signal)
        return number

    async def _attempt(self, model: str, changes: Changes) -> Call:
        call = Call(self._service, self._inquiry, model, self._announce(model, "comparison"), changes)
        call.attempt.role = "comparison"
        async with call:
            await call.send()
            while call.stream is not None and not call.stream.is_over:
                await call.next_events()
        return call

    async def _grades(self, answers: dict[str, Json]) -> Grades:
        manifest, asked = self._inquiry.catalogue.manifest, self._gradable.asked
        if self._grading is None or not self._grading.may_see(manifest, asked):
            return Grades()
        case = Case(id=self._inquiry.id, body=self._gradable.body, answers=answers, manifest=manifest, asked=asked)
        grades = await self._grading.grade(case)
        if grades.is_doubted:
            grades = Grades(failures=[*grades.failures, UNFIT])
        for failure in dict.fromkeys(grades.failures):
            log.warning("an answer was not graded", request_id=case.id, cause=failure)
        return grades

    async def _ask_judge(self, model: str, case: Case, chat: Json) -> Verdict:
        service, caller, verdict = self._service, self._inquiry.caller, Verdict()
        if not self._takes_room(model, *judges_tokens(*self._tokens())):
            return Verdict(failure="was not asked, as a cap is nearly spent")
        upstream = self._inquiry.catalogue.upstreams.of(model)
        upstream = replace(upstream, key=caller.own_key or upstream.key)
        posed = asking.posed_for(upstream, chat)

        async def attempt(changes: Changes) -> Fault | None:
            call = Attempt(
                request_id=case.id,
                number=self._announce(model, "judge"),
                model=model,
                estimated_input_tokens=self._inquiry.estimated_input_tokens,
                own_limit_of=caller.tenant if caller.own_key else None,
                role="judge",
            )
            try:
                verdict.message = await asking.ask(service.sender, upstream, posed, changes, call)
            except asyncio.CancelledError:
                call.fault = Fault(cause=Cause.HUNG_UP, message="")
                raise
            finally:
                service.count(call, signal := call.signal())
                service.decider.report(signal)
            return call.fault

        await service.adaptations.fit(model, posed.dialect.name, caller.tenant, posed.body, attempt)
        return verdict
