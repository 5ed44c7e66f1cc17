"""One shard: ordered events in, chained audit records out.

Events are taken in order, each in two steps. First its records are worked out, which changes nothing. Then they
are chained, and each part of the state is told. So an event that raises has changed nothing: it is set aside, and the
rest go on. If an event that is known to be good raises too, the fault is the process's, and `Unwell` is raised instead.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from signalbox.core import clock
from signalbox.core.budget.shares import Shares, Want
from signalbox.core.budget.waiting import Waiting
from signalbox.core.chain import Signer
from signalbox.core.decision.policy import Policy
from signalbox.core.learning import refits
from signalbox.core.learning.pooling import Pooled
from signalbox.core.requests import Requests
from signalbox.core.signals import Signals
from signalbox.core.workings import Output, Unwell, Workings
from signalbox_schemas.events import Event, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Adoption, PolicyChange, Settle, Tick
from signalbox_state.prior import Prior
from signalbox_state.shard import Delta, ShardState

__all__ = ["Output", "Shard", "Unwell"]


class Shard:
    """Each method adds to the output, which `drain` hands over. Every event must have its `ts`."""

    def __init__(self, state: ShardState, pooled: Pooled | None = None, least_stride_s: float = 0.0) -> None:
        """`pooled` is what it last adopted, if it has been one of several.

        With `least_stride_s`, a stride waits that long unless it is as large as it may be. That spares a busy server
        from learning a hundred times a second, and is only for events whose times are those of their arrival.
        """
        self._own = own = Workings(state, pooled, least_stride_s)
        self.state, self.ledger, self.shares = state, own.ledger, Shares(state, own.ledger.caps)
        self.waiting: Waiting | None = None  # Only a driver that will feed a request again sets it.
        self._requests, self._signals = Requests(own), Signals(own)

    @property
    def policy(self) -> Policy:
        return self._own.policy

    @property
    def has_much_to_share(self) -> bool:
        """Whether the other shards should hear from this one now, and not at the usual time."""
        return self._own.learner.has_much_to_share or self.shares.is_running_out()

    def feed(self, events: Sequence[Event], offsets: Sequence[int | None] | None = None) -> None:
        offsets, place = offsets or [None] * len(events), 0
        self._own.start_log()
        self._requests.expect(events, offsets)
        for kind, group in groupby(events, type):
            run: list[Any] = list(group)
            if issubclass(kind, Request):
                self._requests.take(run, place, self.waiting)
            else:
                for at, signal in enumerate(run, place):
                    self._signals.take(signal, at, offsets[at])
            place += len(run)
        self._requests.expect((), ())

    def check(self, signal: Signal) -> None:
        """Raise `InvalidInput` if the signal would be set aside for naming what the manifest does not."""
        self._signals.intake.checked(signal)

    def knows(self, request_id: str) -> bool:
        return request_id in self.state.windows.requests.serials

    def tick(self, ts: float | None) -> None:
        """Set the time by which requests are judged. With None, each is judged by its own again."""
        clock.tick(self.state.clock, ts)
        if ts is not None:
            self._own.log(Tick(ts=ts))

    def end_stride(self) -> None:
        self._own.end_stride()

    def settle(self, wanted: Sequence[Want] = ()) -> None:
        """Learn now from all that is waiting, so that the other shards can hear of it."""
        self._own.log(Settle(wanted=list(wanted), ts=self.state.clock.now))
        self._catch_up()
        if self._own.learner.refit_if_due() | self.shares.renew_statements(wanted):
            self._own.changed(is_own=True)

    def adopt(self, pooled: Pooled) -> None:
        own = self._own
        own.learner.adopt(pooled)
        own.changed(is_own=own.outages.adopt(pooled.outages) | self.shares.answer(pooled.parts))
        own.log(Adoption(list(pooled.versions), ts=self.state.clock.now))

    def publish(self, manifest: Manifest, prior: Prior | None = None) -> None:
        """No delta can carry this change, so take a snapshot after it."""
        own, state = self._own, self.state
        self._catch_up()
        period = self.ledger.caps.span(max(state.clock.now, state.clock.last))[0]
        state.manifest = manifest
        own.reconfigure(prior)
        self.ledger.caps.follow_new_period(period)
        own.changed(is_own=True)
        if state.chain.seq:
            own.log(PolicyChange(manifest.digest, manifest.text, state.prior.digest, ts=state.clock.now))

    def with_known(self, prior: Prior) -> Prior:
        """A new fit, with what this shard knows of all that the fit does not cover. For a shard that is alone."""
        self._catch_up()
        return refits.carried_over(refits.known_to([self.state]), prior)

    def anchor(self) -> None:
        self._own.anchor()

    def continue_log(self, seq: int, head: str) -> None:
        """Go on from the end of a log that this state did not write to its end."""
        restored_at = self.state.chain.seq
        self._own.chain.move_to(seq, head)
        self._own.anchor(restored_at)

    def seal(self, sign: Signer) -> None:
        self._own.start_log()
        self._own.chain.seal(sign, self.state.clock.now)

    def delta(self) -> Delta:
        """What has changed since the last `drain`."""
        return self._own.recorder.delta()

    def drain(self) -> Output:
        own = self._own
        output, own.output = own.output, Output()
        output.records, output.encoded = own.chain.drain()
        own.recorder.restart()
        return output

    def _catch_up(self) -> None:
        if self.state.learning.waiting or self._own.learner.strides.requests:
            self.end_stride()
