"""Event time, which no single event can move.

The clock advances only to a time that two events in a row have reached. So an event with a mistaken time in the future
is judged by that time itself, but it ends no period and expires no id for the others. A worker's tick is believed at
once.
"""

from signalbox_state.shard import Clock


def advance(clock: Clock, ts: float) -> None:
    """
    >>> clock = Clock()
    >>> for ts in 10.0, 11.0, 9000.0, 12.0, 13.0:
    ...     advance(clock, ts)
    >>> clock.now
    12.0
    """
    reached = ts if ts < clock.last else clock.last
    if reached > clock.now:
        clock.now = reached
    clock.last = ts


def tick(clock: Clock, ts: float | None) -> None:
    """Judge the requests that follow by this time or, with None, each by its own."""
    clock.tick = ts
    if ts is not None and ts > clock.now:
        clock.now = ts
