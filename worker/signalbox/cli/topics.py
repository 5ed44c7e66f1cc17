import click

from signalbox.cli import options


@click.group()
def command() -> None:
    """Manage the namespace's Kafka topics."""


@command.command()
@click.option("--partitions", type=click.IntRange(1, 1024), default=3, help="The number of shards. Each costs latency.")
@click.option("--replication-factor", type=click.IntRange(1), help="By default 3, if there are the brokers.")
@click.option("--reply-lanes", type=click.IntRange(1, 4096), default=64, help="About one for each client process.")
@options.connection
def create(partitions: int, replication_factor: int | None, reply_lanes: int, connect: options.Connect) -> None:
    """Create the topics that are missing, with the retention that recovery needs."""
    from signalbox.kafka import topics

    created = topics.create(connect(), partitions, replication_factor, reply_lanes)
    click.echo("\n".join(f"created {name}" for name in created) or "all topics exist")
