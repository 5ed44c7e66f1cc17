"""Deriving a choice under a baseline again from its certificate.

Each model's loss and the shadow price rest on evidence, which a certificate reports and cannot prove.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from signalbox.core.baseline.chances import Offers, chances
from signalbox.core.baseline.lineups import opens
from signalbox.core.decision import comparisons, steering
from signalbox_schemas.manifest import Baseline, Manifest
from signalbox_schemas.records import Allowance, Certificate, Constants, Rule
from signalbox_state.arrays import Flags, Floats


class Allowances:
    """The baseline's part in some certificates, which share their manifest."""

    def __init__(self, certificates: Sequence[Certificate], manifest: Manifest, feasible: Flags) -> None:
        self._certificates, self._manifest, self._feasible = certificates, manifest, feasible
        self._is_due = np.zeros(len(certificates), bool)
        if manifest.baseline is not None:
            asked = [c.constraints for c in certificates]
            self._is_due = steering.governed(manifest, manifest.baseline, asked, feasible)
        self._shown = {
            row: shown
            for row in np.flatnonzero(self._is_due).tolist()
            if (shown := certificates[row].baseline) is not None and len(shown.loss) == len(manifest.names)
        }

    def checks(
        self, constants: Constants, cost: Floats, probability: Floats, rules: list[Rule]
    ) -> Iterator[tuple[Flags, str]]:
        """Which certificates fail each check. It also writes the baseline's own into `probability` and `rules`."""
        is_shown = np.array([c.baseline is not None for c in self._certificates])
        is_whole = self._at([True] * len(self._shown))
        yield (is_shown != self._is_due) | (is_shown != is_whole), "its allowance is missing, malformed or out of place"
        if (settings := self._manifest.baseline) is None or not self._shown:
            return
        rows, shown, names = list(self._shown), list(self._shown.values()), self._manifest.names
        own, baseline = [self._certificates[row] for row in rows], self._manifest.places[settings.model]
        yield self._at([not _is_declared(each, settings) for each in shown]), "its allowance is not the manifest's"
        yield self._at([not _is_bounded(each, baseline) for each in shown]), "its plan exceeds its allowance or reach"
        yield self._at([not self._is_drawn(c, settings) for c in own]), "its holdout is not that of its id and the seed"
        yield self._at([not self._may_compare(c, settings) for c in own]), "it compares a model that it may not"

        offers = Offers(
            loss=np.array([each.loss for each in shown]), cost_usd=cost[rows], feasible=self._feasible[rows]
        )
        is_previous = steering.previous_flags(self._manifest, [c.constraints for c in own])
        planned = chances(
            constants.baseline, offers, baseline, np.array([[each.shadow_price] for each in shown]), is_previous
        )
        for place, each in enumerate(shown):
            if each.is_far or each.is_control:
                planned[place] = np.array(names) == settings.model
            elif each.opening is not None:
                is_opened = opens(
                    each.opening.loss, each.opening.cost_usd, cost[rows[place], baseline], each.shadow_price
                )
                planned[place] = np.array(names) == (each.opening.first if is_opened else settings.model)
        is_holdout = np.array([each.is_holdout for each in shown])
        would = steering.would_choose(settings, names, planned, is_holdout, [c.draw for c in own])
        is_wrong = ~np.isclose(1 - planned[:, baseline], [each.move_chance for each in shown], rtol=0, atol=1e-9)
        is_wrong |= [each.would_choose != model for each, model in zip(shown, would, strict=True)]
        yield self._at(is_wrong), "its chance of moving does not follow from its losses and shadow price"

        probability[rows], settled = steering.settled(
            settings, planned, baseline, is_holdout, [each.opening for each in shown]
        )
        for row, rule in zip(rows, settled, strict=True):
            rules[row] = rule

    def _at(self, flags: Sequence[bool] | Flags) -> Flags:
        """From a flag for each allowance to one for each certificate."""
        every = np.zeros(len(self._certificates), bool)
        every[list(self._shown)] = flags
        return every

    def _may_compare(self, c: Certificate, settings: Baseline) -> bool:
        """Which models are worth comparing rests on evidence, so only the limits on that choice are checked."""
        assert c.baseline is not None
        is_drawn = comparisons.draw(self._manifest.seed, c.request_id) < settings.compare
        if c.baseline.is_control and not is_drawn:
            return False
        if not c.compare:
            return True
        high = dict(zip(c.candidates.models, c.candidates.cost_high_usd, strict=True))
        if not set(c.compare) <= high.keys() - c.candidates.excluded.keys() - {c.model}:
            return False
        ceiling, most_usd = c.constraints.max_cost_usd, sum(high.get(m or "", 0.0) for m in (c.model, *c.compare))
        is_drawn |= c.baseline.is_holdout and settings.compare > 0
        return is_drawn and not c.constraints.is_bound and (ceiling is None or most_usd <= ceiling * (1 + 1e-9))

    def _is_drawn(self, c: Certificate, settings: Baseline) -> bool:
        """A conversation's holdout is drawn from its text, which no log has."""
        assert c.baseline is not None
        if c.baseline.conversation is not None:
            return settings.holdout != float(not c.baseline.is_holdout)
        return c.baseline.is_holdout == steering.is_held_out(self._manifest.seed, settings.holdout, c.request_id)


def _is_declared(shown: Allowance, settings: Baseline) -> bool:
    declared = settings.model, settings.max_quality_loss, settings.holdout
    return (shown.model, shown.max_quality_loss, shown.holdout) == declared


def _is_bounded(shown: Allowance, baseline: int) -> bool:
    is_within = 0 <= shown.bound <= shown.max_quality_loss and 0 <= shown.share <= shown.reach <= 1
    may_move = shown.shadow_price == 0 or (shown.shadow_price > 0 and shown.reach > 0)
    return is_within and may_move and shown.loss[baseline] == 0 and min(shown.loss) >= 0
