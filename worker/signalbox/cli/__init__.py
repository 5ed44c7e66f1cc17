"""The `signalbox` command. Each subcommand is a module, which imports what it needs only when it runs."""

import gc
import os
import sys
from importlib import import_module

import click

from signalbox_schemas.errors import InvalidInput

COMMANDS = (
    "demo", "init", "check", "survey", "fit", "serve", "route", "replay", "evaluate", "audit", "topics", "worker",
    "publish", "lift", "state",
)  # fmt: skip


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="signalbox-router")
def signalbox() -> None:
    """Pick a language model for each request, and keep learning."""


for _name in COMMANDS:
    signalbox.add_command(import_module(f"{__name__}.{_name}").command, _name)


def main() -> None:
    """Exit 0 on success, 1 when a check fails, and 2 on bad input, with one line that names the cause."""
    # The matrices are small: BLAS threads would only spin, and take the broker's core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Batches make many short-lived objects and no cycles. At Python's default the collector takes a fifth of the time.
    gc.set_threshold(100_000)
    try:
        sys.exit(signalbox(standalone_mode=False, prog_name="signalbox"))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, InvalidInput, OSError) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"signalbox: {' '.join(cause.splitlines())}", err=True)
        sys.exit(2)
