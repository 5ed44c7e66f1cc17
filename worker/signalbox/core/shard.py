"""One shard: ordered events in, chained audit records out.

Requests queue up and are decided together. The queue is flushed before any parameter changes, and parameters change
only at points that the events themselves define, so no choice depends on how the events were batched.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from signalbox.core.chain import chained
from signalbox.core.decision import router
from signalbox.core.decision.certificates import Certified, repeated
from signalbox.core.decision.policy import Batch
from signalbox.core.geometry import landscape
from signalbox.core.learning import lenses, outages, trends
from signalbox.core.learning.learner import Learner
from signalbox.core.learning.pooling import Pooled
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import FAILURES, Event, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import (
    Adoption,
    Anchor,
    AuditRecord,
    Certificate,
    Fate,
    Observation,
    PolicyChange,
    Seal,
    Settle,
    Tick,
    sealed_message,
)
from signalbox_state.pools import Pools
from signalbox_state.prior import Prior
from signalbox_state.shard import Lesson, Progress, ShardState, Waiting, share
from signalbox_state.sums import no_sums
from signalbox_state.window import ID_ONLY, PENDING, Window

MAX_WAITING = 1024
ANCHOR_EVERY = 1000
UNFITTED = Prior(None, no_sums(), (None, None, None), {}, None)

Signer = Callable[[bytes], tuple[bytes, bytes]]
"""From a message to the public key and the signature."""


@dataclass(slots=True)
class Output:
    records: list[AuditRecord] = field(default_factory=list)
    encoded: list[bytes] = field(default_factory=list)  # the records, as they were hashed
    answers: list[Certificate] = field(default_factory=list)  # one for each request, repeats included
    rejected: list[tuple[int, str]] = field(default_factory=list)  # a signal's place among the events fed, and why


def blank_state(manifest: Manifest, prior: Prior = UNFITTED, shard: int = 0, shards: int = 1) -> ShardState:
    shape = prior.geometry or landscape.initial(manifest.geometry.rank)
    return ShardState(
        shard,
        shards,
        manifest,
        prior,
        Progress(),
        trends.initial(manifest.names),
        shape,
        no_sums(),
        [],
        Pools(),
        Window(share(manifest.windows.requests, shards), PENDING),
        Window(share(manifest.windows.signals, shards), ID_ONLY),
    )


class Shard:
    """Each method adds to the output, which `drain` hands over. Every event must have its `ts`."""

    def __init__(self, state: ShardState, pooled: Pooled | None = None) -> None:
        """`pooled` is what it last adopted, if it has been one of several."""
        self.state = state
        self._learner = Learner(state, pooled)
        self._output = Output()
        self._unchained: list[AuditRecord | None] = []  # None holds the place of a queued request's certificate
        self._queue: list[Any] = []  # four items a request: itself, its time, its offset and that place
        self._repeats: list[tuple[int, str, int]] = []  # each one's place among the answers, id and first serial
        self._start_lesson()

    def feed(self, events: Sequence[Event], offsets: Iterable[int | None] | None = None) -> None:
        progress = self.state.progress
        if progress.seq == 0:
            self.anchor()
        for place, (event, offset) in enumerate(zip(events, offsets or repeat(None), strict=False)):
            ts: float = event.ts  # type: ignore[assignment]
            if isinstance(event, Request):
                self._take_request(event, ts, offset)
            else:
                try:
                    self._take_signal(event, ts, offset)
                except InvalidInput as error:
                    self._output.rejected.append((place, str(error)))
        self._flush()

    def tick(self, ts: float) -> None:
        """Set the time by which requests are judged."""
        progress = self.state.progress
        progress.tick, progress.clock = ts, max(progress.clock, ts)
        self._log(Tick(ts=ts))

    def settle(self) -> None:
        """Learn now from all that is waiting, so that the other shards can hear of it."""
        self._log(Settle(ts=self.state.progress.clock))
        if self.is_unsettled:
            self._end_stride()
        self._learner.fold_if_due()

    def adopt(self, pooled: Pooled) -> None:
        self._learner.adopt(pooled)
        self._log(Adoption(list(pooled.versions), ts=self.state.progress.clock))

    def publish(self, manifest: Manifest, prior: Prior | None = None) -> None:
        if self.is_unsettled:
            self._end_stride()
        self._learner.publish(manifest, prior)
        if self.state.progress.seq:
            self._log(
                PolicyChange(manifest.digest, manifest.text, self.state.prior.digest, ts=self.state.progress.clock)
            )

    def continue_log(self, seq: int, head: str) -> None:
        """Go on from the end of a log that does not end where this state does, and say so in an anchor."""
        progress = self.state.progress
        restored_at, progress.seq, progress.head = progress.seq, seq, head
        self.anchor(restored_at)

    def anchor(self, restored_at: int | None = None) -> None:
        state, progress = self.state, self.state.progress
        progress.anchored_at = progress.seq
        policy = state.manifest.digest, state.manifest.text, state.prior.digest
        self._unchained.append(
            Anchor(*policy, state.shards, state.pools.totals(), restored_at=restored_at, ts=progress.clock)
        )
        self._flush()

    def seal(self, sign: Signer) -> None:
        progress = self.state.progress
        if progress.seq == 0:
            self.anchor()
        public_key, signature = sign(sealed_message(self.state.shard, progress.seq, progress.head))
        progress.seal = Seal(public_key.hex(), signature.hex(), ts=progress.clock)
        self._log(progress.seal)

    def check(self, signal: Signal) -> None:
        """Raise unless the manifest knows the signal's model, lens and terms. A retired model is still known."""
        manifest = self.state.manifest
        if signal.model not in manifest.models and signal.model not in self.state.trends.roster:
            raise InvalidInput(f"signal {signal.id!r} names a model that the manifest does not: {signal.model!r}")
        if signal.lens is not None:
            lenses.check(signal, manifest.all_lenses.get(signal.lens))

    @property
    def has_much_to_share(self) -> bool:
        return self._learner.has_much_to_share

    @property
    def is_unsettled(self) -> bool:
        progress = self.state.progress
        return bool(progress.waiting) or self.state.requests.next > progress.stride_from

    def drain(self) -> Output:
        output, self._output = self._output, Output()
        self._start_lesson()
        return output

    def lesson(self) -> Lesson:
        """What has changed since the last `drain`. It cannot carry a `publish`: take a snapshot after that."""
        state, (requests, signals, trends, shape) = self.state, self._taught
        return Lesson(
            state.progress, state.requests.since(requests), state.signals.since(signals),
            self._learner.settled, self._learner.examples, self._new_pools.stored(),
            None if state.trends is trends else state.trends, None if state.geometry is shape else state.geometry,
        )  # fmt: skip

    def _start_lesson(self) -> None:
        state = self.state
        self._taught = state.requests.next, state.signals.next, state.trends, state.geometry
        self._learner.settled, self._learner.examples, self._new_pools = [], [], Pools()

    def _take_request(self, request: Request, ts: float, offset: int | None) -> None:
        state = self.state
        progress, manifest, window = state.progress, state.manifest, state.requests
        clock = ts if ts > progress.clock else progress.clock
        if (first := window.find(request.id, clock - manifest.windows.repeat_s)) is not None:
            place = len(self._output.answers) + len(self._queue) // 4 + len(self._repeats)
            self._repeats.append((place, request.id, first))
            return
        progress.clock = clock
        may_learn = progress.waiting or manifest.budget.target_usd_per_1k_requests
        if window.next >= progress.step_at or (may_learn and self._stride_is_up()):
            self._end_stride()
        now = ts if progress.tick is None else progress.tick
        if now >= (progress.cap_period + 1) * manifest.budget.period_s:
            self._flush()
            progress.cap_period, progress.cap_used_usd = int(now // manifest.budget.period_s), 0.0
            progress.cap_from = window.next
        window.add(request.id, clock)
        self._queue += request, now, offset, len(self._unchained)
        self._unchained.append(None)

    def _stride_is_up(self) -> bool:
        """A stride ends only when a request needs it, so a run of signals is learned from at once.

        The first few are short. Later ones grow, as long as the wait stays a small part of the stream so far.
        """
        state = self.state
        progress, learning, heard = state.progress, state.manifest.learning, state.signals.next
        if waiting := len(progress.waiting):
            is_full = waiting >= learning.stride and (waiting >= learning.max_stride or waiting * 256 > heard)
            if is_full or waiting * 4 > heard or progress.clock - progress.waiting_since >= learning.stride_s:
                return True
        paced = state.manifest.budget.target_usd_per_1k_requests is not None
        return paced and state.requests.next - progress.stride_from >= learning.stride

    def _answer_repeat(self, request_id: str, serial: int) -> Certificate:
        state = self.state
        row = state.requests.rows[state.requests.slots([serial])[0]]
        model = state.trends.roster[row["model"]] if row["model"] >= 0 else None
        self._count("repeated_requests")
        return repeated(request_id, model, float(row["propensity"]), state.shard, int(row["seq"]))

    def _take_signal(self, signal: Signal, ts: float, offset: int | None) -> None:
        state = self.state
        progress, manifest = state.progress, state.manifest
        clock = ts if ts > progress.clock else progress.clock
        if state.signals.find(signal.id, clock - manifest.windows.repeat_s) is not None:
            self._count("repeated_signals")
            return
        self.check(signal)
        progress.clock = clock
        if len(progress.waiting) >= MAX_WAITING:
            self._end_stride()
        state.signals.add(signal.id, clock)

        fate: Fate = "model" if signal.request_id is None else "unmatched"
        serial, asked_at = -1, ts
        if signal.request_id is not None and (found := state.requests.find(signal.request_id)) is not None:
            asked_at = state.requests.time(found)
            fate, serial = ("matched", found) if clock - asked_at <= manifest.windows.feedback_s else ("late", -1)
        self._count(fate)
        self._unchained.append(Observation(signal, fate, offset, ts=ts))
        u = math.nan if signal.lens is None else self._contrast(signal, signal.lens, ts)
        if signal.model not in manifest.models:
            return

        is_attempt = signal.status is not None or signal.lens is None
        failed = float(signal.status in FAILURES) if is_attempt else math.nan
        if failed == 1 or signal.model in progress.streaks or signal.model in progress.outages:
            failed = self._watch(signal, min(ts, progress.tick or ts), asked_at, failed)
        if not progress.waiting:
            progress.waiting_since = clock
        progress.waiting.append(Waiting(signal, serial, u, failed))

    def _contrast(self, signal: Signal, name: str, ts: float) -> float:
        contrast = lenses.contrast_of(signal, name, self.state.manifest.all_lenses[name], ts)
        self.state.pools.count(contrast)
        self._new_pools.count(contrast)
        self._unchained.append(contrast)
        return contrast.u

    def _watch(self, signal: Signal, ts: float, asked_at: float, failed: float) -> float:
        """Follow the model's outage, which acts at once. What an outage explains is kept out of its failure rate."""
        progress, model = self.state.progress, signal.model
        before = progress.outages.get(model)
        after, streak = outages.after_signal(
            self.state.manifest.outages, before, progress.streaks.pop(model, None), signal, ts, asked_at
        )
        if streak is not None:
            progress.streaks[model] = streak
        if after is not None and after != before:
            self._flush()
            progress.outages[model] = after
            self._learner.changed(own=True)
        return math.nan if after is not None and (after.is_open or asked_at < after.until) else failed

    def _end_stride(self) -> None:
        self._flush()
        update = self._learner.end_stride()
        progress = self.state.progress
        update.ts = progress.clock
        self._log(update)
        if progress.seq - progress.anchored_at >= ANCHOR_EVERY:
            self.anchor()

    def _log(self, record: AuditRecord) -> None:
        if self.state.progress.seq == 0:
            self.anchor()
        self._unchained.append(record)
        self._flush()

    def _flush(self) -> None:
        certified = self._decide() if self._queue else None
        records: list[AuditRecord] = self._unchained  # type: ignore[assignment]
        self._output.encoded += chained(records, self.state.shard, self.state.progress)
        self._output.records += records
        self._unchained = []
        for certificate, view in zip(certified.certificates, certified.views, strict=True) if certified else ():
            certificate.candidates = view
        for place, request_id, serial in self._repeats:
            self._output.answers.insert(place, self._answer_repeat(request_id, serial))
        self._repeats.clear()

    def _decide(self) -> Certified:
        state, progress, queue, self._queue = self.state, self.state.progress, self._queue, []
        requests, times, offsets, places = (queue[field::4] for field in range(4))
        cap = state.manifest.budget.cap_usd
        room = None if cap is None else cap / state.shards - progress.cap_used_usd
        since_stride = state.requests.next - len(requests) - progress.stride_from
        certified = router.decide(self._learner.policy, Batch(requests, times, offsets, since_stride, room))
        certificates, _, pending = certified
        for certificate, now, place in zip(certificates, times, places, strict=True):
            certificate.ts, self._unchained[place] = now, certificate
        self._output.answers += certificates
        self._count("requests", len(requests))
        self._count("refusals", pending["model"].tolist().count(-1))
        pending["model"], pending["seq"] = self._learner.in_roster[pending["model"]], np.add(places, progress.seq)
        state.requests.fill(pending)
        progress.cap_used_usd += float(pending["reserved_usd"].sum())
        return certified

    def _count(self, name: str, more: int = 1) -> None:
        counts = self.state.progress.counts
        counts[name] = counts.get(name, 0) + more
