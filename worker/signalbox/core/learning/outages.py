"""Outages: errors, timeouts and rate limits take a model out, and probes let it back in.

A model goes out after `failures` in a row, or at once on a `retry_after_s`. When its time is up it is on probation,
where a growing share of requests may use it. One success there clears it; one failure doubles its time out.
A content refusal is the model working, and never counts.
"""

from signalbox.core.decision.feasibility import Exclusions
from signalbox_schemas.events import FAILURES, Signal
from signalbox_schemas.manifest import Outages
from signalbox_state.news import Outage

STREAK_S = 300.0
"""Failures further apart than this are strays, not a streak."""
FIRST_PROBE_SHARE = 0.05

Streak = tuple[int, float]


def after_signal(
    settings: Outages, outage: Outage | None, streak: Streak | None, signal: Signal, ts: float, asked_at: float
) -> tuple[Outage | None, Streak | None]:
    """The model's outage and streak after a signal at `ts`, about a request that was decided at `asked_at`."""
    is_open = outage is not None and outage.is_open
    # Answers to requests sent before the time was up say nothing about a recovery.
    is_probe = outage is not None and is_open and asked_at >= outage.until
    if signal.status not in FAILURES:
        return (Outage(outage.until, max(ts, outage.until), outage.cooldown_s) if outage and is_probe else outage), None
    stale = outage is not None and not is_open and asked_at < outage.until
    if not stale:
        streak = (streak[0] + 1 if streak and ts - streak[1] <= STREAK_S else 1, ts)
    if signal.retry_after_s:
        wait, cooldown = min(signal.retry_after_s, settings.max_retry_after_s), settings.cooldown_s
    elif outage and is_probe:
        wait = cooldown = min(2 * outage.cooldown_s, settings.max_cooldown_s)
    elif not is_open and streak and streak[0] >= settings.failures:
        wait = cooldown = settings.cooldown_s
    else:
        return outage, None if is_open else streak
    return (outage or Outage()) | Outage(ts + wait, 0.0, cooldown), None


def exclude(
    excluded: Exclusions, outages: dict[str, Outage], models: int, now: float, probe_draw: float
) -> float | None:
    """Add the reasons that open outages give. If that leaves no model, return the seconds until one may be tried.

    On probation the share starts at 5% and doubles with each cooldown, so a model returns even with no feedback.
    A request with nowhere else to go is always let through as a probe.
    """
    waits, held = [], []
    for model, outage in outages.items():
        if now < outage.until:
            if model not in excluded:
                waits.append(outage.until - now)
            excluded.setdefault(model, []).append("outage")
        elif model not in excluded and probe_draw >= FIRST_PROBE_SHARE * 2 ** min(
            (now - outage.until) / outage.cooldown_s, 8
        ):
            held.append(model)
    if len(excluded) + len(held) < models:
        excluded.update((model, ["probation"]) for model in held)
    return min(waits) if waits and len(excluded) == models else None
