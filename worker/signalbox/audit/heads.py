"""Signed heads. A head is the latest seal of each shard, kept apart from the log, which must then reach that far.

A chain and its seals cannot show that records were taken off the end, since what is left is itself a sealed log.
Whatever writes a seal of format version 2 also keeps a head. The version is under the signature, so a log that has
lost its head cannot pass for one that never had any.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from signalbox.audit import log
from signalbox.audit.encoding import in_own_version
from signalbox_schemas.codec import encode_json
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import Seal
from signalbox_state.replacing import replace_file

if TYPE_CHECKING:
    from signalbox.kafka.settings import Settings
    from signalbox_state.shard import Checkpoint


def beside(log_path: Path) -> Path:
    return log_path.with_name(f"{log_path.name}.head")


def load(path: Path) -> list[Seal]:
    """A head file has one seal a line, as JSON."""
    seals = []
    for record in log.read(path):
        if not isinstance(record, Seal):
            raise InvalidInput(f"{path} is not a head file: it holds other records than seals")
        seals.append(record)
    if not seals:
        raise InvalidInput(f"{path} is not a head file: it is empty")
    return seals


def of_log(log_path: Path) -> list[Seal]:
    """The head that was written beside the log, if one was."""
    return load(beside(log_path)) if beside(log_path).exists() else []


def set_aside(log_path: Path, *, keep: bool) -> None:
    """Clear the way for a new log of this name. If the old one was only moved away, it still needs its head."""
    head = beside(log_path)
    if keep and head.exists():
        head.replace(head.with_name(f"{head.name}.previous"))
    head.unlink(missing_ok=True)


def in_state(path: Path) -> list[Seal]:
    from signalbox_state.snapshot import Snapshot

    return _in_checkpoints(shard.checkpoint for shard in Snapshot.load(path).shards)


def in_redis(settings: "Settings") -> list[Seal]:
    from signalbox.kafka import stored

    return _in_checkpoints(saved.checkpoint for saved in stored.checkpoints(settings))


def in_journal(settings: "Settings") -> list[Seal]:
    from signalbox.kafka import stored

    return _in_checkpoints(state.checkpoint() for state in stored.states(settings))


def lacking(latest: Mapping[int, Seal], heads: Iterable[Seal]) -> list[int]:
    """The shards that should have a head, by their latest seal in the log, and have none."""
    held = {head.shard for head in heads}
    return sorted(shard for shard, seal in latest.items() if seal.schema_version > 1 and shard not in held)


def noting(records: log.Hashed, latest: dict[int, Seal]) -> log.Hashed:
    """Pass the records on, and keep each shard's latest seal in `latest`."""
    for pair in records:
        if isinstance(record := pair[0], Seal):
            latest[record.shard] = record
        yield pair


def save(path: Path, seals: Iterable[Seal]) -> None:
    """Keep the latest seal of each shard."""
    latest = {seal.shard: seal for seal in sorted(seals, key=lambda seal: (seal.shard, seal.seq))}
    replace_file(path, b"".join(encode_json(in_own_version(seal)) + b"\n" for seal in latest.values()))


def _in_checkpoints(checkpoints: Iterable["Checkpoint"]) -> list[Seal]:
    return [seal for checkpoint in checkpoints if (seal := checkpoint.front.chain.seal) is not None]
