"""A history's calls at a manifest's prices."""

import numpy as np

from signalbox.core.budget.prices import Prices
from signalbox.history.table import Table
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Floats


class Bills:
    """Arrays are (rows, models). `estimated` stands in for the input tokens wherever the history has no count."""

    def __init__(self, table: Table, estimated: Floats, manifest: Manifest) -> None:
        self._table = table
        self._cached, self._written = np.nan_to_num(table.cached_input_tokens), np.nan_to_num(table.cache_write_tokens)
        counted = np.where(np.isnan(table.input_tokens), estimated, table.input_tokens)
        self._input = np.maximum(counted, self._cached + self._written)
        self._price = Prices(manifest).table(self._input)

    def cost_usd(self) -> Floats:
        """As reported, or else from the tokens."""
        listed = self._price.cost(self._input, self._table.output_tokens, self._cached, self._written)
        return np.where(np.isnan(self._table.cost_usd), listed, self._table.cost_usd)

    def output_tokens(self) -> Floats:
        """As counted, or else as the cost implies."""
        implied = self._price.output_for(self._table.cost_usd, self._input, self._cached, self._written)
        return np.where(np.isnan(self._table.output_tokens), implied, self._table.output_tokens)
