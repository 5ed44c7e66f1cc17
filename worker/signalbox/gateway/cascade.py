"""Holds an answer back while the router checks it, and asks the other models that the router then names.

The router sees only each answer's terms, and enforces `max_calls`, the ceilings and the caps. Whatever goes wrong
here, the caller gets an answer that is already in hand.
"""

import asyncio
import time

from signalbox.gateway.call import Call, adapted
from signalbox.gateway.calls.adapting import Changes
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.inquiry import Inquiry
from signalbox.gateway.service import Service
from signalbox_schemas.limits import MAX_ATTEMPTS


class Cascade:
    def __init__(self, service: Service, inquiry: Inquiry, first: Call) -> None:
        """`first` holds the request's first whole answer."""
        self._service, self._inquiry, self._first = service, inquiry, first
        self.calls = [first]
        self.compare: list[str] = []  # the models to compare the kept answer with

    async def kept(self) -> Call:
        """The call whose answer the caller is to get."""
        step = self._first.step
        while step is not None and step.ask in self._inquiry.catalogue.manifest.models and self._may_go_on():
            assert step.ask is not None
            self._service.metrics.steps.labels("ask").inc()
            step = (await adapted(self._service, self._inquiry, step.ask, self._attempt, self._may_go_on)).step
        self._service.decline(step)
        answered = {call.attempt.model: call for call in self.calls if call.attempt.fault is None}
        if step is None or step.keep is None or step.keep not in answered:
            self._service.metrics.steps.labels("unchecked").inc()
            return [call for call in self.calls if call.attempt.fault is None][-1]
        self._service.metrics.steps.labels("keep").inc()
        self.compare = step.compare
        return answered[step.keep]

    def _may_go_on(self) -> bool:
        return self.calls[-1].attempt.number < MAX_ATTEMPTS

    async def _attempt(self, model: str, changes: Changes) -> Call:
        call = Call(self._service, self._inquiry, model, self.calls[-1].attempt.number + 1, changes)
        call.first = self._first
        self.calls.append(call)
        deadline_ts = self._inquiry.deadline_ts
        async with call:
            try:
                async with asyncio.timeout(None if deadline_ts is None else deadline_ts - time.time()):
                    await call.send()
            except TimeoutError:  # The deadline is the caller's own, so it says nothing of the model's health.
                call.attempt.fault = Fault(cause=Cause.HUNG_UP, message="")
        return call
