"""Options that several subcommands share."""

import re
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from signalbox.cli import output

if TYPE_CHECKING:
    from signalbox.kafka.settings import Settings
    from signalbox_schemas.events import HistoryRow

Connect = Callable[..., "Settings"]
Read = Callable[[Path, Iterable[str]], list["HistoryRow"]]
"""Takes a history file, and the names that are known to be models'."""

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

manifest = click.option("--manifest", type=EXISTING_FILE, required=True, help="The manifest, a TOML file.")
state = click.option("--state", type=EXISTING_FILE, help="A state file, from `fit` or `state export`.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
html = click.option("--html", type=NEW_FILE, help="Also write a self-contained page with plots.")
signing_key = click.option(
    "--signing-key",
    type=EXISTING_FILE,
    envvar="SIGNALBOX_SIGNING_KEY",
    help="Seal the audit log with this private key.",
)

Command = Callable[..., Any]


def connection(command: Command) -> Command:
    """Gives the command `connect`, which returns the settings: these flags, over the environment."""

    @click.option("--bootstrap-servers", help="Overrides KAFKA_BOOTSTRAP_SERVERS.")
    @click.option("--redis-url", help="Overrides REDIS_URL.")
    @click.option("--namespace", help="Overrides SIGNALBOX_NAMESPACE.")
    @wraps(command)
    def connected(bootstrap_servers: str | None, redis_url: str | None, namespace: str | None, **others: Any) -> Any:
        def connect(**more: Any) -> Any:
            from signalbox.kafka.settings import Settings

            return Settings.read(
                kafka_bootstrap_servers=bootstrap_servers, redis_url=redis_url, signalbox_namespace=namespace, **more
            )

        return command(connect=connect, **others)

    return connected


def layout(command: Command) -> Command:
    """Gives the command `read`, which reads a file under these options: as a history, or with another reader."""

    @click.option(
        "--column", multiple=True, metavar="FIELD=NAME", help="The column that holds a field, as in prompt=question."
    )
    @click.option("--ignore", multiple=True, metavar="NAME", help="A column to pass over.")
    @click.option("--scale", default="0-1", metavar="LOW-HIGH", callback=_scale, help="The worst and the best score.")
    @click.option("--sheet", metavar="NAME", help="Of a workbook in which several sheets have prompts.")
    @click.option("--encoding", help="Of a file that is neither UTF-8 nor UTF-16, as in cp1252.")
    @wraps(command)
    def laid_out(
        column: tuple[str, ...],
        ignore: tuple[str, ...],
        scale: tuple[float, float],
        sheet: str | None,
        encoding: str | None,
        **others: Any,
    ) -> Any:
        def read(path: Path, models: Iterable[str], reader: Callable[..., Any] | None = None) -> Any:
            from signalbox.history import Layout, read_history

            columns = dict(pair.partition("=")[::2] for pair in column)
            given = Layout(
                columns=columns, ignore=ignore, encoding=encoding, models=tuple(models), scale=scale, sheet=sheet
            )
            return (reader or read_history)(path, given, output.warn)

        return command(read=read, **others)

    return laid_out


def _scale(_context: click.Context, _option: click.Parameter, text: str) -> tuple[float, float]:
    number = r"(-?\d+(?:\.\d+)?)"
    if not (ends := re.fullmatch(rf"{number}(?:-|:|\.\.){number}", text)):
        raise click.BadParameter("give the worst and the best score, as in 1-10")
    return float(ends[1]), float(ends[2])


def keep_apart(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse to write over a file that is being read, or twice to one file."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise click.UsageError(f"{path} would be written over: give the output another name")
        taken.add(path.resolve())
