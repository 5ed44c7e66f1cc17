"""An audit log, in a file or on Kafka, as a stream of typed records. Each shard's come in order."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

from signalbox import files
from signalbox_schemas.codec import Encoding, decode, encode
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import AuditRecord

if TYPE_CHECKING:
    from signalbox.kafka.settings import Settings

Hashed = Iterator[tuple[AuditRecord, bytes | None]]
"""Each record with the bytes that were hashed, or None where they must be encoded again."""

_encode_lines = msgspec.json.Encoder().encode_lines


class Unreadable(InvalidInput):
    """A record cannot be decoded."""


class Writer:
    """Writes JSON Lines if the name ends in `.jsonl`, and msgpack if not."""

    def __init__(self, path: str | Path, *, append: bool = False) -> None:
        self._as_json = Path(path).suffix == ".jsonl"
        self._file = Path(path).open("ab" if append else "wb")  # noqa: SIM115

    def write(self, records: Sequence[AuditRecord], encoded: Iterable[bytes] | None = None) -> None:
        self._file.write(_encode_lines(records) if self._as_json else b"".join(encoded or map(encode, records)))

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read(path: str | Path) -> Iterator[AuditRecord]:
    return (record for record, _ in from_file(Path(path)))


def read_kafka(settings: "Settings | None" = None, *, follow: bool = False) -> Iterator[AuditRecord]:
    """The committed records up to the present end or, with `follow`, for ever.

    Settings default to the environment's.
    """
    from signalbox.kafka.settings import Settings

    return (record for record, _ in from_kafka(settings or Settings.read(), follow=follow))


def from_file(path: Path) -> Hashed:
    for number, data, encoding in files.items(path):
        yield _decoded(data, encoding, f"{path}, record", number), data if encoding == "msgpack" else None


def from_kafka(
    settings: "Settings", *, follow: bool = False, shard: int | None = None, last: int | None = None
) -> Hashed:
    """With `last`, start about that many offsets before each partition's end."""
    from signalbox.kafka.reading import reader

    with reader(settings, "audit") as topic:
        ends = topic.ends()
        starts = {
            n: start if last is None else max(start, ends[n] - last)
            for n, start in topic.beginnings().items()
            if shard in (None, n)
        }
        for message in topic.following(starts) if follow else topic.records(starts, ends):
            record = _decoded(message.value or b"", "msgpack", f"partition {message.partition}, offset", message.offset)
            if record.shard != message.partition:
                raise Unreadable(
                    f"partition {message.partition}, offset {message.offset}: it is a record of shard {record.shard}"
                )
            yield record, message.value


def _decoded(data: bytes, encoding: Encoding, where: str, number: int) -> AuditRecord:
    try:
        record: AuditRecord = decode(data, AuditRecord, encoding)
    except InvalidInput as error:
        raise Unreadable(f"{where} {number}: not an audit record: {error}") from None
    return record
