"""What a shard remembers of past events, and what it forgets.

Its share of the last `windows.requests` requests is always held, and those are the ones whose ids count as repeats.
Older requests are thinned, not cut: each is kept with a chance that falls in proportion to its age. So feedback with
any delay up to `feedback_s` still teaches, from a sample, and memory stays bounded at any rate.

A signal about an unknown request is kept for a while too, since it may only have overtaken that request.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from signalbox_schemas.limits import MAX_ATTEMPTS
from signalbox_schemas.records import Certificate
from signalbox_state.arrays import Floats, Integers
from signalbox_state.learning import Feedback
from signalbox_state.shard import ShardState, share
from signalbox_state.window import Decided, Early, Gone, Window, widened

SPARE = 8
"""The sample of older requests is one part in this many of the window, and as many again gather between thinnings."""
MIN_SPARE = 256
"""So that a small window is not thinned at every turn."""


class Memory:
    def __init__(self, state: ShardState) -> None:
        self._state, self._windows = state, state.windows
        self.reconfigure()

    def reconfigure(self) -> None:
        """Follow the state's manifest and roster."""
        state, requests = self._state, self._windows.requests
        self._settings = state.manifest.windows
        self._requests = share(self._settings.requests, state.shards)
        self._signals = share(self._settings.signals, state.shards)
        self._spare = max(self._requests // SPARE, MIN_SPARE)
        if requests.rows["ranking"].shape[1] < len(state.learning.trends.roster):
            entries = requests.since()
            rows = widened(entries.rows, len(state.learning.trends.roster))
            self._windows.requests = Window(replace(entries, rows=rows), requests.next)

    def first_of(self, request_id: str, now: float) -> int | None:
        """The place of the request that this id repeats, if it does."""
        window = self._windows.requests
        place = window.find(request_id)
        if place is None or place < len(window.ids) - self._requests:
            return None
        return place if now - window.times[place] <= self._settings.repeat_s else None

    def has_heard(self, signal_id: str, now: float) -> bool:
        ts = self._windows.signals.times.get(signal_id)
        return ts is not None and now - ts <= self._settings.repeat_s

    def decided(self, request_id: str) -> Decided | None:
        window = self._windows.requests
        place = window.find(request_id)
        return None if place is None else window.decided(place)

    def is_awaited(self, request_id: str) -> bool:
        """Whether signals have come before this request."""
        return request_id in self._windows.early.rows

    def add_requests(self, certificates: Sequence[Certificate], times: Sequence[float]) -> None:
        """Their rows must be the next that were staged."""
        self._windows.requests.add(certificates, times)

    def release(self, request_id: str) -> Early:
        """The signals that came before a request, which has now come. There are none if it came too long after."""
        early = self._windows.early.rows.get(request_id) or Early(self._windows.signals.count, [], [])
        self._windows.early.remove(request_id)
        return early

    def add_signal(self, signal_id: str, now: float) -> None:
        signals = self._windows.signals
        signals.add(signal_id, now)
        if len(signals.times) > self._signals + self._signals // SPARE:
            signals.keep(self._signals)

    def hold(self, request_id: str, signal_id: str, feedback: list[Feedback]) -> None:
        """Keep an unmatched signal's feedback."""
        table = self._windows.early
        early = table.rows.get(request_id) or Early(self._windows.signals.count, [], [])
        if len(early.signal_ids) < MAX_ATTEMPTS:
            early.signal_ids.append(signal_id)
            early.feedback.extend(feedback)
        table.put(request_id, early)
        if len(table.rows) > 4 * self._spare:
            for id in sorted(table.rows, key=lambda id: table.rows[id].arrival)[: 2 * self._spare]:
                table.remove(id)

    def thin(self, now: float) -> Gone:
        """If enough has gathered, drop all but a sample of the older requests, and return those that are gone.

        It moves every request's place, so call it only when no feedback is waiting.
        """
        window = self._windows.requests
        older = len(window.ids) - self._requests
        if older <= 2 * self._spare:
            return Gone([], [], [], [])
        serials = window.rows["serial"][:older].copy()
        weakness = (serials[-1] + 1 - serials) * _luck(serials)
        weakness[np.asarray(window.times)[:older] < now - self._settings.feedback_s] = np.inf
        places = np.sort(np.argsort(weakness, kind="stable")[self._spare :])
        window.dropped.append(serials[places])
        return window.drop(serials[places])


def _luck(serials: Integers) -> Floats:
    """A hash in (0, 1] that stays with each request, so that a survivor tends to survive again."""
    luck: Floats = 1 - (serials * ((5**0.5 - 1) / 2)) % 1
    return luck
