import uuid

import click

from signalbox.cli import options


@click.command()
@click.argument("model")
@click.option("--tenant", help="Lift only this tenant's own wait.")
@options.connection
def command(model: str, tenant: str | None, connect: options.Connect) -> None:
    """End MODEL's outage now, on all shards, however long its provider asked to wait. With '*', end every model's."""
    from signalbox.client import Client
    from signalbox.kafka import stored
    from signalbox_schemas.events import NO_MODEL
    from signalbox_schemas.manifest import Manifest

    settings = connect()
    known = {
        name
        for saved in stored.checkpoints(settings)[:1]
        for name in Manifest.stored(saved.checkpoint.manifest_toml).by_alias
    }
    if known and model not in {*known, NO_MODEL}:
        raise click.UsageError(f"the active manifest has no model {model!r}")
    with Client(settings) as client:
        client.observe({"id": f"lift-{uuid.uuid4()}", "model": model, "tenant": tenant, "notice": "lift"})
    click.echo(f"told the workers to lift the outage of {model}")
