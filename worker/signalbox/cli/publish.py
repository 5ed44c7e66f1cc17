import time
from contextlib import suppress
from pathlib import Path

import click

from signalbox.cli import options, output


@click.command()
@options.manifest
@options.state
@click.option("--wait", type=click.FloatRange(0), default=10.0, help="Seconds to wait for every shard to confirm.")
@options.connection
def command(manifest: Path, state: Path | None, wait: float, connect: options.Connect) -> None:
    """Change the manifest, or install a refitted state, on all shards with no restart."""
    from signalbox.core.learning.refits import carried_over, covers_all
    from signalbox.history.price_list import unit_slips
    from signalbox.kafka import control, stored
    from signalbox.kafka.errors import Unreachable
    from signalbox.resharding import as_prior
    from signalbox_schemas.manifest import Manifest
    from signalbox_state.snapshot import Snapshot

    settings, new = connect(), Manifest.load(manifest)
    for slip in unit_slips(new):
        output.warn(f"warning: {slip}")
    prior = as_prior(Snapshot.load(state).states()) if state else None
    if prior is not None and not covers_all(prior, new) and (live := stored.states(settings)):
        prior = carried_over(as_prior(live), prior)
    position = control.publish(settings, new, prior)
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline:
        with suppress(Unreachable):
            saved = stored.checkpoints(settings)
            if saved and sum(each.position.control >= position for each in saved) == saved[0].checkpoint.shards:
                return click.echo(f"manifest {new.digest} is active on all {len(saved)} shards")
        time.sleep(0.1)
    return click.echo(
        f"manifest {new.digest} is published; not all shards have confirmed, and each will take it in when it next runs"
    )
