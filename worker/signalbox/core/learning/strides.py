"""When a stride ends. A stride is a run of requests that are all decided by the same parameters.

Strides end only at points that the events themselves define, so no choice depends on how the events were batched.
"""

import math

from signalbox.core.learning import planning
from signalbox_state.shard import ShardState

MAX_WAITING = 1024
"""A run of signals with no request between is learned from in pieces of this size."""
FIRST_SHARE, LATER_SHARE = 4, 256
"""At first a stride ends at one part in 4 of all the signals so far, and at last at one in 256, within the manifest's
limits. Smaller parts follow a change sooner, and spend more time on learning."""


class Strides:
    """It only reads the state. With `least_s`, a stride lasts that long unless it is as large as it may be."""

    def __init__(self, state: ShardState, least_s: float) -> None:
        manifest = state.manifest
        self._windows, self._learning = state.windows, state.learning
        self._settings, self._least_s, self._max_requests = manifest.learning, least_s, 0
        if manifest.baseline is not None:
            self._max_requests = planning.MAX_STRIDE
        elif manifest.budget.target_usd_per_1k_requests is not None:
            self._max_requests = manifest.learning.stride

    @property
    def requests(self) -> int:
        """How many there have been since the last stride ended."""
        return self._windows.requests.next - self._learning.marks.stride_from

    @property
    def requests_left(self) -> int:
        """How many more may be decided before this stride must end, whatever signals come."""
        left = self._learning.marks.step_at - self._windows.requests.next
        return min(left, self._max_requests - self.requests) if self._max_requests else left

    @property
    def signals_left(self) -> int:
        """About how many more may come before they end it."""
        return self._enough(self._least_s > 0) - len(self._learning.waiting)

    @property
    def due_at(self) -> float:
        """The time at which feedback has waited long enough, however little of it there is."""
        return self._learning.marks.waiting_since + self._settings.stride_s if self._learning.waiting else math.inf

    def is_over(self, now: float) -> bool:
        if waiting := len(self._learning.waiting):
            is_early = now < self._learning.marks.waiting_since + self._least_s
            if waiting >= self._enough(is_early) or now >= self.due_at:
                return True
        return self.requests_left <= 0

    def _enough(self, is_early: bool) -> int:
        """The feedback that ends a stride."""
        settings, heard = self._settings, self._windows.signals.count
        grown = settings.max_stride if is_early else min(heard // LATER_SHARE + 1, settings.max_stride)
        return min(max(grown, settings.stride), heard // FIRST_SHARE + 1)
