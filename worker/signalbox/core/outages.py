"""Outages: errors, timeouts and rate limits take a model out, and probes let it back in.

A model goes out after `failures` in a row, or at once on a `retry_after_s`. When its time is up it is on probation,
where a growing share of requests may use it. One success there clears it, and one failure doubles its time out.
Only the success of a call that was made after a failure ends that streak, because grades and slow answers go on coming
long after a model has died. A content refusal and a caller's own mistake say nothing either way.

A rate limit that names a tenant makes only that tenant wait, with no probation.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from signalbox_schemas.events import FAILURES, NO_MODEL, Signal
from signalbox_state.arrays import Floats
from signalbox_state.books import Attempt
from signalbox_state.health import EVERYONE, Outage, OutageKey, Streak
from signalbox_state.shard import ShardState
from signalbox_state.window import Decided

STREAK_S = 300.0
"""Failures further apart than this are strays, not a streak."""
FIRST_PROBE_SHARE = 0.05
"""More would end a probation sooner, and send more requests to a model that is still down."""
SKEW_S = 60.0
"""An outage that begins further ahead than this came from a wrong clock, and is not applied."""
CROWDED = 4096
"""Past this many outages, tenants' expired ones are cleared away."""


def probe_share(waited: Floats | float) -> Floats:
    """It starts small and doubles with each period waited, so a model returns even if no feedback comes."""
    share: Floats = FIRST_PROBE_SHARE * 2 ** np.minimum(waited, 8.0)
    return share


def merged(parts: Iterable[Mapping[OutageKey, Outage]]) -> dict[OutageKey, Outage]:
    outages: dict[OutageKey, Outage] = {}
    for part in parts:
        for key, outage in part.items():
            outages[key] = outages[key] | outage if key in outages else outage
    return outages


class OpenOutages:
    """What a decision reads. It is made anew whenever an outage changes."""

    def __init__(self, state: ShardState) -> None:
        self._all, self._models, self._clock = state.health.outages.rows, state.manifest.names, state.clock.now
        shared = ((model, self._all.get((EVERYONE, model))) for model in self._models)
        self._shared = {model: outage for model, outage in shared if outage is not None and outage.is_open}
        self.has_any = bool(self._shared) or any(tenant != EVERYONE for tenant, _ in self._all)

    def waits(self, tenant: str | None, now: float) -> dict[str, float]:
        """The models that are out for this tenant, each with the time at which it may be tried again."""
        outages = list(self._shared.items())
        if tenant is not None:
            outages += [(model, own) for model in self._models if (own := self._all.get((tenant, model)))]
        waits: dict[str, float] = {}
        for model, outage in outages:
            has_begun = outage.since - SKEW_S <= max(now, self._clock)
            if has_begun and now < outage.until and not self._is_lifted(model, outage):
                waits[model] = max(outage.until, waits.get(model, 0.0))
        return waits

    def held_back(self, now: float, draw: float) -> list[str]:
        """The models on probation for which a request with this draw is not a probe."""
        return [
            model
            for model, outage in self._shared.items()
            if now >= outage.until and draw >= probe_share((now - outage.until) / outage.cooldown_s)
        ]

    def _is_lifted(self, model: str, outage: Outage) -> bool:
        """A lift for everyone also ends the tenants' own waits."""
        return outage.lifted < self._all.get((EVERYONE, model), outage).lifted


