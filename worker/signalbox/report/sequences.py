"""Intervals that hold however often they are read: asymptotic confidence sequences with a normal mixture boundary.

One is an estimate, give or take about three standard errors where a single look would need two.
"""

import math

RISK = 0.05
"""The chance that an interval ever misses."""
TIGHTEST_NEAR = 100.0
"""The boundary suits about ten times this many observations best. It widens fast below that, and slowly above."""


def standard_errors(count: float) -> float:
    """How many of them an interval takes on each side, after this many observations.

    >>> [round(standard_errors(count), 1) for count in (30, 1_000, 1_000_000)]
    [5.2, 3.0, 3.9]
    """
    age = max(count, 1) / TIGHTEST_NEAR
    return math.sqrt((1 + 1 / age) * math.log((1 + age) / RISK**2))
