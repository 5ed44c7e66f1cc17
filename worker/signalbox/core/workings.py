"""The owners of a shard's state, and the few steps that take more than one of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from signalbox.core.budget import pacing
from signalbox.core.budget.ledger import Ledger
from signalbox.core.cascades import Cascades
from signalbox.core.chain import Chain
from signalbox.core.decision import boundary
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.feasibility import Rules
from signalbox.core.decision.policy import Policy
from signalbox.core.features.encoder import encoder_of
from signalbox.core.learning.learner import Learner
from signalbox.core.learning.pooling import Pooled
from signalbox.core.memory import Memory
from signalbox.core.outages import OpenOutages, Outages
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import NextStep
from signalbox_schemas.records import Anchor, AuditRecord, Certificate, Update
from signalbox_state.deltas import Recorder
from signalbox_state.prior import Prior
from signalbox_state.shard import ShardState


class Unwell(RuntimeError):
    """The shard fails on good events too. Its state may be half changed, so it must be restored from what was saved."""


@dataclass(slots=True)
class Output:
    records: list[AuditRecord] = field(default_factory=list)
    encoded: list[bytes] = field(default_factory=list)  # the records, as they were hashed
    answers: list[Certificate] = field(default_factory=list)  # one for each request that was not postponed
    steps: list[NextStep] = field(default_factory=list)  # one for each signal that awaits one
    rejected: list[tuple[int, str]] = field(default_factory=list)  # an event's place among those fed, and why
    postponed: list[int] = field(default_factory=list)  # the places of requests that must be fed again


class Workings:
    def __init__(self, state: ShardState, pooled: Pooled | None, least_stride_s: float) -> None:
        self.state, self.output, self.recorder = state, Output(), Recorder(state)
        self.chain, self.memory = Chain(state.shard, state.chain), Memory(state)
        self.outages, self.ledger = Outages(state), Ledger(state)
        self.cascades = Cascades(state, self.ledger)
        self.learner = Learner(state, self.recorder, pooled, least_stride_s)
        self._rules, self._encoder = Rules(state.manifest), encoder_of(state.prior)

    @cached_property
    def policy(self) -> Policy:
        state, learner, shape = self.state, self.learner, self.state.learning.geometry
        return Policy(
            manifest=state.manifest,
            encoder=self._encoder,
            rules=self._rules,
            forecaster=learner.forecaster(),
            doubt=learner.doubt(),
            landscape=learner.landscape,
            outages=OpenOutages(state),
            ledger=self.ledger if self.ledger.is_limited else None,
            paced_per_usd=pacing.per_usd(state.learning.trends.pace, state.manifest),
            pricing=None if (planner := learner.planner) is None else planner.pricing,
            answer_spread=learner.answer_lens.spread if state.manifest.max_calls > 1 else None,
            trust_region=shape.trust_region,
            boundary_threshold=max(shape.boundary_threshold, boundary.MIN_THRESHOLD),
            state_version=state.progress.state_version,
            in_roster=np.append(learner.active, -1),
            roster_size=len(state.learning.trends.roster),
        )

    def reconfigure(self, prior: Prior | None) -> None:
        """Follow the state's new manifest, and perhaps a new prior."""
        self.learner.reconfigure(prior)
        self._rules, self._encoder = Rules(self.state.manifest), encoder_of(self.state.prior)
        self.memory.reconfigure()
        self.ledger.reconfigure()

    def end_stride(self) -> None:
        """Learn from the requests and signals since the last stride."""
        state, requests, signals = self.state, self.learner.strides.requests, len(self.state.learning.waiting)
        try:
            step = self.learner.end_stride()
        except Exception as error:
            if not signals or isinstance(error, MemoryError):
                raise Unwell("the shard cannot learn") from error
            self.learner.drop_waiting()  # It has been logged and charged. Kept, it would stop the shard for ever.
            self.count("unlearned_signals", signals)
            return self.end_stride()
        if state.shards == 1:
            self.learner.refit_if_due()
        if step is not None:
            gone = self.memory.thin(state.clock.now)
            self.ledger.retire(gone)
            self.cascades.forget(gone.ids)
            self.ledger.caps.close_past_periods()
        self.changed(is_own=True)
        update = Update(
            state_version=state.progress.state_version,
            requests=requests,
            signals=signals,
            lambda_cost=pacing.cost_lambda(state.learning.trends.pace, state.manifest),
            step=step,
            ts=state.clock.now,
        )
        self.log(update)
        return self.anchor() if self.chain.needs_anchor else None

    def set_aside(self, place: int, error: Exception, trial: Callable[[], object]) -> str:
        """Reject the event that raised, and return the reason.

        `trial` works out an event of the same kind that is known to be good. If that raises too, the fault is the
        process's, and no event is rejected for it.
        """
        if isinstance(error, InvalidInput):
            reason = str(error)
        else:
            try:
                if isinstance(error, MemoryError):
                    raise error
                trial()
            except Exception as again:
                raise Unwell("the shard fails on an event that is known to be good") from again
            reason = f"it could not be processed ({type(error).__name__})"  # The error's own words may quote a prompt.
        self.output.rejected.append((place, reason))
        return reason

    def changed(self, *, is_own: bool) -> None:
        """A parameter has changed. With `is_own`, so has what this shard tells the others."""
        progress = self.state.progress
        progress.state_version += 1
        if is_own:
            progress.part_version = progress.state_version
        vars(self).pop("policy", None)

    def count(self, name: str, more: int = 1) -> None:
        counts = self.state.progress.counts
        counts[name] = counts.get(name, 0) + more

    def anchor(self, restored_at: int | None = None) -> None:
        state = self.state
        anchor = Anchor(
            manifest=state.manifest.digest,
            manifest_toml=state.manifest.text,
            prior=state.prior.digest,
            shards=state.shards,
            pools=state.pools.totals(),
            constants=CONSTANTS,
            restored_at=restored_at,
            ts=state.clock.now,
        )
        self.chain.anchor(anchor)

    def start_log(self) -> None:
        if self.state.chain.seq == 0:
            self.anchor()

    def log(self, record: AuditRecord) -> None:
        self.start_log()
        self.chain.append(record)
