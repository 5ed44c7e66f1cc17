"""What another manifest would have got, from logged propensities.

With y an outcome, m the other policy's prediction of it, and w = [that policy agrees with the log] / propensity:

    self-normalised = sum(w * y) / sum(w)        doubly robust = mean(m + w * (y - m))

Both use the requests whose outcome came, and so assume that feedback is not more likely for some answers than others.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

import numpy as np
from msgspec import Struct

from signalbox.audit.joining import Result, joined
from signalbox.audit.other_policy import OtherPolicy
from signalbox.intervals import Interval, normal_interval
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import AuditRecord, Certificate
from signalbox_state.arrays import Floats

MEASURES = ("quality", "cost_usd", "latency_s")
MIN_EFFECTIVE_SIZE = 50
MAX_UNSEEN_SHARE = 0.05
RARE = 0.002
"""A model that the log gave less chance than this was, for that request, as good as never tried."""


class Measure(Struct):
    """`unsupported` says why there is no estimate."""

    outcomes: int
    effective_sample_size: float = 0.0
    logged: float | None = None
    self_normalised: Interval | None = None
    doubly_robust: Interval | None = None
    unsupported: str | None = None


class WhatIf(Struct):
    """The three shares are of all requests."""

    requests: int
    agreement: float
    refused: float
    unseen: float
    measures: dict[str, Measure]


class _Sums:
    """All that the estimates of one measure need."""

    def __init__(self) -> None:
        self._of = defaultdict[str, float](float)

    def add(self, logged: Floats, y: Floats, m: Floats, w: Floats, unseen: Floats) -> None:
        robust, known = m + w * (y - m), ~np.isnan(logged)
        terms = {"n": known, "logged": logged, "unseen": unseen, "robust": robust, "robust2": robust**2}
        terms |= {"w": w, "w2": w**2, "wy": w * y, "w2y": w**2 * y, "w2y2": (w * y) ** 2}
        for name, values in terms.items():
            self._of[name] += float(values[known].sum())

    def measure(self) -> Measure:
        of, n = self._of, self._of["n"]
        if not n:
            return Measure(0, unsupported="no signal reported it")
        size, unseen = of["w"] ** 2 / of["w2"] if of["w2"] else 0.0, of["unseen"] / n
        measure = Measure(int(n), size, of["logged"] / n)
        if unseen > MAX_UNSEEN_SHARE:
            measure.unsupported = f"for {unseen:.0%} of requests its choice was all but never tried"
        elif size < MIN_EFFECTIVE_SIZE:
            measure.unsupported = f"the effective sample size is {size:.0f}, under {MIN_EFFECTIVE_SIZE}"
        else:
            mean, robust = of["wy"] / of["w"], of["robust"] / n
            spread = of["w2y2"] - 2 * mean * of["w2y"] + mean**2 * of["w2"]
            measure.self_normalised = normal_interval(mean, spread / of["w"] ** 2)
            measure.doubly_robust = normal_interval(robust, (of["robust2"] / n - robust**2) / n)
        return measure


def _measured(result: Result) -> tuple[float, ...]:
    """A decision that the caller never used says nothing about the policy that made it."""
    return (math.nan,) * len(MEASURES) if result.is_overridden else (result.quality, result.cost_usd, result.latency_s)


def what_if(records: Iterable[AuditRecord], manifest: Manifest) -> WhatIf:
    policy = OtherPolicy(manifest)

    def summarise(certificates: list[Certificate]) -> list[list[float]]:
        model, chance, repricing, predicted = policy.decide(certificates)
        agrees = model == [manifest.places.get(c.model or "", -2) for c in certificates]
        refused = model < 0  # It earns nothing, which needs no outcome to know.
        weight = np.where(refused, 1.0, agrees / np.maximum(chance, 1e-300))
        rows: list[list[float]] = np.array(
            [agrees, refused, ~refused & (chance < RARE), weight, repricing, *predicted]
        ).T.tolist()
        return rows

    pairs, sums, counts, requests = (
        joined(policy.watching(records), summarise),
        [_Sums() for _ in MEASURES],
        np.zeros(3),
        0,
    )
    while chunk := [(*summary, *_measured(result)) for summary, result in islice(pairs, 4096)]:
        columns = np.array(chunk).T
        _, refused, unseen, weight, repricing = columns[:5]
        for own, predicted, logged, scale in zip(sums, columns[5:8], columns[8:], (1, repricing, 1), strict=True):
            own.add(logged, logged * scale * (1 - refused), predicted, weight, unseen)
        counts, requests = counts + columns[:3].sum(1), requests + len(chunk)
    if not requests:
        raise InvalidInput("the log has no certificates")
    agreement, refusals, rarities = (counts / requests).tolist()
    return WhatIf(
        requests, agreement, refusals, rarities, {name: own.measure() for name, own in zip(MEASURES, sums, strict=True)}
    )
