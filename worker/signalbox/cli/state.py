from pathlib import Path

import click

from signalbox.cli import options, output


@click.group()
def command() -> None:
    """Look at, back up and move what has been learned."""


@command.command()
@click.argument("file", type=options.EXISTING_FILE, required=False)
@options.as_json
@options.connection
def show(file: Path | None, as_json: bool, connect: options.Connect) -> None:
    """Show each shard's metric, trust region and counts, and the pools: from Redis, or from a state file."""
    from signalbox.report.overview import overview
    from signalbox_state.snapshot import Snapshot

    if file:
        checkpoints = [shard.checkpoint for shard in Snapshot.load(file).shards]
    else:
        from signalbox.kafka import stored

        if not (checkpoints := [saved.checkpoint for saved in stored.checkpoints(connect())]):
            raise click.UsageError(f"Redis has no state for namespace {connect().namespace}")
    view = overview(checkpoints)
    if as_json:
        return output.print_json(view)
    rows = [
        (
            str(s.shard),
            s.manifest[:8],
            f"{s.records:,}",
            f"{s.counts.get('requests', 0):,}",
            f"{s.counts.get('matched', 0):,}",
            f"{s.trust_region.radius:.3f}",
            f"{s.metric.steps:,}",
            "{:.3f} to {:.3f}".format(*s.metric.eigenvalue_range),
            ", ".join(s.out),
        )
        for s in view.shards
    ]
    output.print_table(
        (
            "shard",
            "manifest",
            "records",
            "requests",
            "matched signals",
            "trust radius",
            "metric steps",
            "eigenvalues",
            "out",
        ),
        rows,
    )
    if view.pools:
        click.echo()
        output.print_pools(view.pools)
    return None


@command.command()
@click.argument("file", type=options.NEW_FILE)
@options.connection
def export(file: Path, connect: options.Connect) -> None:
    """Write the namespace's state to a file. Running workers are not disturbed."""
    from signalbox.kafka import stored

    snapshot = stored.export(connect())
    snapshot.save(file)
    click.echo(f"exported {len(snapshot.shards)} shards to {file}")


@command.command("import")
@click.argument("file", type=options.EXISTING_FILE)
@options.connection
def import_(file: Path, connect: options.Connect) -> None:
    """Seed an unused namespace from a state file, on any number of shards."""
    from signalbox.kafka import stored
    from signalbox_state.snapshot import Snapshot

    click.echo(f"imported {file} into {stored.import_(connect(), Snapshot.load(file))} shards")
