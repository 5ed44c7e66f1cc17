from pathlib import Path

import click

from signalbox.cli import options, output


@click.command()
@click.argument("history", type=options.EXISTING_FILE)
@click.option("--manifest", type=options.EXISTING_FILE, help="Without one, costs are learned from the history alone.")
@options.as_json
@options.html
@options.layout
def command(history: Path, manifest: Path | None, as_json: bool, html: Path | None, read: options.Read) -> None:
    """What would routing save? Fit on half of a history, and score the other half."""
    from signalbox.offline.evaluation.holdout import evaluate
    from signalbox_schemas.manifest import Manifest

    options.keep_apart([history, manifest], [html])
    declared = Manifest.load(manifest) if manifest else None
    with output.progress("Evaluating", 1) as advance:
        report = evaluate(read(history), declared, "Held-out evaluation", advance)
    output.print_report(report, as_json=as_json, html=html)
