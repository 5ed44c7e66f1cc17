"""Speed through each interface, beside the peers, as Markdown. docs/benchmarks.md has the method."""

import tempfile
from pathlib import Path

import click

from scripts import stack
from scripts.markdown import show
from scripts.speed import commands, gateways, library, streaming

PARTS = ("library", "growth", "commands", "gateway", "kafka", "soak")


@click.command()
@click.option(
    "--part",
    "parts",
    multiple=True,
    type=click.Choice(PARTS),
    default=PARTS[:-1],
    help="All but the soak, unless given.",
)
@click.option(
    "--history", type=click.Path(exists=True, path_type=Path), help="Use its prompts in place of simulated ones."
)
def main(parts: tuple[str, ...], history: Path | None) -> None:
    if "library" in parts:
        show("µs a request", ["mean", "p99", "p99.9"], library.beside_peers(history))
    if "growth" in parts:
        show("µs a request", ["in batches", "route and learn", "one at a time"], library.growth())
    if "commands" in parts:
        show("command", ["seconds", "µs an event", "peak MB"], commands.commands(history))
    if "gateway" in parts:
        show("gateway", gateways.HEADER, gateways.side_by_side(history))
    if {"kafka", "soak"} & set(parts):
        with stack.running() as services, tempfile.TemporaryDirectory() as folder:
            if "kafka" in parts:
                header = ["requests a second", "p50 ms at 1,000/s", "p99 ms", "peak MB"]
                show("one process", header, streaming.beside_peers(services, Path(folder), history))
            if "soak" in parts:
                header = [
                    "peak MB",
                    "Redis MB",
                    "start to ready, s",
                    "CPU µs a request",
                    "bytes a request",
                ]
                show("events", header, streaming.soak(services, Path(folder)))


if __name__ == "__main__":
    main()
