"""Options that several subcommands share."""

from pathlib import Path

import click

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

manifest = click.option("--manifest", type=EXISTING_FILE, required=True, help="The manifest, a TOML file.")
state = click.option("--state", type=EXISTING_FILE, help="A state file, from `fit` or `state export`.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
