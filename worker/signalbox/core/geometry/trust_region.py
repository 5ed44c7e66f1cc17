"""The trust radius, which bounds each step of the metric. It shrinks under shock and recovers after.

ema += (drift - ema) / 2      integral = clip(integral + (ema - SET_POINT) / 2, 0, 0.3)
radius = clip(exp(-max(ema - SET_POINT, 0) - integral), min_radius, 1)
"""

import math

from signalbox_schemas.records import TrustRegion

SET_POINT = 0.3
"""The drift that is taken as normal. With a lower one, chance alone would shrink the radius."""
_MAX_INTEGRAL = 0.3
"""Bounded, so that a long shock ends as fast as a short one."""


def adjusted(region: TrustRegion, drift: float, min_radius: float) -> TrustRegion:
    """
    >>> shocked = adjusted(TrustRegion(), drift=1.6, min_radius=0.1)
    >>> round(shocked.radius, 2)
    0.47
    """
    ema = region.drift_ema + (drift - region.drift_ema) / 2
    error = ema - SET_POINT
    integral = min(max(region.integral + error / 2, 0.0), _MAX_INTEGRAL)
    return TrustRegion(max(math.exp(-max(error, 0.0) - integral), min_radius), ema, integral)
