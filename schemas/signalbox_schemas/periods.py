"""Calendar periods, as spans of Unix time."""

from datetime import datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

Period = Literal["day", "week", "month"]


def check_timezone(name: str) -> None:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f'`timezone` must be an IANA name such as "Europe/Paris", not {name!r}')


def calendar_span(period: Period, timezone: str, ts: float) -> tuple[float, float]:
    """The start and the end of the period that holds `ts`. A week starts on Monday.

    >>> start, end = calendar_span("day", "Europe/Paris", 1711886400)  # The clocks went forward that night.
    >>> (end - start) / 3600
    23.0
    """
    start = datetime.fromtimestamp(ts, ZoneInfo(timezone)).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    if period == "month":
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    elif period == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(days=7)
    else:
        end = start + timedelta(days=1)
    return start.timestamp(), end.timestamp()
