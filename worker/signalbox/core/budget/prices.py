"""From tokens to dollars. This is the only place that does it."""

from bisect import bisect_left
from typing import Generic, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from signalbox_schemas.manifest import Manifest, Model, Tier
from signalbox_state.arrays import Floats, Integers

X = TypeVar("X", float, Floats)


class Price(Struct, Generic[X], frozen=True):
    """Dollars a token: as numbers for one call, or as arrays for many."""

    input: X
    output: X
    cached: X
    written: X

    def cost(self, input: X, output: X | float, cached: X | float = 0.0, written: X | float = 0.0) -> X:
        """The cached and the written tokens are parts of the input.

        >>> round(Price(3e-6, 15e-6, 0.3e-6, 3.75e-6).cost(100_000, 1000, cached=90_000, written=10_000), 4)
        0.0795
        """
        return self.uncached(input - cached - written, output) + cached * self.cached + written * self.written

    def uncached(self, input: X, output: X | float) -> X:
        return input * self.input + output * self.output

    def output_for(self, cost: X, input: X, cached: X | float = 0.0, written: X | float = 0.0) -> Floats:
        """The output tokens that a cost implies, or NaN where output is free."""
        tokens: Floats = (cost - self.cost(input, 0.0, cached, written)) / np.where(
            self.output > 0, self.output, np.nan
        )
        return tokens


class Prices:
    """A manifest's prices. A call pays those of the highest tier that its input is above."""

    def __init__(self, manifest: Manifest) -> None:
        self._tiers = {name: _tiers_of(manifest.models[name]) for name in manifest.names}
        self.base: Price[Floats] = Price(*np.array([astuple(prices[0]) for _, prices in self._tiers.values()]).T)
        self._lowest = min((above[0] for above, _ in self._tiers.values() if above), default=np.inf)

    def of(self, model: str, input_tokens: float) -> Price[float] | None:
        """None for a model that has been retired."""
        if model not in self._tiers:
            return None
        above, prices = self._tiers[model]
        return prices[bisect_left(above, input_tokens)]

    def table(self, input_tokens: Floats) -> Price[Floats]:
        """For inputs of shape (requests, models), or (requests, 1) if all count alike, prices that broadcast to it."""
        if self._lowest == np.inf or not (input_tokens > self._lowest).any():
            return self.base
        by_model = np.broadcast_to(input_tokens.T, (len(self._tiers), len(input_tokens)))
        columns = [
            np.array(list(map(astuple, prices)))[np.searchsorted(above, np.nan_to_num(tokens))]
            for (above, prices), tokens in zip(self._tiers.values(), by_model, strict=True)
        ]
        return Price(*np.array(columns).T)

    def of_each(self, places: Integers, input_tokens: Floats) -> Price[Floats]:
        """For some calls, each to the model at its place in the manifest."""
        table = self.table(input_tokens[:, None])
        own = places if table is self.base else (np.arange(len(places)), places)
        return Price(*(each[own] for each in astuple(table)))

    def differ_from(self, other: "Prices") -> list[str]:
        """The models that both have, at different prices."""
        return [name for name, tiers in self._tiers.items() if other._tiers.get(name, tiers) != tiers]


def _tiers_of(model: Model) -> tuple[list[int], list[Price[float]]]:
    """Where each tier begins, and the prices below the first and then in each."""
    tiers, prices = sorted(model.tiers, key=lambda tier: tier.above_input_tokens), []
    for tier in list[Model | Tier]([model, *tiers]):
        dearer = tier.input_usd_per_mtok / model.input_usd_per_mtok if model.input_usd_per_mtok else 1.0
        cached, written = (
            own if own is not None else tier.input_usd_per_mtok if usual is None else usual * dearer
            for own, usual in (
                (tier.cached_input_usd_per_mtok, model.cached_input_usd_per_mtok),
                (tier.cache_write_usd_per_mtok, model.cache_write_usd_per_mtok),
            )
        )
        per_million = tier.input_usd_per_mtok, tier.output_usd_per_mtok, cached, written
        prices.append(Price(*(usd / 1e6 for usd in per_million)))
    return [tier.above_input_tokens for tier in tiers], prices
