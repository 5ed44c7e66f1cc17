"""Puts an answered request to the other models that its decision names, and reports how the answers compare.

No caller waits for any of this. Answers that agree need no grade, so the grader or the judge sees only those that
differ. Every call is reported under the request's id, and so is billed to its tenant.
"""

import asyncio
from dataclasses import replace
from itertools import count

import structlog

from signalbox.gateway import asking
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.apis.dialect import parsed
from signalbox.gateway.call import Call
from signalbox.gateway.calls.adapting import Changes
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.inquiry import Inquiry
from signalbox.gateway.service import Service
from signalbox.grading import Case, Grades, Grading, Judge, Verdict, agree, message_in
from signalbox_schemas.events import Signal
from signalbox_schemas.limits import MAX_ATTEMPTS

MAX_OPEN, MAX_OPEN_BYTES = 64, 2**26
"""The comparisons under way, and the bytes of their requests. Past either, new ones are dropped and callers go on."""

log = structlog.get_logger()


class Comparisons:
    """All that are under way. `grading` is a grader, the name of a judge, or None."""

    def __init__(self, service: Service, grading: Grading | str | None) -> None:
        self._service, self._grading = service, grading
        self._open: dict[asyncio.Task[None], int] = {}  # with the size of each request

    def start(self, inquiry: Inquiry, served: Call) -> None:
        """`served` holds the whole answer that the caller gets."""
        if (wish := inquiry.comparison) is None or served.attempt.model != inquiry.models[0]:
            return
        if len(self._open) >= MAX_OPEN or sum(self._open.values()) + wish.size > MAX_OPEN_BYTES:
            self._service.metrics.comparisons.labels("dropped").inc()
            return
        task = asyncio.create_task(Comparison(self._service, inquiry, served, self._grading).run())
        self._open[task] = wish.size
        task.add_done_callback(self._open.pop)

    async def drain(self, timeout_s: float) -> None:
        """Those that are not done in time are cut off, which still reports their calls."""
        if self._open:
            _, late = await asyncio.wait(list(self._open), timeout=max(timeout_s, 0))
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)


class Comparison:
    def __init__(self, service: Service, inquiry: Inquiry, served: Call, grading: Grading | str | None) -> None:
        assert inquiry.comparison is not None
        self._service, self._inquiry, self._wish, self._served = service, inquiry, inquiry.comparison, served
        self._grading = Judge(grading, self._ask_judge) if isinstance(grading, str) else grading
        self._numbers = count(served.attempt.number + 1)

    async def run(self) -> None:
        try:
            await self._compare()
        except GatewayError as error:
            log.error("a comparison was not counted", request_id=self._inquiry.id, error=error.message)
        except Exception as error:  # Its own words may quote an answer.
            log.error("a comparison failed", request_id=self._inquiry.id, error=type(error).__name__)

    async def _compare(self) -> None:
        served, answer = self._served.attempt.model, message_in(parsed(self._served.body))
        if answer is None or self._served.attempt.number > MAX_ATTEMPTS // 4:  # The other calls need numbers too.
            return
        calls = await asyncio.gather(*map(self._ask, self._wish.models))
        others = {
            call.attempt.model: (call.attempt, message)
            for call in calls
            if call.attempt.fault is None and (message := message_in(parsed(call.body))) is not None
        }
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

    async def _ask(self, model: str) -> Call:
        inquiry, calls = self._inquiry, list[Call]()

        async def attempt(changes: Changes) -> Fault | None:
            calls.append(call := Call(self._service, inquiry, model, next(self._numbers), changes))
            call.attempt.role = "comparison"
            async with call:
                await call.send()
            return call.attempt.fault

        fields, tenant = inquiry.payload.fields, inquiry.caller.tenant
        await self._service.adaptations.fit(model, inquiry.dialect.name, tenant, fields, attempt)
        return calls[-1]

    async def _grades(self, answers: dict[str, Json]) -> Grades:
        manifest, wish = self._inquiry.catalogue.manifest, self._wish
        if self._grading is None or not self._grading.may_see(manifest, wish.asked):
            return Grades()
        case = Case(id=self._inquiry.id, body=wish.body, answers=answers, manifest=manifest, asked=wish.asked)
        grades = await self._grading.grade(case)
        for failure in dict.fromkeys(grades.failures):
            log.warning("an answer was not graded", request_id=case.id, cause=failure)
        return grades

    async def _ask_judge(self, case: Case, chat: Json) -> Verdict:
        assert isinstance(self._grading, Judge)
        service, caller, model, verdict = self._service, self._inquiry.caller, self._grading.model, Verdict()
        upstream = self._inquiry.catalogue.upstreams.of(model)
        upstream = replace(upstream, key=caller.own_key or upstream.key)
        posed = asking.posed_for(upstream, chat)

        async def attempt(changes: Changes) -> Fault | None:
            call = Attempt(
                request_id=case.id,
                number=min(next(self._numbers), MAX_ATTEMPTS),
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
                await service.decider.observe(signal)
            return call.fault

        await service.adaptations.fit(model, posed.dialect.name, caller.tenant, posed.body, attempt)
        return verdict
