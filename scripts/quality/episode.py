"""One run of a policy over a table, under one scenario."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from signalbox.core.learning.predictors import TYPICAL
from signalbox.history import read_history
from signalbox.history.price_list import PriceList
from signalbox.history.table import cost_unit, models_in, outcome_table

BLOCK = 32


class Table:
    """Prices are read from NAME.models.json beside the history, if it is there.

    Otherwise they follow the mean costs.
    """

    def __init__(self, path: Path) -> None:
        self.name, self.rows = path.name.partition(".")[0], read_history(path)
        self.models, self.unit = models_in(self.rows), cost_unit(self.rows)
        self.quality, self.cost, self.latency, *_ = outcome_table(self.rows, self.models)
        if np.isnan(self.quality + self.cost).any():
            raise SystemExit(f"{path}: every row needs every model's quality and cost")
        if (prices := path.with_name(f"{self.name}.models.json")).exists():
            self.prices = {model: PriceList(prices).model(model) for model in self.models}
        else:
            means = (1e6 * self.cost.mean(0) / TYPICAL[0]).tolist()
            self.prices = {
                m: {"input_usd_per_mtok": 0.0, "output_usd_per_mtok": mean}
                for m, mean in zip(self.models, means, strict=True)
            }


@dataclass(frozen=True)
class Scenario:
    past: float = 1 / 3  # the share of the table that is history
    history: str = "all"  # each past row shows "all" models, "one" or "none"
    longest: int = 6000  # the most requests that are routed
    explore: bool = True
    feedback: float = 1.0  # the share of requests that get a signal
    delay: int = 0  # in requests, beyond the end of the block
    graded: bool = True  # whether signals carry quality
    lens: bool = False  # whether they carry a simulated lens term, which agrees with the quality four times in five
    drift: bool = False  # the best model's quality halves for the middle half of the stream
    in_order: bool = False  # as in the table, where rows are grouped by task
    latency_unit_s: float = np.inf
    lie: str = ""  # "absurd" or "burst", a quarter of the way in
    task: bool = False
    shards: int = 1
    manifest: dict[str, dict[str, Any]] = field(default_factory=dict)


WARM = Scenario(past=1 / 2, explore=False, feedback=0)
COLD = Scenario(past=1 / 10, history="none")
DRIFT = Scenario(drift=True)


@dataclass
class Episode:
    table: Table
    scenario: Scenario
    lam: float
    seed: int

    def __post_init__(self) -> None:
        table, scenario = self.table, self.scenario
        self.random = np.random.default_rng(self.seed)
        order = np.arange(len(table.rows)) if scenario.in_order else self.random.permutation(len(table.rows))
        cut = int(len(order) * scenario.past)
        self.past, self.stream = order[:cut], order[cut : cut + scenario.longest]
        self.penalty = self.lam * (table.cost / table.unit + np.nan_to_num(table.latency) / scenario.latency_unit_s)
        self.quality, self.phases = table.quality.copy(), [self.stream]
        if scenario.drift:
            self.phases = np.split(self.stream, [len(self.stream) // 4, 3 * len(self.stream) // 4])
            self.quality[self.phases[1], (self.quality - self.penalty).mean(0).argmax()] /= 2
        self.utility = self.quality - self.penalty

    def shown(self, row: int) -> range:
        """The models whose outcome a past row shows."""
        models = len(self.table.models)
        return {"all": range(models), "none": range(0), "one": range(row % models, row % models + 1)}[
            self.scenario.history
        ]

    def run(self, make: Callable[["Episode"], "Policy"]) -> float:
        """The lift: 100 * (mean utility - that of the best fixed model in hindsight, chosen anew for each phase)."""
        self.policy, late, chosen = make(self), deque[Any](), list[int]()
        for start in range(0, len(self.stream), BLOCK):
            rows = self.stream[start : start + BLOCK].tolist()
            chosen += (models := self.policy.route(rows))
            late.append(
                [pair for pair in zip(rows, models, strict=True) if self.random.random() < self.scenario.feedback]
            )
            if len(late) > self.scenario.delay / BLOCK and (due := late.popleft()):
                self.policy.learn(due)
        self.chosen = np.array(chosen)
        fixed = sum(self.utility[phase].sum(0).max() for phase in self.phases)
        return float(100 * (self.utility[self.stream, self.chosen].sum() - fixed) / len(self.stream))


class Policy(Protocol):
    def route(self, rows: list[int]) -> list[int]: ...
    def learn(self, outcomes: list[tuple[int, int]]) -> None: ...
