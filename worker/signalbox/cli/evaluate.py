from pathlib import Path

import click

from signalbox.cli import options, output


@click.command()
@click.argument("history", type=options.EXISTING_FILE)
@click.option("--manifest", type=options.EXISTING_FILE, help="Without one, costs are learned from the history alone.")
@click.option("--model", "models", multiple=True, help="A model to compare. By default, all of them.")
@options.as_json
@options.html
@options.layout
def command(
    history: Path, manifest: Path | None, models: tuple[str, ...], as_json: bool, html: Path | None, read: options.Read
) -> None:
    """What would routing save? Fit on half of a history, and score the other half."""
    from signalbox.history.names import with_only
    from signalbox.offline.evaluation.holdout import evaluate
    from signalbox_schemas.manifest import Manifest

    options.keep_apart([history, manifest], [html])
    if manifest and models:
        raise click.UsageError("give --manifest or --model, not both: a manifest names the models itself")
    declared = Manifest.load(manifest) if manifest else None
    with output.progress("Evaluating", 1) as advance:
        rows = read(history, declared.by_alias if declared else models)
        report = evaluate(with_only(rows, models) if models else rows, declared, "Held-out evaluation", advance)
    output.print_report(report, as_json=as_json, html=html)
