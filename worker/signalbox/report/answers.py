"""What checking answers cost, and how well their RSI foretold their grades."""

import math

import numpy as np

from signalbox.audit.joining import Result
from signalbox.report.contents import Checks

BINS = 10
MIN_GRADES = 5
"""A bin with fewer is left out of the reliability curve, as its mean would be mostly luck."""


class Answers:
    def __init__(self) -> None:
        self._repeated, self._discarded_usd, self._added_s = 0, 0.0, 0.0
        self._bins = np.zeros((BINS, 3))  # the count, and the sums of the foretold quality and of the grades

    def take(self, result: Result) -> None:
        if result.calls > 1:
            discarded = [answer for model, answer in result.answers.items() if model != result.model]
            self._repeated += 1
            self._discarded_usd += sum(answer.usd for answer in discarded)
            self._added_s += sum(answer.latency_s for answer in discarded)
        served = result.answers.get(result.model or "")
        # After further calls, the answer was kept for reasons that its RSI does not know, such as a second opinion.
        if served is not None and result.calls == 1 and result.votes and not math.isnan(served.rsi):
            foretold = min(max((1 + served.rsi) / 2, 0.0), 1.0)
            self._bins[min(int(foretold * BINS), BINS - 1)] += 1, foretold, result.quality

    def checks(self) -> Checks | None:
        if not (count := self._repeated):
            return None
        return Checks(requests=count, discarded_usd=self._discarded_usd, added_s=self._added_s / count)

    def reliability(self) -> list[tuple[float, float]]:
        return [(told / count, graded / count) for count, told, graded in self._bins.tolist() if count >= MIN_GRADES]
