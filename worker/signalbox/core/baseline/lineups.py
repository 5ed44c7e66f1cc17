"""A line-up is a cheap model whose answer is checked, perhaps a second to confirm it, and then the baseline.

With the first answer in hand, each way on has a full cost, which is its loss plus its bill at the shadow price:

    keep it             its loss
    ask the baseline    the baseline's bill
    ask the second      its bill, and then the lesser of the other two, once it is known whether the answers agree

A request opens with the first model only if that is expected to cost less in full than the baseline at once.
"""

from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Flags, Floats


class Scorer(NamedTuple):
    weights: Floats  # on an answer's inputs
    by_prompt: Floats  # on 1 and the two tilts: the score to expect before there is an answer
    spread: Floats  # equally likely differences from that


class Opinion(NamedTuple):
    """What a second model's answer would show. Each is the height and the slope of a line in the first one's score."""

    model: int
    agreeing: Floats  # the chance that it agrees
    if_agreed: Floats  # the first answer's score then
    if_disputed: Floats

    def revised(self, score: float, agreement: float) -> float:
        line = agreement * self.if_agreed + (1 - agreement) * self.if_disputed
        return float(line[0] + line[1] * score)


class Lineup(NamedTuple):
    first: int
    usual_loss: float
    scorer: Scorer
    second: Opinion | None = None


class Outlook(NamedTuple):
    """What is expected from here on."""

    loss: Floats
    cost_usd: Floats
    kept: Floats  # the chance that the first answer is the one that is used


class Confirmation:
    """Asking the second model about first answers with these scores. The two bills must broadcast with them."""

    def __init__(self, lineup: Lineup, scores: Floats, second_usd: Floats, baseline_usd: Floats) -> None:
        assert lineup.second is not None
        agreeing, if_agreed, if_disputed = (height + slope * scores for height, slope in lineup.second[1:])
        self._chances = agreeing.clip(0, 1), 1 - agreeing.clip(0, 1)
        self._losses = lineup.usual_loss + if_agreed, lineup.usual_loss + if_disputed
        self._second_usd, self._baseline_usd = second_usd, baseline_usd

    def at(self, price: float) -> Outlook:
        stake, (if_agreed, if_disputed) = price * self._baseline_usd, self._losses
        agreed, disputed = self._chances[0] * (if_agreed <= stake), self._chances[1] * (if_disputed <= stake)
        kept = agreed + disputed
        cost_usd = self._second_usd + self._baseline_usd * (1 - kept)
        return Outlook(loss=agreed * if_agreed + disputed * if_disputed, cost_usd=cost_usd, kept=kept)


class Prospects:
    """Opening some requests with a line-up, laid out so that many prices can be tried quickly.

    `tilts` and `cost_usd` are (requests, models). Arrays inside are (the scores that an answer might have, requests).
    """

    def __init__(self, lineup: Lineup, tilts: Floats, cost_usd: Floats, baseline: int) -> None:
        height, by_own, by_baseline = lineup.scorer.by_prompt
        expected = height + by_own * tilts[:, lineup.first] + by_baseline * tilts[:, baseline]
        scores = expected + lineup.scorer.spread[:, None]
        self._losses, self._confirmation = lineup.usual_loss + scores, None
        self._first_usd, self._baseline_usd = cost_usd[:, lineup.first].copy(), cost_usd[:, baseline].copy()
        if lineup.second is not None:
            self._confirmation = Confirmation(lineup, scores, cost_usd[:, lineup.second.model], self._baseline_usd)

    def at(self, price: float) -> tuple[Outlook, Flags]:
        """The outlook of opening each request, and whether to."""
        stake = price * self._baseline_usd
        kept = (self._losses <= stake) * 1.0
        best = Outlook(loss=self._losses * kept, cost_usd=self._baseline_usd * (1 - kept), kept=kept)
        if self._confirmation is not None:
            asking = self._confirmation.at(price)
            is_better = asking.loss + price * asking.cost_usd < np.minimum(self._losses, stake)
            for own, other in zip(best, asking, strict=True):
                np.copyto(own, other, where=is_better)
        loss, later_usd, kept = (own.sum(0) / len(own) for own in best)
        opening = Outlook(loss=loss, cost_usd=self._first_usd + later_usd, kept=kept)
        return opening, opens(opening.loss, opening.cost_usd, self._baseline_usd, price)


def opens(loss: Floats | float, cost_usd: Floats | float, baseline_usd: Floats, price: float) -> Flags:
    """A gain in quality is no reason to pay more than the baseline would cost."""
    is_better: Flags = (loss + price * cost_usd < price * baseline_usd) & (cost_usd < baseline_usd)
    return is_better
