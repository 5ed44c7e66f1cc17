"""One shard: ordered events in, chained audit records out.

Events are taken in order, each in two steps. First its records are worked out, which changes nothing. Then they
are chained, and each part of the state is told. So an event that raises has changed nothing: it is set aside, and the
rest go on. If an event that is known to be good raises too, the fault is the process's, and `Unwell` is raised instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from signalbox.core import clock
from signalbox.core.budget import pacing
from signalbox.core.budget.ledger import Ledger
from signalbox.core.budget.shares import Shares, Want
from signalbox.core.budget.waiting import Waiting
from signalbox.core.chain import Chain, Signer
from signalbox.core.decision import boundary, uncertified
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.feasibility import Rules
from signalbox.core.decision.policy import Policy
from signalbox.core.drafts import Drafts
from signalbox.core.features.encoder import encoder_of
from signalbox.core.intake import Heard, Intake
from signalbox.core.learning import feedback, learner, refits
from signalbox.core.learning.pooling import Pooled
from signalbox.core.memory import Memory
from signalbox.core.outages import OpenOutages, Outages
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Event, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import (
    Adoption,
    Anchor,
    AuditRecord,
    Certificate,
    Match,
    PolicyChange,
    Settle,
    Tick,
    Update,
)
from signalbox_state.deltas import Recorder
from signalbox_state.prior import Prior
from signalbox_state.shard import Delta, ShardState


class Unwell(RuntimeError):
    """The shard fails on good events too. Its state may be half changed, so it must be restored from what was saved."""


@dataclass(slots=True)
class Output:
    records: list[AuditRecord] = field(default_factory=list)
    encoded: list[bytes] = field(default_factory=list)  # the records, as they were hashed
    answers: list[Certificate] = field(default_factory=list)  # one for each request that was not postponed
    rejected: list[tuple[int, str]] = field(default_factory=list)  # an event's place among those fed, and why
    postponed: list[int] = field(default_factory=list)  # the places of requests that must be fed again


class Shard:
    """Each method adds to the output, which `drain` hands over. Every event must have its `ts`."""

    def __init__(self, state: ShardState, pooled: Pooled | None = None) -> None:
        """`pooled` is what it last adopted, if it has been one of several."""
        self.state, self._output, self._recorder = state, Output(), Recorder(state)
        self._chain, self._memory = Chain(state.shard, state.chain), Memory(state)
        self._outages, self.ledger = Outages(state), Ledger(state)
        self.shares = Shares(state, self.ledger.caps)
        self.waiting: Waiting | None = None  # Only a driver that will feed a request again sets it.
        self._learner = learner.Learner(state, self._recorder, pooled)
        self._intake = Intake(state, self._memory, self.ledger)
        self._drafts = Drafts(state, self._learner)
        self._rules, self._encoder = Rules(state.manifest), encoder_of(state.prior)

    def feed(self, events: Sequence[Event], offsets: Sequence[int | None] | None = None) -> None:
        offsets, place, turn = offsets or [None] * len(events), 0, 0
        self._start_log()
        self._drafts.begin(events, offsets)
        for kind, group in groupby(events, type):
            run: list[Any] = list(group)
            start, end = place, place + len(run)
            while place < end:
                if issubclass(kind, Request):
                    taken = self._take_requests(run, place - start, place, turn)
                    place, turn = place + taken, turn + taken
                else:
                    self._take_signal(run[place - start], place, offsets[place])
                    place += 1
        self._drafts.begin((), ())

    def check(self, signal: Signal) -> None:
        """Raise `InvalidInput` if the signal would be set aside for naming what the manifest does not."""
        self._intake.checked(signal)

    def knows(self, request_id: str) -> bool:
        return request_id in self.state.windows.requests.serials

    def tick(self, ts: float | None) -> None:
        """Set the time by which requests are judged. With None, each is judged by its own again."""
        clock.tick(self.state.clock, ts)
        if ts is not None:
            self._log(Tick(ts=ts))

    def settle(self, wanted: Sequence[Want] = ()) -> None:
        """Learn now from all that is waiting, so that the other shards can hear of it."""
        self._log(Settle(wanted=list(wanted), ts=self.state.clock.now))
        self._catch_up()
        if self._learner.refit_if_due() | self.shares.renew_statements(wanted):
            self._changed(is_own=True)

    def adopt(self, pooled: Pooled) -> None:
        self._learner.adopt(pooled)
        self._changed(is_own=self._outages.adopt(pooled.outages) | self.shares.answer(pooled.parts))
        self._log(Adoption(list(pooled.versions), ts=self.state.clock.now))

    def publish(self, manifest: Manifest, prior: Prior | None = None) -> None:
        """No delta can carry this change, so take a snapshot after it."""
        state = self.state
        self._catch_up()
        period = self.ledger.caps.span(max(state.clock.now, state.clock.last))[0]
        state.manifest = manifest
        self._learner.reconfigure(prior)
        self._rules, self._encoder = Rules(manifest), encoder_of(state.prior)
        self._memory.reconfigure()
        self.ledger.reconfigure()
        self.ledger.caps.follow_new_period(period)
        self._changed(is_own=True)
        if state.chain.seq:
            self._log(PolicyChange(manifest.digest, manifest.text, state.prior.digest, ts=state.clock.now))

    def with_known(self, prior: Prior) -> Prior:
        """A new fit, with what this shard knows of all that the fit does not cover. For a shard that is alone."""
        self._catch_up()
        return refits.carried_over(refits.known_to([self.state]), prior)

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
        self._chain.anchor(anchor)

    def continue_log(self, seq: int, head: str) -> None:
        """Go on from the end of a log that this state did not write to its end."""
        restored_at = self.state.chain.seq
        self._chain.move_to(seq, head)
        self.anchor(restored_at)

    def seal(self, sign: Signer) -> None:
        self._start_log()
        self._chain.seal(sign, self.state.clock.now)

    def end_stride(self) -> None:
        """Learn from the requests and signals since the last stride."""
        state, requests, signals = self.state, self._learner.since_stride, len(self.state.learning.waiting)
        try:
            step = self._learner.end_stride()
        except Exception as error:
            if not signals or isinstance(error, MemoryError):
                raise Unwell("the shard cannot learn") from error
            self._learner.drop_waiting()  # It has been logged and charged. Kept, it would stop the shard for ever.
            self._count("unlearned_signals", signals)
            return self.end_stride()
        if state.shards == 1:
            self._learner.refit_if_due()
        if step is not None:
            self.ledger.retire(self._memory.thin(state.clock.now))
            self.ledger.caps.close_past_periods()
        self._changed(is_own=True)
        update = Update(
            state_version=state.progress.state_version,
            requests=requests,
            signals=signals,
            lambda_cost=pacing.cost_lambda(state.learning.trends.pace, state.manifest),
            step=step,
            ts=state.clock.now,
        )
        self._log(update)
        return self.anchor() if self._chain.needs_anchor else None

    @property
    def has_much_to_share(self) -> bool:
        """Whether the other shards should hear from this one now, and not at the usual time."""
        return self._learner.has_much_to_share or self.shares.is_running_out()

    def delta(self) -> Delta:
        """What has changed since the last `drain`."""
        return self._recorder.delta()

    def drain(self) -> Output:
        output, self._output = self._output, Output()
        output.records, output.encoded = self._chain.drain()
        self._recorder.restart()
        return output

    @cached_property
    def policy(self) -> Policy:
        state, shape = self.state, self.state.learning.geometry
        return Policy(
            manifest=state.manifest,
            encoder=self._encoder,
            rules=self._rules,
            forecaster=self._learner.forecaster(),
            doubt=self._learner.doubt(),
            landscape=self._learner.landscape,
            outages=OpenOutages(state),
            ledger=self.ledger if self.ledger.is_limited else None,
            paced_per_usd=pacing.per_usd(state.learning.trends.pace, state.manifest),
            pricing=None if (planner := self._learner.planner) is None else planner.pricing,
            trust_region=shape.trust_region,
            boundary_threshold=max(shape.boundary_threshold, boundary.MIN_THRESHOLD),
            state_version=state.progress.state_version,
            in_roster=np.append(self._learner.active, -1),
            roster_size=len(state.learning.trends.roster),
        )

    def _take_requests(self, run: list[Request], first: int, place: int, turn: int) -> int:
        """Take the request at `first`, and as many after it as nothing can come between. Returns how many it took."""
        state, request, ts = self.state, run[first], run[first].ts or 0.0
        now = ts if ts > state.clock.now else state.clock.now
        if (earlier := self._memory.first_of(request.id, now)) is not None:
            self._answer_repeat(request, place, earlier)
            return 1
        if self._learner.is_due(now):
            self.end_stride()
        try:
            certificates, demand = self._drafts.take(turn, len(run) - first, self.policy, now)
            if demand is not None and self.waiting is not None and self.waiting.holds(certificates[0], now):
                self._output.postponed.append(place)
                return 1
            requests = self._undisturbed(run[first : first + len(certificates)])
            count = self._chain.extend(certificates[: len(requests)])
        except Exception as error:
            self._set_aside(request, place, error)
            return 1

        requests, certificates = requests[:count], certificates[:count]
        times = clock.advance(state.clock, [each.ts or 0.0 for each in requests])
        self._memory.add_requests(certificates, times)
        self.ledger.reserve(certificates, times)
        if demand is not None:
            self.ledger.note_demand(certificates[0], demand, now)
        if self._memory.is_awaited(request.id):
            self._match(request.id, now)
        else:  # An id that has expired and come again is a new request, with no attempts.
            self.ledger.forget([each.id for each in requests])
        self._output.answers += certificates
        self._count("requests", count)
        self._count("refusals", [certificate.model for certificate in certificates].count(None))
        return count

    def _undisturbed(self, requests: list[Request]) -> list[Request]:
        """The first, and the next ones up to any that signals wait for, or that comes late enough to end the stride."""
        if len(requests) == 1 or not (self.state.learning.waiting or self.state.windows.early.rows):
            return requests
        if self._memory.is_awaited(requests[0].id):
            return requests[:1]
        due_at = self._learner.due_at
        for count, request in enumerate(requests):
            if count and ((request.ts or 0.0) >= due_at or self._memory.is_awaited(request.id)):
                return requests[:count]
        return requests

    def _answer_repeat(self, request: Request, place: int, first: int) -> None:
        if self.state.windows.requests.tenants[first] != request.tenant:
            return self._set_aside(request, place, InvalidInput("its id has been used for another tenant"))
        self._count("repeated_requests")
        return self._output.answers.append(uncertified.repeated(self.state, first))

    def _match(self, request_id: str, now: float) -> None:
        early, request = self._memory.release(request_id), self._memory.decided(request_id)
        assert request is not None
        charges = self.ledger.transfer(request_id, early, request)
        self._chain.append(Match(request_id=request_id, signal_ids=early.signal_ids, charges=charges, ts=now))
        self._learner.hear(feedback.once_matched(early.feedback, request.place, charges), now)
        self._count("unmatched", -len(early.signal_ids))
        self._count("matched", len(early.signal_ids))

    def _take_signal(self, signal: Signal, place: int, offset: int | None) -> None:
        state, ts = self.state, signal.ts or 0.0
        now = ts if ts > state.clock.now else state.clock.now
        if self._memory.has_heard(signal.id, now):
            return self._count("repeated_signals")
        if len(state.learning.waiting) >= learner.MAX_WAITING:
            self.end_stride()
        try:
            heard = self._intake.read(signal, offset, now)
            self._chain.append(heard.observation)
        except Exception as error:
            return self._set_aside(signal, place, error)

        clock.advance(state.clock, (ts,))
        self._memory.add_signal(signal.id, now)
        self._count(heard.observation.fate)
        return self._commit(heard, now)

    def _commit(self, heard: Heard, now: float) -> None:
        signal = heard.observation.signal
        if heard.contrast is not None:
            self._chain.append(heard.contrast)
            self.state.pools.count(heard.contrast)
            self._recorder.pools.count(heard.contrast)
        if heard.posting is not None:
            self.ledger.post(heard.posting, signal, heard.request, now)
        if self._outages.follow(signal, heard.request, heard.posting.after if heard.posting else None):
            self._changed(is_own=True)
        if heard.feedback and self._outages.explains(signal.model, heard.request.ts if heard.request else now):
            heard.feedback[0].failed = None
        self._learner.hear(heard.feedback, now)
        if heard.request is None and signal.request_id is not None:
            self.ledger.forget(self._memory.hold(signal.request_id, signal, now, heard.feedback))

    def _set_aside(self, event: Event, place: int, error: Exception) -> None:
        if isinstance(error, InvalidInput):
            reason = str(error)
        else:
            self._check_health(event, error)
            reason = f"it could not be processed ({type(error).__name__})"  # The error's own words may quote a prompt.
        self._output.rejected.append((place, reason))
        if isinstance(event, Request):
            self._output.answers.append(uncertified.refused(event.id, f"invalid: {reason}"))

    def _check_health(self, event: Event, error: Exception) -> None:
        """Try an event of the same kind that is known to be good. Nothing of it is kept."""
        now = self.state.clock.now
        try:
            if isinstance(error, MemoryError):
                raise error
            if isinstance(event, Request):
                self._drafts.try_out(Request(id="trial", prompt="Hello", ts=now), self.policy)
            else:
                self._intake.read(
                    Signal(id="trial", model=self.state.manifest.names[0], status="ok", ts=now), None, now
                )
        except Exception as again:
            raise Unwell("the shard fails on an event that is known to be good") from again

    def _catch_up(self) -> None:
        if self.state.learning.waiting or self._learner.since_stride:
            self.end_stride()

    def _changed(self, *, is_own: bool) -> None:
        """A parameter has changed. With `is_own`, so has what this shard tells the others."""
        progress = self.state.progress
        progress.state_version += 1
        if is_own:
            progress.part_version = progress.state_version
        vars(self).pop("policy", None)

    def _start_log(self) -> None:
        if self.state.chain.seq == 0:
            self.anchor()

    def _log(self, record: AuditRecord) -> None:
        self._start_log()
        self._chain.append(record)

    def _count(self, name: str, more: int = 1) -> None:
        counts = self.state.progress.counts
        counts[name] = counts.get(name, 0) + more