class Outages:
    """Each method that changes an outage says whether it did."""

    def __init__(self, state: ShardState) -> None:
        self._state, self._table, self._streaks = state, state.health.outages, state.health.streaks

    def follow(self, signal: Signal, call: Decided | None, attempt: Attempt | None) -> bool:
        """`attempt` is all that is known of the call, with this signal."""
        model, ts = signal.model, min(signal.ts or 0.0, self._state.clock.tick or math.inf)
        if signal.notice == "lift":
            return self._lift(signal, ts)
        if signal.status in FAILURES:
            return model in self._state.manifest.models and self._note_failure(signal, call, ts)
        if model not in self._streaks and (EVERYONE, model) not in self._table.rows:
            return False
        # A grade or a count shows that a call was answered, but only a known request shows when it was made.
        is_news = signal.notice is None and signal.role is None  # A call with a role may only have been announced.
        is_answer = is_news and call is not None and attempt is not None and attempt.status in (None, "ok")
        is_retry = attempt is not None and attempt.number > 1
        return (signal.status == "ok" or is_answer) and self._note_success(signal, call, ts, is_retry=is_retry)

    def explains(self, model: str, asked_at: float) -> bool:
        """Whether a call fell within an outage, and so should be kept out of the model's failure rate."""
        outage = self._table.rows.get((EVERYONE, model))
        return outage is not None and (outage.is_open or asked_at < max(outage.until, outage.lifted))

    def adopt(self, outages: Mapping[OutageKey, Outage]) -> bool:
        known, changed = self._table.rows, False
        for key, outage in outages.items():
            if key in known:
                changed |= known[key] != outage and self._put(key, known[key] | outage)
            elif not self._is_spent(key, outage):
                changed |= self._put(key, outage)
        return changed

    def _note_success(self, signal: Signal, call: Decided | None, ts: float, *, is_retry: bool) -> bool:
        model, key = signal.model, (EVERYONE, signal.model)
        if (streak := self._streaks.get(model)) is not None:
            # A retry was made after its own request's failure.
            if call.serial + is_retry > max(streak.calls) if call else ts >= streak.ts:
                del self._streaks[model]
            elif signal.status == "ok":
                self._streaks[model] = replace(streak, overlapped=True)
        outage = self._table.rows.get(key)
        if outage is None or not outage.is_open or (call.ts if call else ts) < outage.until:
            return False
        return self._put(key, replace(outage, cleared=max(ts, outage.until)))

    def _note_failure(self, signal: Signal, call: Decided | None, ts: float) -> bool:
        settings, model = self._state.manifest.outages, signal.model
        is_tenants_own = signal.status == "rate_limited" and signal.tenant is not None
        key = (signal.tenant or EVERYONE) if is_tenants_own else EVERYONE, model
        outage = self._table.rows.get(key, Outage())
        lifted = max(outage.lifted, self._table.rows.get((EVERYONE, model), outage).lifted)
        if max(ts, self._state.clock.now) < outage.since - SKEW_S:  # A wrong clock's would hide this one.
            outage, lifted = Outage(), max(math.nextafter(lifted, math.inf), ts)
        asked_at, wait = call.ts if call else ts, settings.cooldown_s
        cooldown_s = wait
        if asked_at < lifted < ts:  # The operator knew better than this call.
            return False
        if signal.retry_after_s or is_tenants_own:
            wait = min(signal.retry_after_s or wait, settings.max_retry_after_s)
        elif asked_at < outage.until:  # It was in flight, and says nothing about a recovery.
            return False
        elif outage.is_open:
            wait = cooldown_s = min(2 * outage.cooldown_s, settings.max_cooldown_s)
        elif not self._lengthen_streak(model, call, ts):
            return False
        if not is_tenants_own:
            self._streaks.pop(model, None)
        return self._put(key, outage | Outage(since=ts, until=ts + wait, cooldown_s=cooldown_s, lifted=lifted))

    def _lift(self, signal: Signal, ts: float) -> bool:
        for model in self._state.manifest.names if signal.model == NO_MODEL else [signal.model]:
            key = signal.tenant or EVERYONE, model
            before = self._table.rows.get(key, Outage()).lifted
            self._put(key, Outage(lifted=max(math.nextafter(before, math.inf), ts)))
            if signal.tenant is None:
                self._streaks.pop(model, None)
        return True

    def _lengthen_streak(self, model: str, call: Decided | None, ts: float) -> bool:
        """Whether it is now long enough for an outage."""
        needed, window = self._state.manifest.outages.failures, self._state.windows.requests
        streak = self._streaks.get(model)
        if streak is None or abs(ts - streak.ts) > STREAK_S:
            streak = Streak(calls=(), ts=ts)
        calls = (*streak.calls, call.serial if call else window.next - 1)[-needed:]
        self._streaks[model] = replace(streak, calls=calls, ts=ts)
        if len(calls) < needed or not streak.overlapped:
            return len(calls) >= needed
        # A busy model that fails fast and answers slowly is always heard to fail several times running. It is down only
        # if those failures were most of its calls at the time.
        between = window.rows["model"][window.place_of(max(min(calls), 0)) : window.place_of(max(calls) + 1)]
        return int((between == self._state.learning.trends.roster.index(model)).sum()) <= 2 * needed

    def _put(self, key: OutageKey, outage: Outage) -> bool:
        table = self._table
        if table.rows.get(key) == outage:
            return False
        table.put(key, outage)
        if len(table.rows) % CROWDED == 0:
            for spent in [other for other, old in table.rows.items() if self._is_spent(other, old)]:
                table.remove(spent)
        return True

    def _is_spent(self, key: OutageKey, outage: Outage) -> bool:
        """A tenant's lift is kept for as long as the wait that it voids could have lasted."""
        now, longest = self._state.clock.now, self._state.manifest.outages.max_retry_after_s
        return key[0] != EVERYONE and now > (outage.until or outage.lifted + longest)
