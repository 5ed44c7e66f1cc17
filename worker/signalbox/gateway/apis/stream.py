"""Follows a streamed answer, and says which of its bytes the caller may see, and when.

Events are held back until the first one with content. Up to then a failure can go to another model, and the caller
still sees only one beginning. From then on events pass as they come, and only the notable ones are parsed first.
The others are parsed later and many at a time, which is faster, to rebuild the answer.
"""

from signalbox.gateway.apis import events
from signalbox.gateway.apis.answer import Answer, error_in
from signalbox.gateway.apis.dialect import Dialect, measure_text, parsed
from signalbox.gateway.apis.rebuilding import REBUILDERS, Rebuilder

MAX_REBUILT_BYTES = 2**18
"""Of an answer's text, which is about 64,000 tokens. A longer answer is relayed, but is not kept to be judged."""
MAX_UNPARSED_BYTES = 2**14

_DONE = b"[DONE]"


class Stream:
    def __init__(self, dialect: Dialect, *, hides_usage: bool = False, choices: int = 1) -> None:
        """`hides_usage` drops the event with the usage, for a caller that did not ask for it."""
        self.answer = Answer()
        self.has_begun = False
        self.is_over = False
        self._dialect, self._hides_usage, self._choices = dialect, hides_usage, choices
        self._framer = events.Framer()
        self._held = bytearray()
        self._rebuilder: Rebuilder | None = REBUILDERS[dialect.name]()
        self._unparsed = bytearray()  # events that the rebuilder has yet to see

    @property
    def held_bytes(self) -> int:
        return len(self._held) + len(self._framer.unfinished)

    def feed(self, data: bytes) -> bytes:
        """The bytes to relay now. An upstream's error is not among them: it is left in `answer.error`."""
        whole = b"" if self.is_over else self._framer.feed(data)
        if self.has_begun and not (_DONE in whole or self._dialect.notable.search(whole) or events.has_error(whole)):
            measure_text(whole, self.answer)
            if self._rebuilder is not None and self._rebuilder.needs_pieces:
                self._unparsed += whole
                if len(self._unparsed) > MAX_UNPARSED_BYTES:
                    self._catch_up()
            return whole
        self._catch_up()
        for event in events.split(whole):
            if not self.is_over and self._read(event):
                self._held += event
        if self.is_over:
            self._finish()
        return self._release()

    def end(self) -> bytes:
        """The upstream has closed, cleanly or not. Returns the last bytes to relay."""
        last = b""
        data = events.data_of(bytes(self._framer.unfinished))
        if data.strip() == _DONE or parsed(data) is not None:  # Only its blank line is missing.
            last = self.feed(b"\n\n")
        # A chat stream may leave out its [DONE], so it is whole once every choice has ended.
        if self._dialect.ends_with_done and len(self.answer.endings) >= self._choices and not self.answer.error:
            self.answer.is_whole = self.has_begun = True
        self._finish()
        return last + self._release()

    def _finish(self) -> None:
        self._catch_up()
        if self._rebuilder is not None and self.answer.is_whole:
            self.answer.body = self._rebuilder.body()
        self.is_over, self._rebuilder = True, None

    def _catch_up(self) -> None:
        for event in events.split(bytes(self._unparsed)):
            self._rebuild(parsed(events.data_of(event)))
        self._unparsed.clear()

    def _rebuild(self, event: object) -> None:
        if self._rebuilder is not None and isinstance(event, dict):
            self._rebuilder.add(event)
            if self._rebuilder.size > MAX_REBUILT_BYTES:
                self._rebuilder = None

    def _read(self, event: bytes) -> bool:
        """Note what the event says, and return whether the caller should get it."""
        answer, dialect, data = self.answer, self._dialect, events.data_of(event)
        if data.strip() == _DONE:
            answer.is_whole = dialect.ends_with_done and (self.has_begun or bool(answer.endings))
            self.has_begun, self.is_over = self.has_begun or answer.is_whole, True
            return answer.is_whole
        body = parsed(data)
        if events.has_error(event) and not error_in(body):
            body = {"error": body or {"message": data.decode(errors="replace")}}
        if not isinstance(body, dict):
            return self.has_begun or bool(data)  # A comment that kept the line open is of no use once it is late.
        answer.error = error_in(body)
        dialect.read_event(body, answer)
        self._rebuild(body)
        if answer.error is not None:
            self.is_over = True
            return False
        self.is_over = answer.is_whole
        if dialect.has_content(body):
            measure_text(data, answer)
            self.has_begun = True
        self.has_begun = self.has_begun or answer.is_whole
        return not (self._hides_usage and dialect.is_only_usage(body))

    def _release(self) -> bytes:
        if not self.has_begun:
            return b""
        released = bytes(self._held)
        self._held.clear()
        return released
