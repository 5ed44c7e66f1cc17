"""What a client has yet to deliver to one topic. Any thread may add to it, and the link's thread takes from it."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial

from msgspec import Struct

from signalbox.kafka.wire import Headers

OVERHEAD_BYTES = 320
"""What Python spends on holding a message, beyond its key and value. It also covers Kafka's own framing."""


class Message(Struct, frozen=True, kw_only=True, gc=False):
    key: str
    value: bytes
    timestamp_ms: int  # when the caller sent it, which after an outage is long before Kafka gets it
    headers: Headers = []
    is_notice: bool = False  # The client wrote it, and not the caller.
    wants_reply: bool = False

    @property
    def size(self) -> int:
        header_bytes = sum([len(value) for _, value in self.headers])
        return len(self.key.encode()) + len(self.value) + header_bytes + OVERHEAD_BYTES


class Outbox:
    """Messages in order, each under a ticket. One stays until it is removed, so a failed send loses nothing."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes, self._last_ticket = max_bytes, 0
        self._held = OrderedDict[int, Message]()
        self._changed = threading.Condition(threading.Lock())
        self._wake: Callable[[], object] | None = None

    def put(self, message: Message) -> int | None:
        """The message's ticket, or None if there is no room for it."""
        size = message.size
        with self._changed:
            if size > self._free_bytes:
                return None
            self._free_bytes -= size
            self._last_ticket += 1
            self._held[self._last_ticket] = message
            if self._wake is not None:
                self._wake()
                self._wake = None
            return self._last_ticket

    def remove(self, tickets: Iterable[int]) -> list[Message]:
        """Those that were still held."""
        with self._changed:
            removed = [self._held.pop(ticket) for ticket in tickets if ticket in self._held]
            self._free_bytes += sum([message.size for message in removed])
            self._changed.notify_all()
        return removed

    def held(self) -> dict[int, Message]:
        with self._changed:
            return dict(self._held)

    async def oldest(self, max_bytes: int) -> dict[int, Message]:
        """Wait for a message, and return as many as fit in `max_bytes`. One that is larger comes alone."""
        arrived = asyncio.Event()
        with self._changed:
            if self._held:
                arrived.set()
            else:
                self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, arrived.set)
        try:
            await arrived.wait()
        finally:
            with self._changed:
                self._wake = None  # The loop may be about to close.
        found: dict[int, Message] = {}
        with self._changed:
            for ticket, message in self._held.items():
                max_bytes -= message.size
                if found and max_bytes < 0:
                    break
                found[ticket] = message
        return found

    def wait_until_sent(self, timeout: float) -> bool:
        """Whether all that is held now left in time. What comes meanwhile does not count."""
        with self._changed:
            last = self._last_ticket
            return self._changed.wait_for(lambda: next(iter(self._held), last + 1) > last, timeout)
