"""How a shard's parameters change.

Feedback waits until a stride ends, and is then learned from all at once.
"""

from functools import cached_property

import numpy as np
from msgspec.structs import replace

from signalbox.core.budget.prices import Prices
from signalbox.core.geometry import landscape
from signalbox.core.learning import answer_examples, flaws, levels, planning, pulse, refits, steps, trends
from signalbox.core.learning.answer_lens import AnswerLens
from signalbox.core.learning.doubt import Doubt
from signalbox.core.learning.forecast import Forecaster
from signalbox.core.learning.outcomes import Outcomes
from signalbox.core.learning.pooling import Pooled
from signalbox.core.learning.standing import Standing
from signalbox.core.learning.strides import Strides
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Step
from signalbox_state import lessons
from signalbox_state.arrays import Floats, Rows
from signalbox_state.deltas import Recorder
from signalbox_state.learning import Feedback, Learning, Marks, Trends
from signalbox_state.packing import pack
from signalbox_state.prior import Prior
from signalbox_state.shard import ShardState
from signalbox_state.sums import QUALITY, no_sums
from signalbox_state.totals import TRIALS, Total

REFIT_GROWTH = 0.1
MODEL_REFIT_GROWTH = 0.5
MAX_UNFOLDED = 4096
"""The predictors are refitted when the evidence has grown by a tenth, one model's by half, or by this many outcomes."""
ABSORBED = 0.1
"""The share of a level that the slow predictor learns, so that a lasting change becomes the new normal."""


def initial(manifest: Manifest, prior: Prior) -> Learning:
    shape = prior.geometry or landscape.initial(manifest.geometry.rank)
    return Learning(
        prior=prior,
        marks=Marks(step_at=steps.FIRST_STEPS),
        waiting=[],
        trends=trends.initial(manifest.names),
        geometry=shape,
        sums=no_sums(),
        examples=[],
        lessons={},
    )


