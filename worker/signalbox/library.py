"""The router as a library: one shard, the wall clock, and no services."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from signalbox.audit.outbox import Listener, Outbox
from signalbox.core.blank import blank_state
from signalbox.core.shard import Output, Shard
from signalbox.resharding import as_prior, resharded
from signalbox_schemas.codec import awaiting_step, stamp, validate
from signalbox_schemas.events import Event, HistoryRow, NextStep, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import AuditRecord, Certificate, PoolTotal
from signalbox_state.shard import ShardState
from signalbox_state.snapshot import Snapshot, StateFile

log = logging.getLogger(__name__)

MAX_STATE_FILES = 8
"""How many of its latest state files a router keeps claimed. One that saves under ever new names lets the old go."""


class Router:
    """Picks a model for each request, and learns from signals. It may be shared between threads.

    A call with any invalid event raises `InvalidInput` and changes nothing. `audit`, if given, receives every audit
    record in order; `signalbox.audit.Writer(path).write` is such a function. If it raises, the call still returns its
    decisions, and the records are offered again with the next call. Only one process at a time may write a log or a
    state file: another gets `InUse`.

    >>> router = Router.from_manifest(Manifest.parse('''
    ...     models.small = {input_usd_per_mtok = 0.1, output_usd_per_mtok = 0.4}
    ...     models.large = {input_usd_per_mtok = 2.5, output_usd_per_mtok = 10, capabilities = ["vision"]}
    ... '''))
    >>> requests = [{"id": "r1", "prompt": "Hello"}, {"id": "r2", "prompt": "Look", "requires": ["vision"]}]
    >>> [certificate.model for certificate in router.route(requests)]
    ['small', 'large']
    >>> [record.fate for record in router.observe([{"id": "s1", "request_id": "r1", "model": "small", "quality": 1}])]
    ['matched']
    """

    def __init__(self, state: ShardState, audit: Listener | None = None) -> None:
        self._shard = Shard(state)
        self._outbox = None if audit is None else Outbox(audit)
        self._files: dict[Path, StateFile] = {}
        self._lock = threading.Lock()
        self._shard.tick(None)

    @classmethod
    def from_manifest(cls, manifest: str | Path | Manifest, *, audit: Listener | None = None) -> Self:
        return cls(blank_state(_manifest(manifest)), audit)

    @classmethod
    def load(cls, path: str | Path, *, audit: Listener | None = None) -> Self:
        """Open a state file. One from several shards is merged."""
        file = StateFile(path)
        router = cls(resharded(file.load().states(), 1)[0], audit)
        router._files[Path(path).resolve()] = file
        return router

    @property
    def manifest(self) -> Manifest:
        return self._shard.state.manifest

    def fit(self, history: Iterable[Mapping[str, Any] | HistoryRow] | str | Path) -> Self:
        """Learn from past requests, given as rows or as a file. It replaces the old evidence on all that it covers."""
        # scikit-learn is slow to import, and routing does not need it.
        from signalbox.history import Layout, read_history
        from signalbox.offline.fitting.prior import fit_prior

        layout = Layout(models=tuple(self.manifest.by_alias))
        rows = read_history(history, layout) if isinstance(history, str | Path) else validate(history, HistoryRow)
        prior = fit_prior(rows, self.manifest)
        with self._lock:
            self._prepare_log()
            self._shard.publish(self.manifest, self._shard.with_known(prior))
            self._drain()
        return self

    def route(self, requests: Iterable[Mapping[str, Any] | Request]) -> list[Certificate]:
        """One certificate for each request, in order. A repeated id is told its first choice, with `repeat` set."""
        events = _stamped(validate(requests, Request))
        with self._lock:
            self._prepare_log()
            return self._feed(events).answers

    def observe(self, signals: Iterable[Mapping[str, Any] | Signal]) -> list[AuditRecord]:
        """Learn from signals, and return the audit records that they gave."""
        return self._hear(validate(signals, Signal)).records

    def step(self, signal: Mapping[str, Any] | Signal) -> NextStep:
        """Learn from the signal of a checked request's call, and say whether to keep an answer or ask another model."""
        return self._hear([awaiting_step(signal)]).steps[0]

    def publish(self, manifest: str | Path | Manifest, state: str | Path | None = None) -> None:
        """Change the manifest, and install a refitted state if one is given, keeping all that still applies."""
        new = _manifest(manifest)
        with self._lock:
            file = None if state is None else self._files.get(Path(state).resolve()) or StateFile(state)
        prior = None if file is None else as_prior(file.load().states())
        with self._lock:
            self._prepare_log()
            self._shard.publish(new, prior and self._shard.with_known(prior))
            self._drain()

    def pools(self) -> list[PoolTotal]:
        with self._lock:
            return self._shard.state.pools.totals()

    def save(self, path: str | Path) -> None:
        """Write the state file in one step. It raises `InUse` rather than write over what another process learned."""
        target = Path(path).resolve()
        with self._lock:
            if self._outbox:
                self._outbox.send()
            file = self._files.pop(target) if target in self._files else StateFile(path)
            self._files[target] = file
            if len(self._files) > MAX_STATE_FILES:
                del self._files[next(iter(self._files))]
            file.save(Snapshot.of([self._shard.state]))

    def close(self) -> None:
        """Let other processes have the state files. It raises if the listener still fails to take its records."""
        with self._lock:
            for file in self._files.values():
                file.release()
            if self._outbox:
                self._outbox.flush()

    def _hear(self, signals: Sequence[Signal]) -> Output:
        events = _stamped(signals)
        with self._lock:
            for signal in signals:
                self._shard.check(signal)
            self._prepare_log()
            return self._feed(events)

    def _prepare_log(self) -> None:
        """If the log cannot be written, this raises before anything has changed."""
        if self._outbox is None:
            return
        if self._outbox.is_open:
            self._outbox.make_room()
            return
        end, chain = self._outbox.open(), self._shard.state.chain
        if end is not None and (end.seq, end.head) != (chain.seq, chain.head):
            self._shard.continue_log(end.seq, end.head)
        elif chain.seq:
            self._shard.anchor()

    def _feed(self, events: Sequence[Event]) -> Output:
        try:
            self._shard.feed(events)
        finally:  # Even after an interrupt, what was decided goes to the log, and not to the next call's caller.
            output = self._drain()
        for place, reason in output.rejected:
            log.warning("event %r was set aside: %s", events[place].id, reason)
        return output

    def _drain(self) -> Output:
        output = self._shard.drain()
        if self._outbox:
            self._outbox.send(output.records, output.encoded)
        return output


def _manifest(source: str | Path | Manifest) -> Manifest:
    # One that was built by hand has not been checked.
    return Manifest.parse(source.text) if isinstance(source, Manifest) else Manifest.load(source)


def _stamped(events: Sequence[Event]) -> Sequence[Event]:
    now = time.time()
    for event in events:
        stamp(event, now, now)
    return events
