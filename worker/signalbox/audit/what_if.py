"""What another manifest would have got, from logged propensities.

The policy in question takes the best feasible model by the logged predictions, under the new manifest's prices,
weights and constraints. With w = [it agrees with the log] / propensity, and m its own prediction:

    self-normalised = sum(w * y) / sum(w)        doubly robust = mean(m + w * (y - m))

Both use the requests whose outcome came, and so assume that feedback is not more likely for some answers than others.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from signalbox.audit.derivation import TERMS, columns_of
from signalbox.audit.joining import joined
from signalbox.intervals import Interval, normal_interval
from signalbox.routing import choice, feasibility, utility
from signalbox.routing.feasibility import Rules
from signalbox.routing.outlook import prices_of
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Exploration, Manifest
from signalbox_schemas.records import Anchor, AuditRecord, Certificate, PolicyChange
from signalbox_state.arrays import Floats, Integers

MEASURES = ("quality", "cost_usd", "latency_s")
MIN_EFFECTIVE_SIZE = 50
MAX_UNSEEN_SHARE = 0.05
RARE = 0.002
"""A model that the log gave less chance than this was, for that request, as good as never tried."""


class Measure(Struct):
    """`unsupported` says why there is no estimate."""

    outcomes: int
    effective_sample_size: float
    logged: float | None
    self_normalised: Interval | None = None
    doubly_robust: Interval | None = None
    unsupported: str | None = None


class WhatIf(Struct):
    requests: int
    agreement: float
    refused: float
    unseen: float
    measures: dict[str, Measure]


def what_if(records: Iterable[AuditRecord], manifest: Manifest) -> WhatIf:
    policy, sums, shares, requests = OtherPolicy(manifest), np.zeros((len(MEASURES), 10)), np.zeros(3), 0
    pairs = joined(policy.watching(records), policy.choices)
    while chunk := [(*summary, *outcome) for summary, outcome in islice(pairs, 4096)]:
        columns = np.array(chunk).T
        w, refused, unseen, repricing = columns[:4]
        m, logged = columns[4:7], columns[7:]
        known = ~np.isnan(logged)
        y = np.nan_to_num(logged) * [np.ones_like(w), repricing, np.ones_like(w)] * (1 - refused)
        robust = m + w * (y - m)
        moments = np.broadcast_arrays(
            1, np.nan_to_num(logged), w, w * w, w * y, w * w * y, w * w * y * y, robust, robust**2, unseen
        )
        sums += (np.array(moments) * known).sum(2).T
        shares += (w > 0).sum() - refused.sum(), refused.sum(), unseen.sum()
        requests += len(chunk)
    if not requests:
        raise InvalidInput("the log has no certificates")
    measures = {name: _measure(*row) for name, row in zip(MEASURES, sums.tolist(), strict=True)}
    return WhatIf(requests, *(shares / requests).tolist(), measures)  # type: ignore[call-arg]


def _measure(
    n: float, logged: float, w: float, ww: float, wy: float, wwy: float, wwyy: float, r: float, rr: float, unseen: float
) -> Measure:
    measure = Measure(int(n), w * w / ww if ww else 0.0, logged / n if n else None)
    if not n:
        measure.unsupported = "no signal reported it"
    elif unseen / n > MAX_UNSEEN_SHARE:
        measure.unsupported = (
            f"for {unseen / n:.0%} of requests its choice was all but never tried: raise exploration.floor"
        )
    elif measure.effective_sample_size < MIN_EFFECTIVE_SIZE:
        measure.unsupported = (
            f"the effective sample size is {measure.effective_sample_size:.0f}, under {MIN_EFFECTIVE_SIZE}"
        )
    else:
        mean = wy / w
        measure.self_normalised = normal_interval(mean, (wwyy - 2 * mean * wwy + mean * mean * ww) / (w * w))
        measure.doubly_robust = normal_interval(r / n, (rr / n - (r / n) ** 2) / n)
    return measure


class OtherPolicy:
    def __init__(self, manifest: Manifest) -> None:
        if manifest.budget.target_usd_per_1k_requests is not None or manifest.budget.cap_usd is not None:
            raise InvalidInput(
                "a budget depends on the whole stream, which a log cannot stand in for: give a lambda, or use `replay`"
            )
        self._manifest, self._rules = manifest, Rules(manifest)
        self._logged: dict[str, Manifest] = {}

    def watching(self, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
        """Note each manifest on the way, and leave out certificates whose own was cut from the log."""
        for record in records:
            if isinstance(record, Anchor | PolicyChange) and record.manifest not in self._logged:
                self._logged[record.manifest] = Manifest.parse(record.manifest_toml)
            if not isinstance(record, Certificate) or record.manifest in self._logged:
                yield record

    def choices(self, certificates: list[Certificate]) -> list[list[float]]:
        """For each: its weight, whether it is refused, whether unseen, new cost over old, and three predictions."""
        new = self._manifest
        target, predicted, repricing, probability = self.decide(certificates)
        own = np.arange(len(certificates)), target
        served, chance = target >= 0, probability[own]
        agrees = np.array([new.places.get(c.model, -2) for c in certificates]) == target  # type: ignore[arg-type]
        weight = np.where(served, agrees / np.maximum(chance, 1e-300), 1.0)
        summary: list[list[float]] = np.array(
            [weight, ~served, served & (chance < RARE), repricing[own], *predicted[:, *own] * served]
        ).T.tolist()
        return summary

    def decide(self, certificates: list[Certificate]) -> tuple[Integers, Floats, Floats, Floats]:
        """The choice, or -1; then for every model its three predictions, its repricing and its logged probability."""
        new, old = self._manifest, self._logged[certificates[0].manifest]
        if unknown := new.models.keys() - old.models.keys():
            raise InvalidInput(f"the log cannot support an estimate: {min(unknown)!r} was not a candidate in all of it")
        names = (*TERMS, "cost_high_usd", "latency_high_s", "probability")
        *terms, cost_high, latency_high, probability = columns_of(certificates, names)[
            ..., [old.places[name] for name in new.names]
        ]
        quality, failure_rate, cost, latency = terms[:4]

        tokens = np.array([c.input_tokens for c in certificates])[:, None]
        (old_in, old_out), (new_in, new_out) = prices_of(old, new.names), prices_of(new, new.names)
        if ((old_out == 0) & (new_out > 0)).any():
            raise InvalidInput("the log cannot support an estimate: a model whose output was free has no logged length")
        written = np.maximum(cost - old_in * tokens, 0) / np.where(old_out > 0, old_out, 1)
        repricing = (new_in * tokens + new_out * written + 1e-30) / (old_in * tokens + old_out * written + 1e-30)
        terms[2] = cost = cost * repricing

        excluded = [
            self._rules.exclusions(c.constraints, c.input_tokens, c.ts, costs, latencies)
            | {
                m: reasons
                for m, reasons in c.candidates.excluded.items()
                if m in new.models and {"outage", "probation"} & set(reasons)
            }
            for c, costs, latencies in zip(
                certificates, (cost_high * repricing).tolist(), latency_high.tolist(), strict=True
            )
        ]
        feasible = feasibility.mask(excluded, new.places)
        weights = utility.weights_for(
            new.objective, new.objective.lambda_, [c.constraints.lambda_ for c in certificates]
        )
        nothing = np.zeros(len(certificates))
        chances, _ = choice.probabilities(
            replace(new, exploration=Exploration(enabled=False)),
            utility.components(weights, *terms).sum(0),
            0 * cost,
            feasible,
            nothing,
            np.array([c.boundary.is_boundary for c in certificates]),
            [c.constraints.previous_model for c in certificates],
        )
        return (
            np.where(feasible.any(1), chances.argmax(1), -1),
            np.array([quality * (1 - failure_rate), cost, latency]),
            repricing,
            probability,
        )
