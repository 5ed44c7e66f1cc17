from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

import click

from signalbox.cli import options, output

if TYPE_CHECKING:
    from signalbox_schemas.manifest import Manifest

SAMPLE = 100_000
USEFUL_E = (0.2, 1.5)


@click.command()
@click.argument("path", metavar="MANIFEST", type=options.EXISTING_FILE)
@click.option("--signals", type=options.EXISTING_FILE, help="A file of events, on which to try the lenses' units.")
@options.as_json
def command(path: Path, signals: Path | None, as_json: bool) -> None:
    """Check a manifest, and warn of what looks like a slip."""
    from signalbox.history.price_list import unit_slips
    from signalbox_schemas.manifest import Manifest

    manifest = Manifest.load(path)
    warnings = unit_slips(manifest) + _baseline_warnings(manifest)
    warnings += _lens_warnings(manifest, signals) if signals else []
    if as_json:
        return output.print_json({"digest": manifest.digest, "models": manifest.names, "warnings": warnings})
    for warning in warnings:
        output.warn(f"warning: {warning}")
    return click.echo(f"{path} is valid: {len(manifest.names)} models, digest {manifest.digest}")


def _baseline_warnings(manifest: "Manifest") -> list[str]:
    if (baseline := manifest.baseline) is None:
        return []
    warnings = []
    if not baseline.holdout:
        warnings.append("with `baseline.holdout` at 0 there is no control, so the report's intervals stay wide")
    if manifest.boundary.defer_to is not None or not manifest.exploration.enabled:
        warnings.append("`boundary.defer_to` and `exploration` apply only to requests that the baseline cannot take")
    return warnings


def _lens_warnings(manifest: "Manifest", path: Path) -> list[str]:
    from signalbox.core.learning.lenses import evidence
    from signalbox.offline.replay.sources import from_file
    from signalbox_schemas.events import Signal

    sizes, rejected = defaultdict[str, list[float]](list), list[str]()
    for event, *_ in islice(from_file(path, lambda _, line, why, __: rejected.append(f"line {line}: {why}")), SAMPLE):
        if isinstance(event, Signal) and event.lens in manifest.all_lenses:
            sizes[event.lens].append(abs(evidence(manifest.all_lenses[event.lens], event.terms or {}).e))
    warnings = [f"{len(rejected)} events in {path} are invalid; {rejected[0]}"] if rejected else []
    for name, seen in sorted(sizes.items()):
        # A lens that is mostly 0 is judged on the times that it speaks.
        typical = median([e for e in seen if e] or [0.0])
        if not USEFUL_E[0] <= typical <= USEFUL_E[1]:
            advice = (
                f"try unit = {manifest.all_lenses[name].unit * typical / 0.7:.3g}" if typical else "it says nothing"
            )
            warnings.append(
                f"lens {name!r} has a typical |e| of {typical:.3g}, outside {USEFUL_E[0]} to {USEFUL_E[1]}: {advice}"
            )
    return warnings if sizes else [*warnings, f"{path} has no signal for any lens of the manifest"]
