"""How a shard's parameters change, and the policy that they give."""

import math

import numpy as np
from msgspec.structs import replace

from signalbox.core.budget import pacing
from signalbox.core.decision import boundary
from signalbox.core.decision.feasibility import Rules
from signalbox.core.decision.policy import Policy
from signalbox.core.features.encoder import encoder_of
from signalbox.core.geometry import landscape
from signalbox.core.learning import levels, outcomes, trends
from signalbox.core.learning.forecast import Outlook, prices_of
from signalbox.core.learning.pooling import Pooled
from signalbox.core.learning.predictors import Predictors
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Step, Update
from signalbox_state.arrays import Floats, Rows
from signalbox_state.news import Total, aligned, merged_outages
from signalbox_state.packing import pack
from signalbox_state.prior import Prior, TrackRecord
from signalbox_state.shard import ShardState, share
from signalbox_state.window import Window

REFIT_GROWTH = 0.1
MODEL_REFIT_GROWTH = 0.5
MAX_UNFOLDED = 2048
"""The predictors are refitted when the evidence has grown by a tenth, one model's by half, or by this many outcomes."""

ABSORBED = 0.1
"""The share of a level that the slow predictor learns, so that a lasting change becomes the new normal."""
JUDGE_FREE_WEIGHT = 0.25
MAX_VERDICTS = 256
FIRST_STEPS = 128


