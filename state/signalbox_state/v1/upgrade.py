"""Each value that version 1 stored, in today's form."""

from collections.abc import Callable
from typing import Any

from msgspec import Raw

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_state.books import Account
from signalbox_state.health import EVERYONE, Outage, OutageKey, Streak
from signalbox_state.journal import Published, Saved
from signalbox_state.learning import Feedback, Marks
from signalbox_state.prior import Prior
from signalbox_state.redis_store import Bulletin
from signalbox_state.shard import ChainEnd, Checkpoint, Clock, Front, Part, Progress, ShardSnapshot
from signalbox_state.snapshot import Snapshot
from signalbox_state.sums import Sums
from signalbox_state.v1 import evidence, stored
from signalbox_state.v1.requests import Pending
from signalbox_state.window import Heard


def unpack(data: bytes, kind: Any) -> Any:
    if kind not in _UPGRADES:
        raise InvalidInput("state has format version 1, which stored no such value on its own")
    old_kind, upgraded = _UPGRADES[kind]
    return upgraded(stored.read(data, old_kind))


def snapshot(old: stored.Snapshot) -> Snapshot:
    if (prior := evidence.prior(old.prior)) is None:
        raise InvalidInput("state is damaged: it has no prior")
    return Snapshot(prior=prior, shards=[_shard(shard) for shard in old.shards])


def _shard(old: stored.ShardSnapshot) -> ShardSnapshot:
    requests, signals, pending = old.requests, old.signals, Pending(old.checkpoint, old.requests)
    held = range(requests.first, requests.next)
    return ShardSnapshot(
        checkpoint=_checkpoint(old.checkpoint, held, pending.feedback, pending.cap_change_usd),
        decided=requests.next,
        requests=pending.entries(),
        signals=Heard(ids=signals.ids, times=signals.times, count=signals.next, held=len(signals.ids)),
        early={},
        attempts=pending.attempts(),
    )


def _saved(old: stored.Saved) -> Saved:
    """Without the window, the waiting signals cannot be matched or charged. The journal has them."""
    checkpoint = _checkpoint(old.checkpoint, held=range(0), waiting=[], cap_change_usd=0.0)
    return Saved(position=old.position, snapshot_offset=old.snapshot_offset, checkpoint=checkpoint)


def _checkpoint(old: stored.Checkpoint, held: range, waiting: list[Feedback], cap_change_usd: float) -> Checkpoint:
    """`held` has the serial numbers of the requests in the window."""
    period = old.progress.cap_period * Manifest.stored(old.manifest_toml).budget.period_s
    used_usd = old.progress.cap_used_usd + cap_change_usd
    return Checkpoint(
        shard=old.shard,
        shards=old.shards,
        manifest_toml=old.manifest_toml,
        front=_front(old.progress, held.stop - 1, waiting),
        trends=evidence.trends(old, held),
        geometry=old.geometry,
        sums=old.sums,
        examples=evidence.examples(old.examples),
        pools=old.pools,
        outages=_outages(old.progress.outages),
        accounts={(period, EVERYONE): Account(used_usd=used_usd)} if used_usd else {},
        statements={},
    )


def _front(old: stored.Progress, last_request: int, waiting: list[Feedback]) -> Front:
    return Front(
        chain=ChainEnd(seq=old.seq, head=old.head, anchored_at=old.anchored_at),
        # One event with a time in the future moved its clock, and today no cap would be charged until then.
        clock=Clock(now=min(old.clock, old.tick or old.clock), last=old.clock, tick=old.tick),
        progress=Progress(state_version=old.state_version, part_version=old.part_version, counts=old.counts),
        marks=Marks(
            stride_from=old.stride_from,
            step_from=old.step_from,
            features_from=old.features_from,
            prices_from=old.prices_from,
            step_at=old.step_at,
            waiting_since=old.waiting_since,
            waiting_until=old.clock,
        ),
        waiting=waiting,
        # Which calls failed was not kept, so only the success of a new request ends a streak.
        streaks={model: Streak(calls=(last_request,) * count, ts=ts) for model, (count, ts) in old.streaks.items()},
        rates={},
        statements_heard={},
    )


def _outages(old: dict[str, stored.Outage]) -> dict[OutageKey, Outage]:
    return {
        (EVERYONE, model): Outage(until=outage.until, cooldown_s=outage.cooldown_s, cleared=outage.cleared)
        for model, outage in old.items()
    }


def _bulletin(old: stored.Bulletin) -> Bulletin:
    part = Part(
        version=old.part.version,
        prior=old.part.prior,
        models=old.part.news.models,
        totals=evidence.totals(old.part.news.tally),
        sums=old.part.sums,
        outages=_outages(old.part.news.outages),
        statements={},
    )
    return Bulletin(part=part, pools=old.pools)


def _published(old: stored.Published) -> Published:
    return Published(manifest_toml=old.manifest_toml, prior=evidence.prior(old.prior))


_UPGRADES: dict[Any, tuple[Any, Callable[[Any], Any]]] = {
    Snapshot: (stored.Snapshot, snapshot),
    Saved: (stored.Saved, _saved),
    Bulletin: (stored.Bulletin, _bulletin),
    Published: (stored.Published, _published),
    Prior: (Raw, evidence.prior),
    Sums: (Sums, lambda unchanged: unchanged),
}
"""By what is asked for: what version 1 stored, and how it becomes that."""
