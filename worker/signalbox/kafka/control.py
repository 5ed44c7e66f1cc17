"""The active manifest as part of the stream. NS.control has one partition, so all shards see changes in one order."""

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import structlog
from msgspec import Struct

from signalbox.kafka import reading, sizes, topics, writing
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.settings import Settings
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_state import journal
from signalbox_state.journal import Published
from signalbox_state.packing import unpack
from signalbox_state.prior import Prior

ANCHOR_BYTES = 2**17
"""Room for what an anchor holds beside the manifest."""

log = structlog.get_logger()


class Latest(Struct, frozen=True):
    """The newest manifest and the newest prior, each with the control position just past it."""

    manifest: Manifest | None = None
    position: int = 0
    prior: Prior | None = None
    prior_position: int = 0


def publish(settings: Settings, manifest: Manifest, prior: Prior | None) -> int:
    """Return the control position that a shard has reached once it has taken this in."""
    size, limit = len(manifest.text.encode()), topics.limits(settings)["audit"]
    if size > sizes.room(limit) - ANCHOR_BYTES:  # An anchor that the broker refused would stop every shard.
        raise InvalidInput(f"the manifest's {size} bytes are too many for the audit topic's max.message.bytes, {limit}")
    frames = journal.frames(Published(manifest.text, prior))
    return 1 + writing.write_whole(settings, "control", [(0, *frame) for frame in frames])


def published(
    records: Iterable[Any], refused: Callable[..., object] = lambda **_: None
) -> Iterable[tuple[int, Manifest, Prior | None]]:
    """What is invalid is passed over, so the old manifest stays."""
    for offset, data in journal.joined((record.offset, record.key, record.value or b"") for record in records):
        try:
            message: Published = unpack(data, Published)
            yield offset + 1, Manifest.stored(message.manifest_toml), message.prior
        except InvalidInput as error:
            refused(offset=offset, reason=str(error))


def priors(settings: Settings) -> list[Prior]:
    with reading.reader(settings, "control") as topic:
        return [prior for *_, prior in published(topic.everything()) if prior]


class Follower:
    def __init__(self, settings: Settings) -> None:
        self.latest = Latest()
        self._settings, self._next = settings, 0

    def catch_up(self, topic: reading.Reader) -> None:
        ends, latest, refused = topic.ends(), self.latest, partial(log.error, "published manifest refused")
        for position, manifest, prior in published(topic.records({0: self._next}, ends), refused):
            latest = Latest(
                manifest, position, *((prior, position) if prior else (latest.prior, latest.prior_position))
            )
        self.latest, self._next = latest, ends[0]

    def follow(self, caught_up: threading.Event, stop: threading.Event) -> None:
        """Runs in a thread of its own."""
        while not stop.is_set():
            try:
                with reading.reader(self._settings, "control") as topic:
                    while not stop.is_set():
                        self.catch_up(topic)
                        caught_up.set()
                        stop.wait(0.25)
            except (Unreachable, InvalidInput) as error:
                log.warning("cannot read published manifests", error=str(error))
                stop.wait(1)