class Learner:
    def __init__(self, state: ShardState, pooled: Pooled | None = None) -> None:
        self.state = state
        self.settled: list[tuple[int, int]] = []  # These two collect what the next lesson must carry.
        self.examples: list[Rows | None] = []
        self._landscape: landscape.Landscape | None = None  # These two are built when next needed.
        self._policy: Policy | None = None
        self._pooled = pooled or Pooled.alone(state)
        self._install()

    @property
    def policy(self) -> Policy:
        state = self.state
        if self._policy is None:
            self._landscape = self._landscape or landscape.Landscape(
                state.geometry, state.manifest.geometry.delta, state.manifest.names
            )
            self._policy = Policy(
                state.manifest,
                self._encoder,
                self._rules,
                Outlook(state.manifest, self._predictors, state.trends, self.active, self._prices, self._record),
                self._landscape,
                {
                    m: outage
                    for m, outage in sorted(state.progress.outages.items())
                    if outage.is_open and m in state.manifest.models
                },
                state.geometry.trust_region,
                max(state.geometry.boundary_threshold, boundary.MIN_THRESHOLD),
                state.progress.state_version,
            )
        return self._policy

    def changed(self, *, own: bool) -> None:
        """A parameter has changed; with `own`, so has what this shard tells the others."""
        progress = self.state.progress
        progress.state_version += 1
        if own:
            progress.part_version = progress.state_version
        self._policy = None

    def end_stride(self) -> Update:
        """Learn from the requests and signals since the last stride. Move the geometry if its own stride is up."""
        state, progress = self.state, self.state.progress
        decided = state.requests.rows[state.requests.slots(np.arange(progress.stride_from, state.requests.next))]
        signals, roster = len(progress.waiting), len(state.trends.roster)

        seen = outcomes.Outcomes(state, self._predictors, self.active, self._prices, self._record) if signals else None
        gain = seen.tally() if seen else np.zeros((len(Total), roster))
        gain[Total.REQUESTS] = np.bincount(decided["model"] + 1, minlength=1 + roster)[1:]
        gain[Total.RESERVED_USD] = np.bincount(decided["model"] + 1, decided["reserved_usd"], 1 + roster)[1:]
        state.trends = trends.advanced(state.trends, state.manifest, state.trends.own + gain, state.trends.others, gain)
        if seen:
            self._absorb(seen)
        step = self._step() if state.requests.next >= progress.step_at else None

        progress.waiting, progress.stride_from = [], state.requests.next
        self.changed(own=True)
        cost_lambda = pacing.cost_lambda(state.trends.pace, state.manifest)
        return Update(progress.state_version, len(decided), signals, cost_lambda, step)

    @property
    def has_much_to_share(self) -> bool:
        """Whether the outcomes not yet in the sums are a fair part of all that is known, as they are early on."""
        new, known = self._unfolded.sum(1) * self.state.shards, self._predictors.counts.sum(1)
        return bool((new > REFIT_GROWTH * known).any())

    def fold_if_due(self) -> None:
        """Add the latest outcomes to the sums. One of several shards does so only when it is about to share them."""
        new, known = self._unfolded * self.state.shards, self._predictors.counts
        if self.has_much_to_share or (new > MODEL_REFIT_GROWTH * known).any() or new.sum(1).max() > MAX_UNFOLDED:
            self.state.fold()
            self.examples.append(None)
            self._unfolded[:] = 0
            self._refit()
            self.changed(own=True)

    def adopt(self, pooled: Pooled) -> None:
        state, before = self.state, self.state.trends
        # After Redis has lost data a part may be missing or older. Totals must not run backward, so wait for it.
        if all(
            new >= old
            for shard, (new, old) in enumerate(zip(pooled.versions, before.versions, strict=False))
            if shard != state.shard
        ):
            news = pooled.news_of_others(state.shard)
            others = aligned(news.tally, news.models, before.roster)
            moved = trends.advanced(before, state.manifest, before.own, others, others - before.others)
            state.trends = replace(moved, versions=pooled.versions)
        known = state.progress.outages
        state.progress.outages = merged_outages([known, pooled.outages])
        self._pooled = pooled
        self._refit()
        self.changed(own=state.progress.outages != known)

    def publish(self, manifest: Manifest, prior: Prior | None) -> None:
        """Change the manifest, and perhaps the prior, keeping all that still applies. The stride must have ended."""
        state, progress, old = self.state, self.state.progress, self.state.manifest
        state.fold()
        state.trends = trends.enrolled(state.trends, manifest.names)
        kept = tuple(name for name in manifest.names if name in old.models)
        if kept and not np.array_equal(prices_of(old, kept), prices_of(manifest, kept)):
            progress.prices_from = state.requests.next
        if manifest.budget.period_s != old.budget.period_s:
            progress.cap_period = int(progress.clock // manifest.budget.period_s)
        state.manifest = manifest
        if prior is not None and prior.digest != state.prior.digest:
            self._replace_prior(prior)
        if state.geometry.factor.shape[1] != manifest.geometry.rank:
            state.geometry = replace(state.geometry, factor=landscape.initial_factor(manifest.geometry.rank))
        if manifest.windows != old.windows:
            state.requests = Window.holding(state.requests.since(), share(manifest.windows.requests, state.shards))
            state.signals = Window.holding(state.signals.since(), share(manifest.windows.signals, state.shards))
        self._install()
        self.changed(own=True)

    def _replace_prior(self, prior: Prior) -> None:
        """A new fit supersedes what was regressed. Of a model that it has not seen, what needs no features is kept."""
        state, progress = self.state, self.state.progress
        if pack(prior.encoding) != pack(state.prior.encoding):
            progress.features_from = progress.step_from = state.requests.next
            progress.step_at = state.requests.next + FIRST_STEPS
        state.sums = tuple(
            {model: moments.without_features() for model, moments in own.items() if model not in fitted}
            for own, fitted in zip(state.sums, prior.sums, strict=True)
        )
        state.prior, state.geometry = prior, prior.geometry or landscape.initial(state.manifest.geometry.rank)
        fresh = trends.initial(state.trends.roster)
        state.trends = replace(state.trends, levels=fresh.levels, judged=fresh.judged, verdicts=fresh.verdicts)
        self._pooled = Pooled.alone(state)

    def _install(self) -> None:
        state = self.state
        self.active = np.array([state.trends.roster.index(name) for name in state.manifest.names])
        self.in_roster = np.append(self.active, -1)  # A refusal stays -1.
        self._encoder = encoder_of(state.prior)
        self._rules = Rules(state.manifest)
        self._prices = prices_of(state.manifest, state.manifest.names)
        self._record = np.array([state.prior.records.get(name, TrackRecord()) for name in state.manifest.names]).T
        self._landscape = self._policy = None
        self._unfolded = self._counts(state.unfolded())
        self._refit()

    def _refit(self) -> None:
        """One shard learns from its own sums.

        Several learn from the pooled ones, which one worker solves once for all.
        """
        state = self.state
        if state.shards == 1:
            self._pooled = Pooled.alone(state)
        self._predictors: Predictors = self._pooled.predictors(state.manifest, state.prior)

    def _counts(self, examples: Rows) -> Floats:
        """(targets, models)"""
        counts: Floats = (~np.isnan(examples["actual"].T) * 1.0) @ (examples["model"][:, None] == self.active)
        return counts

    def _absorb(self, seen: outcomes.Outcomes) -> None:
        state = self.state
        state.progress.cap_used_usd += seen.cap_change_usd()
        state.settle(seen.settled)
        self.settled += seen.settled
        judged, verdicts = seen.verdicts()
        state.trends = replace(
            state.trends,
            judged=np.concatenate([state.trends.judged, judged], axis=1)[:, -MAX_VERDICTS:],
            verdicts=np.concatenate([state.trends.verdicts, verdicts])[-MAX_VERDICTS:],
        )
        # What the level explains is taken out, so a passing fault or a burst of lies leaves the slow predictor sound.
        examples = seen.examples((1 - ABSORBED) * levels.mean(state.trends.levels))
        state.examples.append(examples)
        self.examples.append(examples)

        self._unfolded += self._counts(examples)
        if state.shards == 1:
            self.fold_if_due()

    def _step(self) -> Step:
        state, progress, now = self.state, self.state.progress, self.state.trends
        window, settings = state.requests, state.manifest.geometry
        decided = window.rows[window.slots(np.arange(progress.step_from, window.next))]
        served = decided[decided["model"] >= 0]
        shares = np.bincount(served["model"], minlength=len(now.roster)) / max(len(served), 1)
        shock = 2 * float(shares @ np.abs(levels.mean(now.levels)))
        shape, drift = landscape.watched(state.geometry, decided["features"], shock, settings.min_radius)
        if len(served):
            threshold = boundary.threshold(shape.boundary_threshold, served["risk"], state.manifest.boundary.share)
            shape = replace(shape, boundary_threshold=threshold)

        unjudged = served[:: len(served) // MAX_VERDICTS + 1] if state.manifest.learning.judge_free else served[:0]
        features = np.concatenate([unjudged["features"], window.rows["features"][window.slots(now.judged[0])]])
        owners = np.concatenate([unjudged["model"], now.judged[1]])
        weights = np.concatenate([JUDGE_FREE_WEIGHT * unjudged["confidence"].astype(float), now.verdicts])
        state.geometry, step = landscape.stepped(shape, settings, features, owners, weights, now.roster, drift)
        state.trends = replace(now, judged=now.judged[:, :0], verdicts=now.verdicts[:0])
        # Steps come sooner early on, and while the radius is shrunk, when the traffic needs watching.
        interval = min(settings.stride, FIRST_STEPS + window.next // 4) * max(step.trust_region.radius**4, 0.125)
        progress.step_from, progress.step_at, self._landscape = window.next, window.next + math.ceil(interval), None
        return step
