"""A signal's turn: it is read and its record is chained, and only then is the state told."""

from signalbox.core import clock
from signalbox.core.intake import Heard, Intake
from signalbox.core.learning.strides import MAX_WAITING
from signalbox.core.workings import Workings
from signalbox_schemas.events import NextStep, Signal


class Signals:
    def __init__(self, shard: Workings) -> None:
        self._shard, self._state, self._memory = shard, shard.state, shard.memory
        self.intake = Intake(shard.state, shard.memory, shard.ledger, shard.learner)

    def take(self, signal: Signal, place: int, offset: int | None) -> None:
        step = self._take(signal, place, offset)
        if signal.awaits_step:
            self._shard.output.steps.append(step or self._shard.cascades.without_step(signal))

    def _take(self, signal: Signal, place: int, offset: int | None) -> NextStep | None:
        shard, state, ts = self._shard, self._state, signal.ts or 0.0
        now = ts if ts > state.clock.now else state.clock.now
        if self._memory.has_heard(signal.id, now):
            shard.count("repeated_signals")
            return None
        if len(state.learning.waiting) >= MAX_WAITING:
            shard.end_stride()
        try:
            heard = self.intake.read(signal, offset, now)
            shard.chain.append(heard.observation)
        except Exception as error:
            self._set_aside(place, error, now)
            return None

        clock.advance(state.clock, (ts,))
        self._memory.add_signal(signal.id, now)
        shard.count(heard.observation.fate)
        return self._commit(heard, place, now)

    def _commit(self, heard: Heard, place: int, now: float) -> NextStep | None:
        shard, signal, request, posting = self._shard, heard.observation.signal, heard.request, heard.posting
        if heard.contrast is not None:
            shard.chain.append(heard.contrast)
            self._state.pools.count(heard.contrast)
            shard.recorder.pools.count(heard.contrast)
        if posting is not None:
            shard.ledger.post(posting, signal, request, now)
        if shard.outages.follow(signal, request, posting.after if posting else None):
            shard.changed(is_own=True)
        if heard.feedback and shard.outages.explains(signal.model, request.ts if request else now):
            heard.feedback[0].failed = None
        step = self._step(heard, place, now) if signal.awaits_step else None
        if signal.quality is not None or signal.agrees is not None:
            shard.cascades.explain(signal, heard.feedback)
        shard.learner.hear(heard.feedback, now)
        if request is None and signal.request_id is not None:
            self._memory.hold(signal.request_id, signal.id, heard.feedback)
        return step

    def _step(self, heard: Heard, place: int, now: float) -> NextStep | None:
        """The signal has been counted, so a step that cannot be worked out leaves the caller with what it has."""
        shard, signal = self._shard, heard.observation.signal
        if heard.request is None or not shard.cascades.is_open(signal.request_id):
            return None
        try:
            stepped = shard.cascades.next_step(shard.policy, shard.learner.answer_lens, signal, heard.request, now)
            shard.chain.append(stepped.record)
        except Exception as error:
            self._set_aside(place, error, now)
            return None
        step, news = shard.cascades.commit(stepped, None if heard.contrast is None else heard.contrast.rsi)
        heard.feedback += news
        return step

    def _set_aside(self, place: int, error: Exception, now: float) -> None:
        good = Signal(id="trial", model=self._state.manifest.names[0], status="ok", ts=now)
        self._shard.set_aside(place, error, lambda: self.intake.read(good, None, now))
