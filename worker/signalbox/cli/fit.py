from pathlib import Path

import click

from signalbox.cli import options, output


@click.command()
@click.argument("history", type=options.EXISTING_FILE)
@options.manifest
@click.option("--out", type=options.NEW_FILE, required=True, help="The state file to write.")
@options.layout
def command(history: Path, manifest: Path, out: Path, read: options.Read) -> None:
    """Learn from past requests, and write a state file."""
    from signalbox.core.blank import blank_state
    from signalbox.history.names import with_declared_names
    from signalbox.history.table import models_in
    from signalbox.offline.fitting.prior import fit_prior
    from signalbox_schemas.manifest import Manifest
    from signalbox_state.snapshot import Snapshot

    options.keep_apart([history, manifest], [out])
    declared = Manifest.load(manifest)
    with output.progress("Fitting", 1.2) as advance:
        rows = with_declared_names(read(history, declared.by_alias), declared)
        advance(0.2)
        prior = fit_prior(rows, declared, advance)
    Snapshot.of([blank_state(declared, prior)]).save(out)
    if others := [name for name in models_in(rows) if name not in declared.models]:
        output.warn(f"left out, as the manifest has them neither as models nor as `aliases`: {', '.join(others)}")
    if unrated := [name for name in declared.names if name not in prior.sums[0]]:
        output.warn(f"the history has no quality for {', '.join(unrated)}; that will be learned from signals")
    if declared.baseline is not None and not (prior.pairs and prior.pairs.count_with(declared.baseline.model)):
        output.warn("no row grades both the baseline and another model, so nothing will move until live grades come")
    click.echo(f"Fitted on {len(rows):,} rows: {out}, prior {prior.digest}")
