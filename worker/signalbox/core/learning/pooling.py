"""All shards' evidence, added up once and adopted by each."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from signalbox.core import outages
from signalbox.core.budget.prices import Prices
from signalbox.core.learning.predictors import Predictors
from signalbox_schemas.manifest import Manifest
from signalbox_state import lessons
from signalbox_state.arrays import Floats
from signalbox_state.health import Outage, OutageKey
from signalbox_state.prior import Prior
from signalbox_state.shard import Part, ShardState
from signalbox_state.sums import Sums, added, with_prior
from signalbox_state.totals import Total, aligned


class Pooled:
    """The parts of all shards at one moment. What it gives depends only on those parts, which `versions` names."""

    def __init__(self, parts: Mapping[int, Part], shards: int, earlier: "Pooled | None" = None) -> None:
        """Predictors are taken over from `earlier` if no shard's sums have changed since."""
        self.parts = dict(sorted(parts.items()))
        self.versions = tuple(parts[shard].version if shard in parts else 0 for shard in range(shards))
        self._totals: dict[tuple[str, ...], dict[int, Floats]] = {}  # by roster, then by shard
        self._solved: dict[tuple[str, str], Predictors] = {}
        if earlier is not None and _same(self._sums(), earlier._sums()):
            self._solved = earlier._solved

    @classmethod
    def alone(cls, state: ShardState) -> "Pooled":
        return cls({state.shard: state.part()}, state.shards)

    @cached_property
    def outages(self) -> dict[OutageKey, Outage]:
        return outages.merged(part.outages for part in self.parts.values())

    def totals(self, roster: tuple[str, ...], without: int | None = None) -> Floats:
        """Summed afresh, not as the total less one's own, so that a sum which has not grown keeps its bits."""
        if roster not in self._totals:
            self._totals[roster] = {n: aligned(part.totals, part.models, roster) for n, part in self.parts.items()}
        wanted = (totals for shard, totals in self._totals[roster].items() if shard != without)
        return sum(wanted, np.zeros((len(Total), len(roster))))

    def predictors(self, manifest: Manifest, prior: Prior) -> Predictors:
        key = manifest.digest, prior.digest
        if key not in self._solved:
            live = added(part.sums for part in self.parts.values() if part.prior == prior.digest)
            sums, price = with_prior(prior.sums, live, manifest.learning.memory), Prices(manifest).base
            self._solved[key] = Predictors(sums, prior.shrinkage, manifest.names, price.input + price.output)
        return self._solved[key]

    @cached_property
    def lessons(self) -> lessons.Lessons:
        return lessons.pooled(part.lessons for part in self.parts.values())

    def _sums(self) -> list[Sums]:
        return [part.sums for part in self.parts.values()]


def _same(these: Sequence[Sums], those: Sequence[Sums]) -> bool:
    return len(these) == len(those) and all(a is b for a, b in zip(these, those, strict=True))
