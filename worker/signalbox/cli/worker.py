from pathlib import Path
from typing import TYPE_CHECKING

import click

from signalbox.cli import options

if TYPE_CHECKING:
    from signalbox.core.chain import Signer


@click.command()
@options.manifest
@options.state
@options.signing_key
@click.option("--http-host", help="Overrides SIGNALBOX_HTTP_HOST, which is 127.0.0.1 unless set.")
@click.option("--http-port", type=int, help="Overrides SIGNALBOX_HTTP_PORT. 0 takes any free port.")
@options.connection
def command(
    manifest: Path,
    state: Path | None,
    signing_key: Path | None,
    http_host: str | None,
    http_port: int | None,
    connect: options.Connect,
) -> None:
    """Route requests from Kafka until stopped. The manifest and state only seed a new namespace."""
    import uvloop

    from signalbox import logs
    from signalbox.worker.process import Worker
    from signalbox.worker.tuning import tune
    from signalbox_schemas.manifest import Manifest
    from signalbox_state.snapshot import Snapshot

    settings = connect(signalbox_http_host=http_host, signalbox_http_port=http_port)
    worker = Worker(
        settings,
        Manifest.load(manifest),
        Snapshot.load(state).states() if state else [],
        _signer(signing_key) if signing_key else None,
    )
    logs.configure()
    tune()
    uvloop.run(worker.run())


def _signer(path: Path) -> "Signer":
    from signalbox.audit import keys  # It takes 10 MB, which a worker with no key is spared.

    return keys.signer(path)
