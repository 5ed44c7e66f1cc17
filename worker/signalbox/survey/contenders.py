"""Which answers are worth a grade. Under a baseline, a survey tries to grade no more than half of them.

Answers that agree share a grade, which often does that. Where it does not, the models that could save next to nothing
are spared. The choice rests only on earlier prompts, so the grades that a model does get are a fair sample.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from signalbox_schemas.manifest import Baseline

MOST_GRADED = 0.49
"""The grades for each answer beyond which models are spared. It is short of a half, as some prompts are still open."""
LEAST_WHOLE = 1 / 3
"""The share of prompts on which every model is graded in any case, because `evaluate` scores only those."""
LEAST_PAIRS, CAUTION = 50, 2.0
"""A model is written off on no fewer pairs, and with its loss taken this many standard errors low."""
NEXT_TO_NOTHING = 0.05
"""The share of the baseline's bill that is too little to go on grading for. A cascade may save a few times it."""


@dataclass(slots=True)
class _Record:
    """One model's sums, over the prompts on which it and the baseline were graded."""

    pairs: int = 0
    loss: float = 0.0
    squared_loss: float = 0.0
    cost_usd: float = 0.0
    baseline_usd: float = 0.0

    def saving(self, allowance: float, caution: float) -> float:
        """The share of the baseline's bill that it would save on as many requests as the allowance lets it take."""
        mean = self.loss / self.pairs
        loss = mean - caution * math.sqrt(max(self.squared_loss / self.pairs - mean**2, 0.0) / self.pairs)
        taken = 1.0 if loss <= allowance else allowance / loss
        return taken * (1 - self.cost_usd / self.baseline_usd)


class Contenders:
    def __init__(self, baseline: Baseline | None) -> None:
        self._baseline, self._records = baseline, defaultdict[str, _Record](_Record)
        self._prompts = self._whole = self._answers = self._grades = 0

    def count(self, quality: Mapping[str, float], cost_usd: Mapping[str, float], grades: int, spared: int) -> None:
        """Note a graded prompt. `grades` is how many that took, and `spared` how many answers got none."""
        self._prompts += 1
        self._whole += not spared
        self._answers += len(quality) + spared
        self._grades += grades
        if self._baseline is None or (baseline := self._baseline.model) not in quality:
            return
        for model in quality.keys() - {baseline}:
            record, loss = self._records[model], quality[baseline] - quality[model]
            record.pairs += 1
            record.loss += loss
            record.squared_loss += loss**2
            record.cost_usd += cost_usd[model]
            record.baseline_usd += cost_usd[baseline]

    def spared(self) -> list[str]:
        """The models whose answers to the next prompt get no grade. The most promising one always gets its own."""
        is_over = self._grades > MOST_GRADED * self._answers and self._whole >= LEAST_WHOLE * self._prompts
        if self._baseline is None or not is_over:
            return []
        allowance = self._baseline.max_quality_loss
        known = {model: own for model, own in self._records.items() if own.pairs >= LEAST_PAIRS and own.baseline_usd}
        others = sorted(known, key=lambda model: (-known[model].saving(allowance, 0.0), model))[1:]
        return [model for model in others if known[model].saving(allowance, CAUTION) < NEXT_TO_NOTHING]
