"""Where an `audit` command reads its log."""

from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from signalbox.cli import options, output
from signalbox_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from signalbox.audit.log import Hashed
    from signalbox.kafka.settings import Settings
    from signalbox_schemas.records import AuditRecord, Seal


class Source(NamedTuple):
    """A file, or else the audit topic."""

    path: Path | None
    connect: Callable[[], "Settings"]

    def hashed(self, **kafka_options: Any) -> "Hashed":
        from signalbox.audit import log

        return log.from_file(self.path) if self.path else log.from_kafka(self.connect(), **kafka_options)

    def shown(self) -> "Hashed":
        with output.progress("Reading records") as advance:
            for count, pair in enumerate(self.hashed(), 1):
                if not count % 1024:
                    advance(1024)
                yield pair

    def records(self) -> Iterator["AuditRecord"]:
        from signalbox.audit.soundness import sound

        return sound(self.shown())

    def heads(self) -> list["Seal"] | None:
        """The signed head that is at hand: beside the file, or in the namespace's Redis or journal.

        None if the log is a topic and Redis cannot be read, since an auditor need not have access to it.
        """
        from signalbox.audit import heads

        if self.path:
            return heads.of_log(self.path)
        from signalbox.kafka.errors import Unreachable
        from signalbox.kafka.reading import reader

        try:
            in_redis = heads.in_redis(self.connect())
        except (Unreachable, InvalidInput) as error:
            output.warn(f"no signed head could be read from Redis, so a log that was cut back may pass: {error}")
            return None
        with reader(self.connect(), "audit") as topic:
            is_whole = len(in_redis) == len(topic.partitions)
        return in_redis if is_whole else in_redis + heads.in_journal(self.connect())


def source(command: options.Command) -> options.Command:
    @click.argument("file", type=click.Path(exists=True, path_type=Path), required=False)
    @click.option("--kafka", is_flag=True, help="Read the namespace's audit topic, in place of FILE.")
    @options.connection
    @wraps(command)
    def sourced(file: Path | None, kafka: bool, connect: options.Connect, **others: Any) -> Any:
        from signalbox.audit.log import located

        if bool(file) == kafka:
            raise click.UsageError("give either FILE or --kafka")
        return command(log=Source(file and located(file), connect), **others)

    return sourced
