"""Copying a log to a file that still verifies."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from signalbox.audit import heads as head_files
from signalbox.audit.encoding import hashed_bytes
from signalbox.audit.log import Hashed
from signalbox.audit.writer import Writer
from signalbox_schemas.records import Seal

BATCH = 256


def copy_log(records: Hashed, out: Path, kind: str | None, heads: Sequence[Seal] | None) -> None:
    """The source's `heads` go with the copy, so that copying a log which was cut back does not make it verify.

    A copy gets a head for each shard that had one. With None, the source needed no head, and the copy gets its own.
    """
    wanted = (pair for pair in records if kind in (None, pair[0].__struct_config__.tag))
    first = list(islice(wanted, 1))  # A source that cannot be read must not cost the user an earlier copy.
    rest = chain(first, wanted)
    writer = Writer(out, append=False)
    try:
        with writer:
            while batch := list(islice(rest, BATCH)):
                writer.write([record for record, _ in batch], [data or hashed_bytes(record) for record, data in batch])
    finally:  # Part of a copy must not keep the head that the Writer gave it either.
        if heads is not None:
            _pass_on(heads, out)


def _pass_on(heads: Sequence[Seal], out: Path) -> None:
    held = {head.shard for head in heads}
    own = [seal for seal in head_files.of_log(out) if seal.shard in held]
    head_files.set_aside(out, keep=False)
    if heads:
        head_files.save(head_files.beside(out), [*own, *heads])
