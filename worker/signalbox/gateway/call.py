"""Makes one attempt: sends the request to a model's upstream, and reads the answer whole or a piece at a time.

It never writes to the caller, so several may be made for one request.
"""

import time
from collections.abc import Iterable, Mapping

import aiohttp

from signalbox.gateway import sending
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.stream import Stream
from signalbox.gateway.calls import faults, redaction
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.calls.payload import Payload
from signalbox.gateway.limits import MAX_ANSWER_BYTES
from signalbox.gateway.upstreams import Upstream

_RELAYED_HEADERS = ("content-type", "x-request-id", "request-id")


class Call:
    """No failure of the upstream's is raised. It is left in `attempt.fault`."""

    def __init__(
        self, attempt: Attempt, dialect: Dialect, upstream: Upstream, own_key: str | None, secrets: Iterable[str]
    ) -> None:
        """`own_key` is the caller's, if it is to be used. `secrets` are the keys that no error may quote."""
        self.attempt, self.key = attempt, own_key or upstream.key
        self.status, self.body = 0, b""  # of the reply, if it was read whole
        self.stream: Stream | None = None
        self._dialect, self._upstream, self._secrets = dialect, upstream, secrets
        self._is_callers_key = own_key is not None
        self._reply: aiohttp.ClientResponse | None = None
        self._started = time.monotonic()

    async def send(
        self, sender: sending.Sender, query: str, headers: Mapping[str, str], data: bytes, payload: Payload
    ) -> None:
        """Afterwards either the attempt is over, or `stream` is set and `next_events` gives the answer."""
        try:
            self._reply = reply = await sender.post(self._upstream, self._dialect.path, query, headers, data)
            if reply.status == 200 and payload.is_streamed and reply.content_type != "application/json":
                self.stream = Stream(self._dialect, hides_usage=payload.hides_usage, choices=payload.choices)
                self.attempt.answer = self.stream.answer
                return
            body = await sending.read_whole(reply)
        except sending.FAILURES as error:
            self.attempt.fault = sending.fault_of(error)
            return
        self.status = reply.status
        if reply.status != 200:
            self.body = redaction.from_error(body, [self.key, *self._secrets])
            self.attempt.fault = faults.of_reply(
                reply.status, reply.headers, self.body, time.time(), is_callers_key=self._is_callers_key
            )
            return
        self.body, self.attempt.answer = redaction.from_answer(body, self.key), self._dialect.read(body)
        self._judge(Fault(cause=Cause.BROKEN, message="Its reply holds no whole answer"))
        if payload.is_streamed and self.attempt.fault is None:
            self.attempt.fault = Fault(cause=Cause.UNFIT, message="It does not stream")

    async def next_events(self) -> bytes:
        """The next bytes for the caller. They are the last, and may be none, once `stream.is_over`."""
        stream, reply = self.stream, self._reply
        assert stream is not None
        assert reply is not None
        events, cut = b"", None
        while not events and not stream.is_over:
            try:
                data = await reply.content.readany()
                if stream.held_bytes > MAX_ANSWER_BYTES:
                    raise sending.TooLarge
            except sending.FAILURES as error:
                data, cut = b"", sending.fault_of(error)
            events = stream.feed(data) if data else stream.end()
        if self.attempt.first_token_s is None and stream.has_begun:
            self.attempt.first_token_s = time.monotonic() - self._started
        if stream.is_over:
            self._judge(cut or Fault(cause=Cause.BROKEN, message="Its answer broke off"))
        return redaction.from_answer(events, self.key)

    def reply_headers(self) -> dict[str, str]:
        """Those of the upstream's headers that still describe the bytes, or that its support will ask for."""
        received: Mapping[str, str] = {} if self._reply is None else self._reply.headers
        headers = {name: value for name in _RELAYED_HEADERS if (value := received.get(name)) and value.isascii()}
        return {
            name: value
            for name, value in headers.items()
            if not self.key or len(self.key) < redaction.MIN_KEY_IN_ERROR or self.key not in value
        }

    def stop_clock(self) -> float:
        self.attempt.latency_s = time.monotonic() - self._started
        return self.attempt.latency_s

    def release(self) -> None:
        """A connection whose answer has not ended is closed, which tells the upstream to stop."""
        if self._reply is not None:
            self._reply.release()

    def _judge(self, if_unfinished: Fault) -> None:
        answer = self.attempt.answer
        if answer.error is not None:
            message = redaction.from_text(str(answer.error.get("message") or ""), [self.key, *self._secrets])
            self.attempt.fault = faults.of_error(answer.error | {"message": message})
        elif not answer.is_whole:
            self.attempt.fault = if_unfinished
