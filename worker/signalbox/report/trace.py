"""What a report needs of a log, gathered in one pass and in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from signalbox.audit import derivation
from signalbox.audit.joining import Result, joined
from signalbox.audit.pooling import PoolReader, rows_of
from signalbox.audit.v1 import exclusions as exclusions_v1
from signalbox.audit.v1.manifest import Manifest as ManifestV1
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.feasibility import Rules
from signalbox.core.learning import lenses
from signalbox.report.answers import Answers
from signalbox.report.arms import Arms
from signalbox.report.contents import Control, GatedPool, Point
from signalbox.report.entrants import Entrant, entrant_of
from signalbox.report.spending import Spending
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import FAILURES
from signalbox_schemas.manifest import Gate, Manifest
from signalbox_schemas.records import Anchor, AuditRecord, Certificate, Match, Observation, PolicyChange, Update
from signalbox_state.arrays import Floats

MAX_SAMPLE = 100_000

DECISION = np.dtype(
    [("ts", float), ("id", object), ("model", object), ("flagged", bool)]
    + [(name, float) for name in ("risk", "uncertainty", "radius", "per_usd", "per_s", "latency_high")]
    + [
        (name, float)
        for name in ("predicted_quality", "predicted_cost", "predicted_latency", "quality", "cost", "latency")
    ]
)


class NoCertificates(InvalidInput):
    """There is nothing to report on yet."""


class Trace:
    """Totals cover the whole log. `decisions` is an even sample of at most MAX_SAMPLE, in order of time."""

    def __init__(self, records: Iterable[AuditRecord]) -> None:
        self.requests = self.compliant = self.overridden = 0
        self.spending, self.arms, self.answers = Spending(), Arms(), Answers()
        self.served, self.feedback = Counter[str](), Counter[str]()  # `served` is by the model that answered.
        self._chosen = Counter[str]()
        self._u = defaultdict[str, float](float)
        self._outcomes = defaultdict[str, list[float]](lambda: [0.0] * 6)  # three sums, then their counts
        self._lanes = defaultdict[str, Counter[str]](Counter)
        self._pools, self._gate, self._constants = PoolReader(), Gate(), CONSTANTS
        self._screens: dict[tuple[str, int], Callable[[Certificate], bool]] = {}  # by manifest and format version
        self._radii: dict[int, float] = {}
        self._steps, self._radius_sum, self._radius_range, self._moves = 0, 0.0, (1.0, 0.0), Counter[bool]()

        sample, every = [], 1
        for place, ((row, entrant), result) in enumerate(joined(self._watching(records), self._summarise)):
            outcome = [result.quality, result.cost_usd, result.latency_s]
            self._add_outcome(result, outcome, latency_high=row[9])
            self.answers.take(result)
            if entrant is not None:
                self.arms.take(entrant, result)
            if place % every == 0:
                sample.append((*row, *outcome))
                if len(sample) > MAX_SAMPLE:
                    sample, every = sample[::2], 2 * every
        if not sample:
            raise NoCertificates("the log has no certificates")
        decisions = np.array(sample, DECISION)
        self.decisions = decisions[np.argsort(decisions["ts"], kind="stable")]

    def points(self) -> tuple[Point, list[Point]]:
        """The router, and each model on the traffic that it was given."""

        def point(name: str, sums: Floats, share: float) -> Point:
            means = [float(total / count) if count else None for total, count in zip(sums[:3], sums[3:], strict=True)]
            return Point(name, means[0], means[1], means[2], share)

        sums = {model: np.array(self._outcomes[model]) for model in sorted(self.served)}
        models = [point(model, own, self.served[model] / self.requests) for model, own in sums.items()]
        return point("router", sum(sums.values(), np.zeros(6)), self.served.total() / self.requests), models

    def control(self) -> Control:
        radii = (
            (self._radius_range[0], self._radius_sum / self._steps, self._radius_range[1])
            if self._steps
            else (1.0, 1.0, 1.0)
        )
        return Control(self._steps, self._moves[False], self._moves[True], *radii)

    def decision_rsi(self) -> dict[str, float]:
        return {model: math.tanh(self._u[model] / count) for model, count in sorted(self._chosen.items())}

    def gated_pools(self) -> list[GatedPool]:
        """Lanes: F, content refusals; D, 1 - the mean trust radius; L, answers over their 95% bound; E, failures."""
        gated = []
        for pool in rows_of(self._pools.pools()):
            seen = self._lanes[pool.model]
            lanes = {lane: seen[lane] / max(seen["signals"], 1) for lane in "FE"}
            lanes |= {"D": 1 - self.control().radius_mean, "L": seen["L"] / max(self._outcomes[pool.model][5], 1)}
            g = lenses.gate_factor(lanes, self._gate.weights, self._gate)  # type: ignore[arg-type]
            gated.append(GatedPool(pool, g, lenses.gated(pool.rsi, g, self._gate.mode)))
        return gated

    def _watching(self, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
        for record in records:
            self._pools.take(record)
            self.spending.take(record)
            if isinstance(record, Match):
                self.feedback.update(unmatched=-len(record.signal_ids), matched=len(record.signal_ids))
            elif isinstance(record, Observation):
                self.feedback[record.fate] += 1
                status = record.signal.status
                self._lanes[record.signal.model].update(
                    signals=status is not None, F=status == "refused", E=status in FAILURES
                )
            elif isinstance(record, Update) and record.step:
                radius, before = record.step.trust_region.radius, self._radii.get(record.shard, 1.0)
                self._radii[record.shard], self._steps, self._radius_sum = (
                    radius,
                    self._steps + 1,
                    self._radius_sum + radius,
                )
                self._radius_range = min(self._radius_range[0], radius), max(self._radius_range[1], radius)
                self._moves[radius > before] += radius != before
            elif isinstance(record, Anchor | PolicyChange):
                self._note_policy(record)
            yield record

    def _note_policy(self, record: Anchor | PolicyChange) -> None:
        if isinstance(record, Anchor) and record.constants is not None:
            self._constants = record.constants
        if (key := (record.manifest, record.schema_version)) in self._screens:
            return
        manifest = Manifest.stored(record.manifest_toml)
        self._gate = manifest.gate
        if record.schema_version == 1:
            self._screens[key] = partial(exclusions_v1.is_screened, manifest=ManifestV1.stored(record.manifest_toml))
        else:
            self._screens[key] = partial(derivation.is_screened, rules=Rules(manifest, self._constants))

    def _summarise(self, certificates: list[Certificate]) -> list[tuple[tuple[Any, ...], Entrant | None]]:
        is_screened, rows = self._screens.get((certificates[0].manifest, certificates[0].schema_version)), []
        for c in certificates:
            self.requests += 1
            self.compliant += c.model not in c.candidates.excluded and (is_screened is None or is_screened(c))
            if c.model is not None:
                self._chosen[c.model] += 1
                self._u[c.model] += lenses.clamp(c.utility)
            e, edge = c.estimate, c.boundary
            predicted = (e.latency_high_s, e.quality, e.cost_usd, e.latency_s) if e else (math.nan,) * 4
            doubts = edge.is_boundary, edge.risk, edge.uncertainty, c.trust_region.radius
            rows.append((c.ts, c.request_id, c.model, *doubts, c.weights.per_usd, c.weights.per_s, *predicted))
        return list(zip(rows, map(entrant_of, certificates), strict=True))

    def _add_outcome(self, result: Result, outcome: list[float], latency_high: float) -> None:
        self.overridden += result.is_overridden
        if (model := result.model) is not None:
            self.served[model] += 1
            sums = self._outcomes[model]
            for place, value in enumerate(outcome):
                if not math.isnan(value):
                    sums[place] += value
                    sums[3 + place] += 1
            self._lanes[model]["L"] += result.latency_s > latency_high
