"""Running a logged run again, and comparing every decision and every step.

Each shard follows its own log: the order in which it took events, its ticks, and the versions that it adopted from
the others. The log has the signals whole; only the requests, with their prompts, come from the input.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from signalbox.core.blank import UNFITTED
from signalbox.core.learning.pooling import Pooled
from signalbox.core.shard import Shard
from signalbox.resharding import seeded
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Event, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import (
    Adoption,
    Anchor,
    AuditRecord,
    CascadeStep,
    Certificate,
    Observation,
    PolicyChange,
    Settle,
    Tick,
    Update,
)
from signalbox_state.prior import Prior
from signalbox_state.shard import Part, ShardState

BATCH = 1024
MAX_LISTED = 20
UTILITY_SLACK, PROPENSITY_SLACK = 1e-5, 1e-3
"""Predictions are rounded to six digits. Once in millions, another batch size or processor rounds the other way."""

Log = Callable[[int | None], Iterator[AuditRecord]]
"""One shard's records, or all shards'."""
Requests = Callable[[Certificate, float | None], Request]
"""The request behind a certificate, given the last tick. A shard asks in the order of their offsets."""


class Difference(Struct):
    request_id: str
    shard: int
    seq: int
    logged: str | None
    reproduced: str | None


class Reproduction(Struct):
    decisions: int = 0
    differing: int = 0
    first_differences: list[Difference] = []


def reproduce(
    log: Log, requests: Requests, states: Sequence[ShardState] = (), priors: Sequence[Prior] = ()
) -> Reproduction:
    """`states` are what the run started from, and `priors` what was published during it."""
    anchors, uses, lengths, certificates = _survey(log(None))
    seeds = []
    for shard, anchor in sorted(anchors.items()):
        seeds.append(seeded(copy.deepcopy(states), Manifest.stored(anchor.manifest_toml), anchor.shards)[shard])
        if seeds[-1].prior.digest != anchor.prior:
            raise InvalidInput(
                f"the run started from prior {anchor.prior}: give the state file that it started from, with --state"
            )
    run = _Run(requests, uses, {prior.digest: prior for prior in (UNFITTED, *priors)}, len(seeds))
    # A live log goes on growing, and its last adoptions may be of parts that were logged only after it was read.
    followers = {s.shard: run.follow(Shard(s), islice(log(s.shard), lengths[s.shard])) for s in seeds}
    waits: dict[int, Adoption | None] = dict.fromkeys(followers)
    while waits and run.result.decisions < certificates:
        # The earliest goes first, so that no shard runs far ahead and leaves its old parts to pile up.
        ready = [(wait.ts if wait else -1.0, shard) for shard, wait in waits.items() if wait is None or run.has(wait)]
        if not ready:
            raise InvalidInput(
                "a shard adopted evidence that no shard's log leads to: the log is incomplete, or the run has diverged"
            )
        shard = min(ready)[1]
        if (wait := next(followers[shard], None)) is None:
            del waits[shard]
        else:
            waits[shard] = wait
    return run.result


class _Survey(NamedTuple):
    anchors: dict[int, Anchor]  # each shard's first record
    uses: Counter[tuple[int, int]]  # how often each shard's each version was adopted
    lengths: Counter[int]  # each shard's records
    certificates: int


def _survey(records: Iterator[AuditRecord]) -> _Survey:
    anchors: dict[int, Anchor] = {}
    uses, lengths, certificates = Counter[tuple[int, int]](), Counter[int](), 0
    for record in records:
        lengths[record.shard] += 1
        certificates += isinstance(record, Certificate | CascadeStep)
        if record.shard not in anchors:
            if record.seq or not isinstance(record, Anchor):
                raise InvalidInput(
                    f"shard {record.shard}'s log starts at record {record.seq}, and a reproduction needs all of it"
                )
            anchors[record.shard] = record
        elif isinstance(record, Adoption):
            uses.update(_named(record))
    if not anchors or any(anchor.shards != len(anchors) for anchor in anchors.values()):
        raise InvalidInput("the log is empty, or lacks a shard")
    return _Survey(anchors, uses, lengths, certificates)


def _named(adoption: Adoption) -> list[tuple[int, int]]:
    return [(shard, version) for shard, version in enumerate(adoption.versions) if version]


def _is_close(old: Certificate, new: Certificate) -> bool:
    has_utility = math.isclose(old.utility, new.utility, rel_tol=UTILITY_SLACK, abs_tol=UTILITY_SLACK)
    return has_utility and abs(old.propensity - new.propensity) <= PROPENSITY_SLACK


def _awaits_step(event: Event, record: AuditRecord) -> bool:
    """Whether the step of this event may still be to come in the log."""
    return isinstance(event, Signal) and bool(event.awaits_step) and not isinstance(record, CascadeStep)


class _Run:
    def __init__(
        self, requests: Requests, uses: Counter[tuple[int, int]], priors: Mapping[str, Prior], shards: int
    ) -> None:
        self.result = Reproduction()
        self._requests, self._uses, self._priors = requests, uses, priors
        self._parts: dict[tuple[int, int], Part] = {}
        self._pooled = Pooled({}, shards)

    def has(self, adoption: Adoption) -> bool:
        return all(key in self._parts for key in _named(adoption))

    def follow(self, shard: Shard, records: Iterator[AuditRecord]) -> Iterator[Adoption]:
        """Pauses before each adoption."""
        state, events, logged = shard.state, list[Event](), list[Certificate | CascadeStep]()
        for record in records:
            if isinstance(record, Certificate):
                events.append(self._requests(record, state.clock.tick))
                logged.append(record)
            elif isinstance(record, Observation):
                events.append(record.signal)
            elif isinstance(record, CascadeStep):
                logged.append(record)
            is_full = len(events) >= BATCH and not _awaits_step(events[-1], record)
            if is_full or isinstance(record, Tick | Settle | Adoption | PolicyChange | Update):
                self._catch_up(shard, events, logged)
            match record:
                case Tick():
                    shard.tick(record.ts)
                case Settle():
                    shard.settle(record.wanted)
                case Update() if record.state_version > state.progress.state_version:
                    shard.end_stride()  # The event that called for it may have been set aside, and so is not here.
                case Adoption():
                    yield record
                    shard.adopt(self._pooled_for(record))
                case PolicyChange():
                    if record.prior != state.prior.digest and record.prior not in self._priors:
                        raise InvalidInput(
                            f"prior {record.prior} was published during the run: give its state file with --published"
                        )
                    shard.publish(Manifest.stored(record.manifest_toml), self._priors.get(record.prior))
        self._catch_up(shard, events, logged)

    def _catch_up(self, shard: Shard, events: list[Event], logged: list[Certificate | CascadeStep]) -> None:
        shard.feed(events)
        output = shard.drain()
        answers, steps = iter(output.answers), {step.signal_id: step for step in output.steps}
        for old in logged:
            if isinstance(old, Certificate):
                new = next(answers)
                self._count(old, old.model, new.model, is_close=_is_close(old, new))
            else:
                step = steps.get(old.signal_id)
                self._count(old, old.ask or old.keep, None if step is None else step.ask or step.keep)
        events.clear()
        logged.clear()
        if self._uses[key := (shard.state.shard, shard.state.progress.part_version)]:
            self._parts.setdefault(key, shard.state.part())

    def _count(
        self, old: Certificate | CascadeStep, logged: str | None, reproduced: str | None, *, is_close: bool = True
    ) -> None:
        self.result.decisions += 1
        if logged != reproduced or not is_close:
            self.result.differing += 1
            if len(self.result.first_differences) < MAX_LISTED:
                self.result.first_differences.append(Difference(old.request_id, old.shard, old.seq, logged, reproduced))

    def _pooled_for(self, adoption: Adoption) -> Pooled:
        if self._pooled.versions != tuple(adoption.versions):
            self._pooled = Pooled(
                {key[0]: self._parts[key] for key in _named(adoption)}, len(adoption.versions), self._pooled
            )
        for key in _named(adoption):
            self._uses[key] -= 1
            if not self._uses[key]:
                del self._parts[key]
        return self._pooled
