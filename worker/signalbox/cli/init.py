from pathlib import Path

import click

from signalbox.cli import options, output

MAX_UNNAMED = 32


@click.command()
@click.option(
    "--from", "source", type=options.EXISTING_FILE, help="Take the models from a history, or LiteLLM's config.yaml."
)
@click.option("--prices", type=options.EXISTING_FILE, help="LiteLLM's model_prices_and_context_window.json.")
@click.option("--model", "models", multiple=True, help="A model to declare. With --from, only these are.")
@click.option("--baseline", help="The model that you use today. Routing then keeps close to its quality.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="signalbox.toml", help="With -, only print it."
)
@options.layout
def command(
    source: Path | None,
    prices: Path | None,
    models: tuple[str, ...],
    baseline: str | None,
    out: Path,
    read: options.Read,
) -> None:
    """Write a first manifest, and print it."""
    from signalbox.history import draft, proxy_config
    from signalbox.history.price_list import PriceList

    if str(out) != "-" and out.exists() and out.stat().st_size:
        raise click.UsageError(f"{out} exists: choose another --out")
    listed = PriceList(prices) if prices else None
    if baseline is not None and baseline not in models and (models or not (source or prices)):
        models = baseline, *models
    if source and source.suffix.lower() in (".yaml", ".yml"):
        tables = proxy_config.tables_of(source, listed, models, output.warn)
    elif source and not models:
        if not (tables := draft.tables_for(read(source, ()), listed)):
            raise click.UsageError(f"{source} names no model: name them with --model")
    elif listed:
        if not models and not 0 < len(listed.names) <= MAX_UNNAMED:
            raise click.UsageError(f"{prices} lists {len(listed.names)} chat models: name yours with --model or --from")
        tables = {name: listed.model(name) for name in models or listed.names}
    else:
        tables = {name: {} for name in models}
    for note in listed.notes if listed else ():
        output.warn(note)
    text = draft.manifest_text(tables, output.warn, baseline)
    if str(out) != "-":
        out.write_text(text, encoding="utf-8")
        output.warn(f"wrote {out}")
    click.echo(text.encode(), nl=False)  # TOML is UTF-8, whatever the terminal's encoding.
