"""A history in which every model has answered every request, with the answers' grades, tokens and terms."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from signalbox.answers import Question, terms_of
from signalbox.history import read_history
from signalbox.history.price_list import PriceList
from signalbox.history.table import models_in, outcome_table
from signalbox.offline.bills import Bills
from signalbox_schemas.manifest import Manifest

ALLOWANCE = 0.01


class Result(NamedTuple):
    saved_percent: float  # of the baseline's bill
    quality_points: float  # in 100, against the baseline's


class Table:
    """Prices are read from NAME.models.json beside the history. The baseline is its most accurate model."""

    def __init__(self, path: Path) -> None:
        self.name, self.rows = path.name.partition(".")[0], read_history(path)
        self.models, prices = sorted(models_in(self.rows)), PriceList(path.with_name(f"{self.name}.models.json"))
        self.prices = {model: prices.model(model) | {"capabilities": ["tools"]} for model in self.models}
        outcomes = outcome_table(self.rows, self.models)
        bills = Bills(outcomes, outcomes.input_tokens, Manifest.from_mapping({"models": self.prices}))
        self.quality, self.cost = outcomes.quality, bills.cost_usd()  # (rows, models)
        if np.isnan(self.quality + self.cost).any():
            raise SystemExit(f"{path}: every row needs every model's quality and tokens")
        self.baseline = int(self.quality.sum(0).argmax())

    @cached_property
    def questions(self) -> list[Question]:
        return list(map(Question.of, self.rows))

    @cached_property
    def terms(self) -> list[dict[str, dict[str, float]]]:
        """By row, and then by model."""
        return [
            {model: terms_of(question, outcome.answer) for model, outcome in row.outcomes.items()}
            for row, question in zip(self.rows, self.questions, strict=True)
        ]

    def split(self, seed: int, known: int) -> list[np.ndarray]:
        """The rows that are known beforehand, and those that are served."""
        return np.split(np.random.default_rng(seed).permutation(len(self.rows)), [known])

    def split_by_topic(self, seed: int, known: int) -> list[np.ndarray]:
        """As `split`, but the known rows are a run of the file, whose rows must be grouped by topic."""
        random = np.random.default_rng(seed)
        rows = np.roll(np.arange(len(self.rows)), random.integers(len(self.rows)))
        return list(map(random.permutation, np.split(rows, [known])))

    def result(self, served: np.ndarray, kept: np.ndarray, spent_usd: float, is_spoiled: Any = False) -> Result:
        """`kept` is the model whose answer each of the served rows got. One that `is_spoiled` is worth nothing."""
        gained = np.where(is_spoiled, 0.0, self.quality[served, kept]) - self.quality[served, self.baseline]
        return Result(100 * (1 - spent_usd / self.cost[served, self.baseline].sum()), 100 * gained.mean())
