"""One routed request's attempts. LiteLLM makes the calls, and its hooks say here what became of each.

At most one attempt is open at a time. Whichever hook first learns of its end reports it, and later ones find nothing
open. That is how each attempt gets exactly one signal, although LiteLLM tells of some endings twice and of others
only by beginning the next call.
"""

import time
from collections.abc import Callable, Mapping

from signalbox.gateway.apis.answer import Answer, Usage
from signalbox.gateway.apis.stream import Stream
from signalbox.gateway.calls import fallbacks, faults
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.memory.makers import Subject
from signalbox.litellm.desk import Desk, Routed
from signalbox.litellm.failures import Blame
from signalbox_schemas.events import NO_MODEL, Signal
from signalbox_schemas.limits import MAX_ATTEMPTS


class Journey:
    def __init__(
        self, desk: Desk, routed: Routed, blame: Blame, groups: Mapping[str, str], plain_id: Callable[[str], str]
    ) -> None:
        """`groups` has LiteLLM's name for each model, and `plain_id` undoes its encryption of a response's id."""
        self._desk, self.routed, self.blame, self._plain_id = desk, routed, blame, plain_id
        self._models = {groups[model]: model for model in routed.models}
        self._worth_a_call = routed.models
        self._subjects: list[Subject] = []
        self._stream = Stream(routed.dialect)
        self._attempt: Attempt | None = None
        self._attempts, self._started = 0, 0.0
        self._is_over = False
        self.model: str | None = None  # of the latest attempt
        self.sent_before: object = None  # when LiteLLM had last sent a call, as the open attempt began
        self.held_up_s = 0.0  # by a slow reader, which is no fault of the model's

    @property
    def is_open(self) -> bool:
        return self._attempt is not None

    def may_call(self, group: str) -> bool:
        return self._models.get(group) in self._worth_a_call and self._attempts < MAX_ATTEMPTS

    def begin(self, group: str) -> None:
        self._attempts += 1
        self._started, self.model = time.monotonic(), self._models[group]
        self._subjects, self.held_up_s = self.routed.subjects, 0.0
        caller = self.routed.caller
        self._attempt = Attempt(
            request_id=self.routed.request_id,
            number=self._attempts,
            model=self.model,
            estimated_input_tokens=self.routed.estimated_input_tokens,
            own_limit_of=caller.tenant if caller.own_key else None,
        )

    async def hear(self, events: bytes) -> None:
        """Follow the open attempt's stream."""
        self._stream.feed(events)
        if self._stream.has_begun:  # Before that, another model may yet take over.
            await self.remember(self._stream.answer)

    async def remember(self, answer: Answer) -> None:
        """Note which model made the answer so far. The caller may hand a part of it back as soon as it has it."""
        subjects: list[Subject] = [*self._subjects, *(("mark", self._plain_id(mark)) for mark in answer.marks)]
        self._subjects, answer.marks = [], []
        if subjects and self.model is not None:
            await self._desk.makers.remember(subjects, self.model, self.routed.caller.tenant)

    async def end(self, answer: Answer, fault: Fault | None = None) -> None:
        """Report the open attempt, if there is one."""
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return
        if answer.error is not None:
            fault = faults.of_error(answer.error)
        elif fault is None and not answer.is_whole:
            fault = Fault(cause=Cause.BROKEN, message="")
        attempt.answer, attempt.fault = answer, fault
        attempt.latency_s = time.monotonic() - self._started - self.held_up_s
        if fault is not None:
            self._note_failure(attempt.model, fault)
        self._desk.decider.report(attempt.signal(), attempt.answered(self.routed.asked))

    async def end_stream(self, fault: Fault | None, usage: Usage | None = None) -> None:
        """`usage` counts only if the stream's events gave none. LiteLLM may let another model carry the stream on."""
        stream, self._stream = self._stream, Stream(self.routed.dialect)
        stream.end()
        answer = stream.answer
        if usage is not None and answer.usage.input_tokens is None:
            answer.usage = usage
        await self.end(answer, None if answer.is_whole else fault)

    async def end_from_cache(self) -> None:
        """The model was not called, so the attempt costs nothing and must say nothing of its health or its speed."""
        await self.end(Answer(), Fault(cause=Cause.CALLER, message=""))

    async def close(self, fault: Fault) -> None:
        """The request is over. If no model was called, its reservation is freed."""
        was_over, self._is_over = self._is_over, True
        await self.end(Answer(), fault)
        if not was_over and not self._attempts:
            request_id = self.routed.request_id
            self._desk.decider.report(
                Signal(id=f"{request_id}:0", request_id=request_id, model=NO_MODEL, notice="fallback")
            )

    def _note_failure(self, model: str, fault: Fault) -> None:
        if fault.cause is Cause.RATE_LIMITED:
            self._desk.rate_limited.add(model)
        elif fault.status != "invalid":
            self._desk.rate_limited.discard(model)
        # The model itself stays in the list, since LiteLLM may retry it or try another of its deployments.
        self._worth_a_call = fallbacks.remaining_after(model, fault, self._worth_a_call, self._desk.manifest.models)