class Learner:
    def __init__(self, state: ShardState, recorder: Recorder, pooled: Pooled | None, least_stride_s: float) -> None:
        """`pooled` is what it last adopted, if it has been one of several."""
        self._state, self._own, self._recorder = state, state.learning, recorder
        self._pooled = pooled or Pooled.alone(state)
        self._least_stride_s = least_stride_s
        self._install()

    @cached_property
    def standing(self) -> Standing:
        return Standing(self._state.manifest, self._own.prior, self._own.trends, self.active)

    @cached_property
    def landscape(self) -> landscape.Landscape:
        manifest = self._state.manifest
        return landscape.Landscape(self._own.geometry, manifest.geometry.delta, manifest.names)

    @cached_property
    def planner(self) -> planning.Planner | None:
        if (settings := self._state.manifest.baseline) is None:
            return None
        lens = self.answer_lens if self._state.manifest.max_calls > 1 else None
        return planning.Planner(self._state, settings, self.forecaster(), self.active, lens, self._extent)

    @cached_property
    def answer_lens(self) -> AnswerLens:
        live = self._own.lessons if self._state.shards == 1 else self._pooled.lessons
        known = lessons.pooled([lessons.giving_way(self._own.prior.answers.lessons, live), live])
        usual_quality = self._predictors.quality(self._predictors.typical[QUALITY])
        return AnswerLens(known, self._state.manifest.names, usual_quality)

    def tilts(self, place: int) -> list[float]:
        return answer_examples.tilts_of(self._state, self._predictors, place)

    def forecaster(self) -> Forecaster:
        return Forecaster(self._predictors, self.standing, self._prices)

    def doubt(self) -> Doubt:
        known = self._predictors.counts[QUALITY]
        return Doubt(self._state.manifest, self._own.trends, self.standing, known, self.active)

    def is_due(self, now: float) -> bool:
        """Whether a request at this time needs the stride to end first. So a run of signals is learned from at once."""
        if self.strides.is_over(now):
            return True
        if not self._own.waiting:
            return False
        return self._has_news_of_flaws() or (self.planner is not None and self.planner.has_alarm())

    @property
    def has_much_to_share(self) -> bool:
        """Whether the outcomes not yet in the sums are a fair part of all that is known, as they are early on."""
        new, known = self._unfolded.sum(1) * self._state.shards, self._predictors.counts.sum(1)
        return bool((new > REFIT_GROWTH * known).any())

    def hear(self, feedback: list[Feedback], now: float) -> None:
        own = self._own
        if not own.waiting:
            own.marks.waiting_since = now
        own.marks.waiting_until = now
        own.waiting += feedback
        for each in feedback:
            self._flaws_waiting += each.is_flawed is True

    def drop_waiting(self) -> None:
        self._own.waiting, self._flaws_waiting = [], 0
        vars(self).pop("planner", None)

    def end_stride(self) -> Step | None:
        """Learn from the requests and feedback since the last stride, and move the geometry if its own stride is up.

        If this raises, nothing has changed.
        """
        state, own, window = self._state, self._own, self._state.windows.requests
        seen = Outcomes(state, self._predictors, self.standing, self._prices, self._places) if own.waiting else None
        gain = seen.gain() if seen else np.zeros_like(own.trends.own)
        decided, models = window.rows[window.place_of(own.marks.stride_from) :], 1 + len(own.trends.roster)
        gain[Total.REQUESTS] = np.bincount(decided["model"] + 1, minlength=models)[1:]
        gain[Total.RESERVED_USD] += np.bincount(decided["model"] + 1, decided["reserved_usd"], models)[1:]
        if self._flaws_waiting:
            gain[[Total.APPRAISED, Total.FLAWED]] -= flaws.one_tenants_own(state) * (self._places >= 0)
        if self.planner is not None:
            gain[TRIALS] = self.planner.trial_gain(decided)
        moved = self._advanced(own.trends.own + gain, own.trends.others, gain, own.marks.waiting_until, decided)
        examples = None
        if seen:
            # What the level explains is taken out, so a passing fault leaves the slow predictor sound.
            examples, (judged, verdicts) = seen.examples((1 - ABSORBED) * levels.mean(moved.levels)), seen.verdicts()
            moved = replace(
                moved,
                judged=np.concatenate([moved.judged, judged], axis=1)[:, -steps.MAX_VERDICTS :],
                verdicts=np.concatenate([moved.verdicts, verdicts])[-steps.MAX_VERDICTS :],
            )
        shape, step = steps.stepped(state, moved) if steps.is_due(state, moved) else (own.geometry, None)
        answers = {} if moved.flaws is None else answer_examples.examples_in(state, self._predictors)

        self._set_trends(trends.without_verdicts(moved) if step else moved)
        own.waiting, own.marks.stride_from, self._flaws_waiting = [], window.next, 0
        if answers:
            own.lessons = lessons.taught(own.lessons, answers)
            self._recorder.lessons.append(answers)
            vars(self).pop("answer_lens", None)
        if examples is not None:
            own.examples.append(examples)
            self._recorder.examples.append(examples)
            self._unfolded += self._counts(examples)
        if step is not None:
            own.geometry, own.marks.step_from = shape, window.next
            own.marks.step_at = window.next + steps.interval(state, step)
            vars(self).pop("landscape", None)
        return step

    def refit_if_due(self) -> bool:
        """Add the latest outcomes to the sums, if there are enough. One of several shards does so as it shares."""
        new, known = self._unfolded * self._state.shards, self._predictors.counts
        if not (self.has_much_to_share or (new > MODEL_REFIT_GROWTH * known).any() or new.sum(1).max() > MAX_UNFOLDED):
            return False
        self._own.fold(self._state.memory)
        self._recorder.examples.append(None)
        self._unfolded[:] = 0
        self._solve()
        return True

    def adopt(self, pooled: Pooled) -> None:
        state, before = self._state, self._own.trends
        # After Redis has lost data a part may be missing or older. Totals must not run backward, so wait for it.
        versions = enumerate(zip(pooled.versions, before.versions, strict=False))
        if all(new >= old for shard, (new, old) in versions if shard != state.shard):
            others = pooled.totals(before.roster, without=state.shard)
            moved = self._advanced(before.own, others, others - before.others, state.clock.now)
            self._set_trends(replace(moved, versions=pooled.versions))
        self._pooled = pooled
        self._solve()

    def reconfigure(self, prior: Prior | None) -> None:
        """Follow the state's new manifest, and perhaps a new prior, keeping all that still applies.

        The stride must have ended.
        """
        state, own, manifest = self._state, self._own, self._state.manifest
        own.trends = trends.enrolled(own.trends, manifest.names)
        own.fold(state.memory)
        if repriced := Prices(manifest).differ_from(self._prices):
            own.trends, own.marks.prices_from = trends.repriced(own.trends, repriced), state.windows.requests.next
        has_new_pairs = prior is not None and pack(prior.pairs) != pack(own.prior.pairs)
        if prior is not None and prior.digest != own.prior.digest:
            self._replace_prior(prior)
        planning.reconfigure(state, has_new_pairs=has_new_pairs)
        if own.geometry.factor.shape[1] != manifest.geometry.rank:
            own.geometry = replace(own.geometry, factor=landscape.initial_factor(manifest.geometry.rank))
        self._install()

    def _has_news_of_flaws(self) -> bool:
        """More flaws of a model that is barred for them already are no news, and would end a stride at every turn."""
        if self._flaws_waiting < flaws.URGENT:
            return False
        roster, barred = self._own.trends.roster, self.standing.barred
        return sum(roster[each.model] not in barred for each in self._own.waiting if each.is_flawed) >= flaws.URGENT

    def _replace_prior(self, prior: Prior) -> None:
        """A new fit supersedes what was regressed, on each target and model that it covers."""
        own, decided = self._own, self._state.windows.requests.next
        if not (is_same := refits.has_same_encoder(prior, own.prior)):
            own.marks.features_from = own.marks.step_from = decided
            own.marks.step_at = decided + steps.FIRST_STEPS
            own.trends = planning.without_slopes(own.trends)
        own.sums, own.prior = refits.not_covered(own.sums, prior.sums, keeps_features=is_same), prior
        if prior.is_graded or not is_same:
            own.geometry = prior.geometry or landscape.initial(self._state.manifest.geometry.rank)
            own.trends = replace(trends.without_verdicts(own.trends), levels=levels.normal(len(own.trends.roster)))
        self._pooled = Pooled.alone(self._state)

    def _install(self) -> None:
        manifest, roster = self._state.manifest, self._own.trends.roster
        self.active = np.array([roster.index(name) for name in manifest.names])
        self._places = np.array([manifest.places.get(name, -1) for name in roster])
        self.strides = Strides(self._state, self._least_stride_s)
        self._flaws_waiting = sum(each.is_flawed is True for each in self._own.waiting)
        self._extent = (
            None if manifest.baseline is None else planning.extent_of(self._own.prior, manifest.baseline.model)
        )
        self._prices, self._unfolded = Prices(manifest), self._counts(self._own.unfolded())
        for name in "standing", "landscape":
            vars(self).pop(name, None)
        self._solve()

    def _solve(self) -> None:
        """One shard learns from its own sums. Several learn from the pooled ones, solved once for all."""
        state = self._state
        if state.shards == 1:
            self._pooled = Pooled.alone(state)
        self._predictors = self._pooled.predictors(state.manifest, self._own.prior)
        for name in "planner", "answer_lens":
            vars(self).pop(name, None)

    def _advanced(self, own: Floats, others: Floats, gain: Floats, now: float, decided: Rows | None = None) -> Trends:
        before, predictors = self._own.trends, self._predictors
        proven_high = np.where(predictors.is_proven, predictors.usual_high, np.inf)[:, self._places]
        beat = pulse.advanced(before.pulse, gain, np.where(self._places >= 0, proven_high, np.inf), now)
        moved = replace(trends.advanced(before, self._state.manifest, own, others, gain), pulse=beat)
        if (counts := flaws.advanced(before, self._own.prior, gain)) is not None:
            moved = replace(moved, flaws=counts)
        return moved if self.planner is None else replace(moved, plan=self.planner.advanced(moved, gain, decided))

    def _set_trends(self, moved: Trends) -> None:
        self._own.trends = moved
        for name in "standing", "planner":
            vars(self).pop(name, None)

    def _counts(self, examples: Rows) -> Floats:
        """(targets, models)"""
        known = ~np.isnan(examples["actual"].T) * np.where(examples["taken_back"], -1.0, 1.0)
        counts: Floats = known @ (examples["model"][:, None] == self.active)
        return counts
