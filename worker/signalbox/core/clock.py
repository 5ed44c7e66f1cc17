"""Event time, which no single event can move.

The clock advances only to a time that two events in a row have reached. So an event with a mistaken time in the future
is judged by that time itself, but it ends no period and expires no id for the others. A worker's tick is believed at
once.
"""

from collections.abc import Iterable

from signalbox_state.shard import Clock


def advance(clock: Clock, times: Iterable[float]) -> list[float]:
    """Returns the time at which each event counts: its own, or the clock's if that is later.

    >>> advance(clock := Clock(), [10.0, 11.0, 9000.0, 12.0, 13.0, 5.0]), clock.now
    ([10.0, 11.0, 9000.0, 12.0, 13.0, 12.0], 12.0)
    """
    now, last, counted = clock.now, clock.last, []
    for ts in times:
        counted.append(ts if ts > now else now)
        reached, last = ts if ts < last else last, ts
        if reached > now:
            now = reached
    clock.now, clock.last = now, last
    return counted


def tick(clock: Clock, ts: float | None) -> None:
    """Judge the requests that follow by this time or, with None, each by its own."""
    clock.tick = ts
    if ts is not None and ts > clock.now:
        clock.now = ts
