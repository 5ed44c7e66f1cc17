"""Makes one attempt: sends a request to a model's upstream, reads the answer, and reports how it went.

It never writes to the caller, so any number may be made for one request. No failure of the upstream's is raised: it
is left in `attempt.fault`. The attempt is reported exactly once, when the `async with` block ends, however it ends.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Self

import aiohttp
from msgspec.structs import replace

from signalbox.answers import message_in
from signalbox.gateway import sending
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.apis.stream import Stream
from signalbox.gateway.calls import faults, redaction
from signalbox.gateway.calls.adapting import Changes, change_for
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.inquiry import Inquiry
from signalbox.gateway.limits import MAX_ANSWER_BYTES
from signalbox.gateway.service import Service
from signalbox_schemas.events import NextStep

_RELAYED_HEADERS = ("content-type", "x-request-id", "request-id")


class Call:
    def __init__(self, service: Service, inquiry: Inquiry, model: str, number: int, changes: Changes) -> None:
        self._service, self._inquiry, self.changes = service, inquiry, changes
        self._upstream = inquiry.catalogue.upstreams.of(model)
        self._is_callers_key = inquiry.caller.own_key is not None
        self._key = inquiry.caller.own_key or self._upstream.key
        self.attempt = Attempt(
            request_id=inquiry.id,
            number=number,
            model=model,
            estimated_input_tokens=inquiry.estimated_input_tokens,
            own_limit_of=inquiry.caller.tenant if self._is_callers_key else None,
        )
        self.status, self.body = 0, b""  # of the reply, if it was read whole
        self.stream: Stream | None = None
        self.held_up_s = 0.0  # by a slow reader, which is no fault of the model's
        self.first: Call | None = None  # the request's first answer, if this is a later call of its cascade
        self.step: NextStep | None = None  # what the router says to do next, if it was asked and has answered
        self._reply: aiohttp.ClientResponse | None = None

    async def __aenter__(self) -> Self:
        self._trace = self._inquiry.trace.of_call(self.attempt, self._inquiry.dialect.name, self._upstream.base_url)
        self._started = time.monotonic()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        attempt = self.attempt
        attempt.latency_s = time.monotonic() - self._started - self.held_up_s
        if kind is not None:
            attempt.fault = Fault(cause=Cause.HUNG_UP, message="")
        if self._reply is not None and not self._reply.content.at_eof():
            self._reply.release()  # This closes the connection, and so stops the model.
        signal = attempt.signal()
        answered = attempt.answered(self._inquiry.asked, self.first.message() if self.first else None)
        self._service.count(attempt, signal)
        self._trace.end_call(attempt)
        if kind is None and self._inquiry.is_checked and self._awaits_step():
            self.step = await self._service.step(replace(signal, awaits_step=True), answered)
        else:
            self._service.decider.report(signal, answered)

    async def send(self) -> None:
        """Afterwards either the attempt is over, or `stream` is set and `next_events` gives the answer."""
        http, dialect, payload = self._inquiry.http, self._inquiry.dialect, self._inquiry.payload
        headers = sending.headers_for(http.headers, dialect.path, self._key, is_callers_key=self._is_callers_key)
        data = payload.for_model(self._upstream.name or self.attempt.model, self.changes)
        try:
            self._reply = reply = await self._service.sender.post(
                self._upstream, dialect.path, http.query, headers | self._trace.headers(), data
            )
            if reply.status == 200 and payload.is_streamed and reply.content_type != "application/json":
                self.stream = Stream(dialect, hides_usage=payload.hides_usage, choices=payload.choices)
                self.attempt.answer = self.stream.answer
            else:
                self._read_whole(reply, await self._service.sender.read_whole(reply, self._started))
        except sending.FAILURES as error:
            self.attempt.fault = sending.fault_of(error)

    async def next_events(self) -> bytes:
        """The next bytes for the caller. They are the last, and may be none, once `stream.is_over`."""
        stream, reply = self.stream, self._reply
        assert stream is not None
        assert reply is not None
        events, cut = b"", None
        while not events and not stream.is_over:
            try:
                data = await self._service.sender.read_some(reply, self._started)
                if stream.held_bytes > MAX_ANSWER_BYTES:
                    raise sending.TooLarge
            except sending.FAILURES as error:
                data, cut = b"", sending.fault_of(error)
            events = stream.feed(data) if data else stream.end()
        if self.attempt.first_token_s is None and stream.has_begun:
            self.attempt.first_token_s = time.monotonic() - self._started
        if stream.is_over and not self._is_whole():
            self.attempt.fault = self.attempt.fault or cut or Fault(cause=Cause.BROKEN, message="Its answer broke off")
        return redaction.from_answer(events, self._key)

    def message(self) -> Json | None:
        """The assistant's message, streamed or not, or None if the call failed or a stream was too long to keep."""
        return None if self.attempt.fault else message_in(self.attempt.answer.body)

    def reply_headers(self) -> dict[str, str]:
        """Those of the upstream's headers that still describe the bytes, or that its support will ask for."""
        received: Mapping[str, str] = {} if self._reply is None else self._reply.headers
        headers = {}
        for name in _RELAYED_HEADERS:
            if (value := received.get(name)) and value.isascii() and not redaction.quotes(value, self._key):
                headers[name] = value
        return headers

    def _awaits_step(self) -> bool:
        """Before the first answer a failure goes to the fallbacks. After it, the router decides what follows one."""
        fault, inquiry = self.attempt.fault, self._inquiry
        if self.attempt.role is not None or fault is None:
            return self.attempt.role is None
        is_tried_again = change_for(fault, inquiry.dialect.name, inquiry.payload.fields, self.changes)
        return self.first is not None and not is_tried_again

    @property
    def _secrets(self) -> list[str | None]:
        return [self._inquiry.caller.key, *self._inquiry.catalogue.upstreams.keys]

    def _read_whole(self, reply: aiohttp.ClientResponse, body: bytes) -> None:
        self.status, attempt = reply.status, self.attempt
        if reply.status != 200:
            self.body = redaction.from_error(body, self._secrets)
            attempt.fault = faults.of_reply(
                reply.status, reply.headers, self.body, time.time(), is_callers_key=self._is_callers_key
            )
            return
        self.body = redaction.from_answer(body, self._key)
        attempt.answer = self._inquiry.dialect.read(self.body)
        if not self._is_whole():
            attempt.fault = attempt.fault or Fault(cause=Cause.BROKEN, message="Its reply holds no whole answer")
        elif self._inquiry.payload.is_streamed:
            attempt.fault = Fault(cause=Cause.UNFIT, message="It does not stream")

    def _is_whole(self) -> bool:
        """An error in the answer becomes the attempt's fault."""
        answer = self.attempt.answer
        if answer.error is not None:
            message = redaction.from_text(str(answer.error.get("message") or ""), self._secrets)
            self.attempt.fault = faults.of_error(answer.error | {"message": message})
        return answer.is_whole and answer.error is None


async def adapted(
    service: Service,
    inquiry: Inquiry,
    model: str,
    make: Callable[[str, Changes], Awaitable[Call]],
    may_go_on: Callable[[], bool] = lambda: True,
) -> Call:
    """The last of the calls to one model, which are made for as long as it rejects a setting that can be changed."""
    calls: list[Call] = []

    async def attempt(changes: Changes) -> Fault | None:
        calls.append(await make(model, changes))
        return calls[-1].attempt.fault

    fields, tenant = inquiry.payload.fields, inquiry.caller.tenant
    await service.adaptations.fit(model, inquiry.dialect.name, tenant, fields, attempt, may_go_on)
    return calls[-1]
