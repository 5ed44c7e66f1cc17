"""All shards' evidence, added up once and adopted by each."""

from collections.abc import Mapping, Sequence

from signalbox.core.learning.forecast import prices_of
from signalbox.core.learning.predictors import Predictors
from signalbox_schemas.manifest import Manifest
from signalbox_state.news import News, aligned, merged
from signalbox_state.prior import Prior
from signalbox_state.shard import Part, ShardState
from signalbox_state.sums import Sums, added, with_prior


class Pooled:
    """The parts of all shards at one moment. What it gives depends only on those parts, which `versions` names."""

    def __init__(self, parts: Mapping[int, Part], shards: int, earlier: "Pooled | None" = None) -> None:
        """Predictors are taken over from `earlier` if no shard's sums have changed since."""
        self._parts = dict(sorted(parts.items()))
        self.versions = tuple(parts[shard].version if shard in parts else 0 for shard in range(shards))
        self._news = merged([part.news for part in self._parts.values()])
        self._tallies = {
            n: aligned(part.news.tally, part.news.models, self._news.models) for n, part in self._parts.items()
        }
        self.outages = self._news.outages
        self._solved: dict[tuple[str, str], Predictors] = {}
        if earlier is not None and _same(self._sums(), earlier._sums()):
            self._solved = earlier._solved

    @classmethod
    def alone(cls, state: ShardState) -> "Pooled":
        return cls({state.shard: state.part()}, state.shards)

    def news_of_others(self, shard: int) -> News:
        """Summed afresh, not as the total less one's own, so that a sum which has not grown keeps its bits."""
        others = [tally for other, tally in self._tallies.items() if other != shard]
        return News(self._news.models, sum(others, 0 * self._news.tally), self.outages)

    def predictors(self, manifest: Manifest, prior: Prior) -> Predictors:
        key = manifest.digest, prior.digest
        if key not in self._solved:
            live = added(part.sums for part in self._parts.values() if part.prior == prior.digest)
            self._solved[key] = Predictors(
                with_prior(prior.sums, live, manifest.learning.memory),
                prior.shrinkage,
                manifest.names,
                prices_of(manifest, manifest.names),
            )
        return self._solved[key]

    def _sums(self) -> list[Sums]:
        return [part.sums for part in self._parts.values()]


def _same(these: Sequence[Sums], those: Sequence[Sums]) -> bool:
    return len(these) == len(those) and all(a is b for a, b in zip(these, those, strict=True))
