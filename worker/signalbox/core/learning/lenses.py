"""Lenses turn named terms into bounded evidence.

    e_out = sum(alpha * support) / unit     e_in = sum(beta * penalty) / unit     e = e_out - e_in
    a_out = tanh(c * e_out)                 a_in = tanh(-c * e_in)                u = c * e, clamped

The clamp is on the difference. Clamping each channel would let a support of 8 cancel a penalty of 30.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Signal
from signalbox_schemas.manifest import Gate, Lens
from signalbox_schemas.records import Band, Contrast

U_LIMIT = math.atanh(1 - 1e-6)


class Evidence(NamedTuple):
    e_out: float
    e_in: float
    e: float
    a_out: float
    a_in: float
    u: float
    rsi: float
    band: Band


def evidence(lens: Lens, terms: Mapping[str, float]) -> Evidence:
    """A term that is left out counts as 0.

    >>> seen = evidence(Lens({"schema_match": 1.0}, {"retries": 0.5}), {"schema_match": 1, "retries": 1})
    >>> seen.e, round(seen.rsi, 4), seen.band
    (0.5, 0.4621, 'A0')
    """
    e_out = math.fsum([weight * terms.get(term, 0.0) for term, weight in lens.support.items()]) / lens.unit
    e_in = math.fsum([weight * terms.get(term, 0.0) for term, weight in lens.penalty.items()]) / lens.unit
    u = clamp(lens.c * (e_out - e_in))
    rsi = math.tanh(u)
    return Evidence(e_out, e_in, e_out - e_in, math.tanh(lens.c * e_out), math.tanh(-lens.c * e_in), u, rsi, band(rsi))


def check(signal: Signal, lens: Lens | None) -> None:
    """A misspelt term would otherwise count as 0."""
    if lens is None:
        raise InvalidInput(f"signal {signal.id!r} names a lens that the manifest does not: {signal.lens!r}")
    for term in signal.terms or ():
        if term not in lens.support and term not in lens.penalty:
            raise InvalidInput(f"signal {signal.id!r} has a term that lens {signal.lens!r} does not: {term!r}")


def contrast_of(signal: Signal, name: str, digest: str, lens: Lens, terms: dict[str, float]) -> Contrast:
    return Contrast(
        signal_id=signal.id,
        request_id=signal.request_id,
        model=signal.model,
        lens=name,
        lens_digest=digest,
        terms=terms,
        support=lens.support,
        penalty=lens.penalty,
        unit=lens.unit,
        c=lens.c,
        weight=signal.weight,
        ts=signal.ts or 0.0,
        **evidence(lens, terms)._asdict(),
    )


def clamp(u: float) -> float:
    return min(max(u, -U_LIMIT), U_LIMIT)


def band(rsi: float) -> Band:
    if rsi >= 0.6:
        return "A++" if rsi >= 0.9 else "A+"
    if rsi > -0.6:
        return "A0"
    return "A-" if rsi > -0.9 else "A--"


def gate_factor(lanes: Mapping[str, float], weights: Mapping[str, float], gate: Gate) -> float:
    """g = max(g_min, 1 - the lanes' weighted mean), capped by the notch on the worst of F, D and E."""
    mix = sum(weights.get(lane, 1.0) * value for lane, value in lanes.items()) / sum(
        weights.get(lane, 1.0) for lane in lanes
    )
    g = max(gate.g_min, 1 - mix)
    if gate.s_thr is not None:
        worst = max(lanes.get(lane, 0.0) for lane in "FDE")
        g = min(g, 1 - (worst - gate.s_thr) / (1 - gate.s_thr))
    return max(g, 0.0)


def gated(rsi: float, g: float, mode: str = "mul") -> float:
    """RSI_env. Only a positive score is scaled: poor health must not soften a bad one."""
    if rsi <= 0:
        return rsi
    return g * rsi if mode == "mul" else math.tanh(g * math.atanh(min(rsi, 1 - 1e-6)))
