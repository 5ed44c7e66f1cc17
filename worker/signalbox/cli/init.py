from pathlib import Path
from typing import Any

import click

from signalbox.cli import options, output

EXAMPLES: dict[str, dict[str, Any]] = {
    "small": {"input_usd_per_mtok": 0.15, "output_usd_per_mtok": 0.6},
    "large": {"input_usd_per_mtok": 2.5, "output_usd_per_mtok": 10.0, "capabilities": ["tools", "vision"]},
}
NO_PRICES = "# input_usd_per_mtok =    dollars for a million tokens\n# output_usd_per_mtok =\n"
OBJECTIVE = """\
seed = 0

[objective]
lambda = 0.1  # the quality that you would give up to save one unit of cost or latency
cost_unit_usd = {unit:.3g}
latency_unit_s = 10.0  # inf: ignore latency
"""
MAX_UNNAMED = 32


@click.command()
@click.option(
    "--from", "history", type=options.EXISTING_FILE, help="Take the models and the cost unit from this history."
)
@click.option("--prices", type=options.EXISTING_FILE, help="LiteLLM's model_prices_and_context_window.json.")
@click.option("--model", "models", multiple=True, help="A model to declare.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="signalbox.toml", help="With -, only print it."
)
@options.layout
def command(history: Path | None, prices: Path | None, models: tuple[str, ...], out: Path, read: options.Read) -> None:
    """Write a first manifest, and print it."""
    import tomli_w

    from signalbox.history.price_list import PriceList, unit_slips
    from signalbox_schemas.manifest import Manifest, Objective

    if str(out) != "-" and out.exists() and out.stat().st_size:
        raise click.UsageError(f"{out} exists: choose another --out")
    names, unit = list(models), None
    if history:
        from signalbox.history.table import cost_unit, models_in

        rows = read(history)
        names, unit = names or models_in(rows), cost_unit(rows)
        if not names:
            raise click.UsageError(f"{history} names no model: name them with --model")
    tables: dict[str, dict[str, Any]] = {name: {} for name in names}
    if prices:
        listed = PriceList(prices)
        if not names and len(listed.names) > MAX_UNNAMED:
            raise click.UsageError(f"{prices} lists {len(listed.names)} models: name yours with --model or --from")
        tables = {name: listed.model(name) for name in names or listed.names}
        for note in listed.notes + unit_slips(Manifest.from_mapping({"models": tables})):
            output.warn(note)
    elif names:
        output.warn("prices are never guessed: fill them in, or pass --prices")

    text = OBJECTIVE.format(unit=unit or Objective().cost_unit_usd)
    if not tables:
        text, tables = f"{text}\n# Two examples. Put your own models and prices in their place.", EXAMPLES
    for name, table in tables.items():
        text += "\n" + tomli_w.dumps({"models": {name: table}}) + ("" if table else NO_PRICES)
    if str(out) != "-":
        out.write_text(text, encoding="utf-8")
        output.warn(f"wrote {out}")
    click.echo(text, nl=False)
