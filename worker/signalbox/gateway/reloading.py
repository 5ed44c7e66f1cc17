"""Reads the manifest and the upstreams, and again whenever their files change."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from signalbox.gateway.calls.payload import AUTO
from signalbox.gateway.service import Catalogue, Service
from signalbox.gateway.upstreams import Upstreams
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest

POLL_S = 0.5

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Sources:
    manifest: Path
    upstreams: Path | str  # a file, or the base URL of the one upstream

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.manifest, self.upstreams) if isinstance(path, Path)]

    def read(self) -> Catalogue:
        manifest = read_manifest(self.manifest)
        if isinstance(self.upstreams, Path):
            return Catalogue(manifest, Upstreams.load(self.upstreams, manifest))
        return Catalogue(manifest, Upstreams.at(self.upstreams))


def read_manifest(path: Path) -> Manifest:
    manifest = Manifest.load(path)
    if AUTO in manifest.by_alias:
        raise InvalidInput(f'{path}: no model may be called "{AUTO}", which asks the gateway to choose')
    return manifest


def version_of(paths: Sequence[Path]) -> list[tuple[int, int, int]] | None:
    """It changes when a file is edited or replaced, as Kubernetes replaces a ConfigMap's."""
    with suppress(OSError):
        return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, paths)]
    return None


async def follow(paths: Sequence[Path], on_change: Callable[[], None], loaded: object) -> None:
    """Reload once a change has stood for one poll. Half of a file can be a valid manifest with fewer limits."""
    seen = loaded
    while True:
        await asyncio.sleep(POLL_S)
        before, seen = seen, version_of(paths)
        if seen == before != loaded:
            loaded = seen
            on_change()


def reload(sources: Sources, service: Service) -> None:
    try:
        service.reload(sources.read())
    except (InvalidInput, OSError) as error:
        service.metrics.reloads.labels("refused").inc()
        log.error("the change was refused, and the last good settings stay", error=str(error))
    else:
        service.metrics.reloads.labels("applied").inc()
        log.info("reloaded", manifest=service.catalogue.manifest.digest)
