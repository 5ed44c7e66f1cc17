"""What comparisons say of the quality that moved requests lost.

A pair is the baseline's answer to a request and another model's. It is seen if the request was kept and put to that
model, or was moved to that model and put to the baseline. It is weighted by the chance that the request would be moved
to the model, over the chance that the pair would be seen, so that pairs stand for the moved requests.
"""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np

from signalbox.audit.joining import Compared
from signalbox.core.decision.steering import GROUPS
from signalbox_schemas.records import Allowance

RATE_MEMORY = 500.0
"""The requests over which a rate of comparing is measured. Fewer follow its fading more closely, and are noisier."""
FIRST_RATE, FIRST_REQUESTS = 0.02, 25.0
"""The rate that is presumed at first, and the requests that this presumption is worth."""


class PairSum(IntEnum):
    """Each is weighted."""

    PAIRS = 0
    WEIGHTS_SQUARED = auto()
    LOSS = auto()
    LOSS_SQUARED = auto()
    GRADED = auto()  # These two are of the answers that differ.
    UNGRADED = auto()


@dataclass(slots=True)
class Rate:
    """The recent share of some requests that were compared. A certificate does not tell the chance of that."""

    compared: float = FIRST_RATE * FIRST_REQUESTS
    requests: float = FIRST_REQUESTS

    def count(self, is_compared: bool) -> None:
        self.compared += is_compared - self.compared / RATE_MEMORY
        self.requests += 1 - self.requests / RATE_MEMORY

    @property
    def share(self) -> float:
        return self.compared / self.requests


class Pairs:
    def __init__(self) -> None:
        self.count, self.is_model_labelled = 0, False
        self.sums = np.zeros((GROUPS, len(PairSum)))
        self.moved_rate, self._holdout = Rate(), 0.0
        self._kept_rates, self._holdout_rates = defaultdict[str, Rate](Rate), defaultdict[str, Rate](Rate)

    def take_kept(self, shown: Allowance, group: int, chances: dict[str, float], compared: dict[str, Compared]) -> None:
        """`chances` has the request's chance of being moved to each model. It is needed only if any was compared."""
        # The holdout is compared far more often than the other requests that are kept.
        self._holdout, rates = shown.holdout, self._holdout_rates if shown.is_holdout else self._kept_rates
        for model in rates.keys() | compared.keys():
            rates[model].count(model in compared)
        for model, pair in compared.items():
            self._add(group, self._weight(chances, model), pair, pair.lead)

    def take_moved(self, group: int, chances: dict[str, float], model: str, pair: Compared | None) -> None:
        """With no `chances`, no kept request could have stood for this one."""
        self.moved_rate.count(pair is not None)
        if pair is not None:
            weight = self._weight(chances, model) if model in chances else 1 / self.moved_rate.share
            self._add(group, weight, pair, None if pair.lead is None else -pair.lead)

    def _weight(self, chances: dict[str, float], model: str) -> float:
        own, kept = chances.get(model, 0.0), max(1 - self._holdout - sum(chances.values()), 0.0)
        seen = kept * self._kept_rates[model].share + own * self.moved_rate.share
        seen += self._holdout * self._holdout_rates[model].share
        return own / seen if own else 0.0

    def _add(self, group: int, weight: float, pair: Compared, loss: float | None) -> None:
        self.count += 1
        self.is_model_labelled |= pair.is_model_labelled
        terms = {
            PairSum.PAIRS: weight,
            PairSum.WEIGHTS_SQUARED: weight * weight,
            PairSum.LOSS: weight * (loss or 0.0),
            PairSum.LOSS_SQUARED: weight * (loss or 0.0) ** 2,
            PairSum.GRADED: weight * (loss is not None),
            PairSum.UNGRADED: weight * (loss is None and not pair.agrees),
        }
        self.sums[group, list(terms)] += list(terms.values())
