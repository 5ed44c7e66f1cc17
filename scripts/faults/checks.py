"""What must be true after any faults."""

import json
from collections import Counter
from collections.abc import Iterator

from scripts.faults.load import Load
from scripts.harness import Namespace
from signalbox.audit.log import read_kafka
from signalbox_schemas.codec import decode
from signalbox_schemas.events import Decision
from signalbox_schemas.records import Certificate, Observation


def violations(space: Namespace, load: Load, public_key: str, *, is_reproducible: bool) -> Iterator[str]:
    yield from (f"the load itself failed: {error!r}" for error in load.errors[:1])
    decisions = [decode(record.value, Decision) for record in space.read("decisions")]
    certificates, signals = [], []
    for record in read_kafka(space.settings):
        if isinstance(record, Certificate):
            certificates.append((record.request_id, record.model, record.shard, record.seq))
        elif isinstance(record, Observation):
            signals.append(record.signal.id)
    yield from _once("decision", [decision.request_id for decision in decisions], load.requests)
    yield from _once("certificate", [certificate[0] for certificate in certificates], load.requests)
    yield from _once("signal", signals, load.signals)
    if {(d.request_id, d.model, d.shard, d.seq) for d in decisions} != set(certificates):
        yield "decisions and certificates disagree"
    if (dead := len(space.read("dead-letters"))) != load.poison:
        yield f"{dead} dead letters for {load.poison} poison events"

    expected = [(total.model, total.count, total.sum_wu, total.sum_w) for total in load.pools.totals()]
    from_log, from_redis = space.run("audit", "pool", "--kafka", "--json"), space.run("state", "show", "--json")
    for place, rows in (
        ("the audit topic", json.loads(from_log.stdout or "[]")),
        ("Redis", json.loads(from_redis.stdout or "{}").get("pools", [])),
    ):
        if [(row["model"], row["count"], row["sum_wu"], row["sum_w"]) for row in rows] != expected:
            yield f"the pools in {place} are not those of the input"
    commands = [("verify", "--key", public_key)] + [("reproduce",)] * is_reproducible
    for command in commands:
        if (result := space.run("audit", *command, "--kafka")).returncode:
            yield f"audit {command[0]}: {(result.stdout + result.stderr)[-500:]}"


def _once(what: str, seen: list[str], sent: set[str]) -> Iterator[str]:
    counts = Counter(seen)
    faults = {
        "missing": sent - counts.keys(),
        "repeated": {id for id, n in counts.items() if n > 1},
        "unasked": counts.keys() - sent,
    }
    yield from (f"{len(ids)} {what}s {fault}, such as {min(ids)}" for fault, ids in faults.items() if ids)
