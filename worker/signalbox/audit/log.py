"""An audit log, in a file or on Kafka, as a stream of typed records. Each shard's come in order."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from signalbox import files
from signalbox.audit.encoding import decode_record
from signalbox.audit.v1.upgrade import Charges
from signalbox_schemas.codec import Encoding
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import AuditRecord

if TYPE_CHECKING:
    from signalbox.kafka.settings import Settings

IN_FOLDER = "audit.msgpack.zst"
"""The log's name in a gateway's data folder, unless it has one that is not compressed."""

Hashed = Iterator[tuple[AuditRecord, bytes | None]]
"""Each record with the bytes that were hashed, or None where they must be encoded again."""


class Unreadable(InvalidInput):
    """A record cannot be decoded."""


def located(path: str | Path) -> Path:
    """A folder stands for the log inside it."""
    if not Path(path).is_dir():
        return Path(path)
    plain = Path(path, IN_FOLDER).with_suffix("")
    return plain if plain.exists() else Path(path, IN_FOLDER)


def format_of(path: Path) -> tuple[Encoding, str]:
    """How a log of this name is written, and the suffix of its compression.

    >>> format_of(Path("a.JSONL.gz")), format_of(Path("a.log"))
    (('json', '.gz'), ('msgpack', ''))
    """
    name = path.name.lower()
    compression = next(filter(name.endswith, (".gz", ".zst")), "")
    return "json" if name.removesuffix(compression).endswith(".jsonl") else "msgpack", compression


def read(path: str | Path) -> Iterator[AuditRecord]:
    """The records of a file, or of a gateway's data folder, as today's types whichever release wrote them."""
    return (record for record, _ in from_file(located(path)))


def read_kafka(settings: "Settings | None" = None, *, follow: bool = False) -> Iterator[AuditRecord]:
    """The committed records up to the present end or, with `follow`, for ever.

    Settings default to the environment's.
    """
    from signalbox.kafka.settings import Settings

    return (record for record, _ in from_kafka(settings or Settings.read(), follow=follow))


def from_file(path: Path) -> Hashed:
    charges, where = Charges(), f"{path}, record"
    for number, data, encoding in files.items(path):
        yield _decoded(data, encoding, charges, where, number), data if encoding == "msgpack" else None


def from_kafka(
    settings: "Settings", *, follow: bool = False, shard: int | None = None, last: int | None = None
) -> Hashed:
    """With `last`, start about that many offsets before each partition's end."""
    from signalbox.kafka.reading import reader

    with reader(settings, "audit") as topic:
        ends, charges = topic.ends(), Charges()
        starts = {
            n: start if last is None else max(start, ends[n] - last)
            for n, start in topic.beginnings().items()
            if shard in (None, n)
        }
        for message in topic.following(starts) if follow else topic.records(starts, ends):
            where = f"partition {message.partition}, offset"
            record = _decoded(message.value or b"", "msgpack", charges, where, message.offset)
            if record.shard != message.partition:
                raise Unreadable(f"{where} {message.offset}: it is a record of shard {record.shard}")
            yield record, message.value


def _decoded(data: bytes, encoding: Encoding, charges: Charges, where: str, number: int) -> AuditRecord:
    try:
        record = decode_record(data, encoding)
    except InvalidInput as error:
        raise Unreadable(f"{where} {number}: not an audit record: {error}") from None
    if record.schema_version == 1:
        charges.fill_in(record)
    return record
