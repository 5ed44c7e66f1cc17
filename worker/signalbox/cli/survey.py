import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from signalbox.cli import options, output

if TYPE_CHECKING:
    from signalbox_schemas.manifest import Manifest

say = partial(click.echo, err=True)


@click.command()
@click.argument("prompts", type=options.EXISTING_FILE)
@options.manifest
@click.option("--upstream", metavar="URL", help="The base URL that serves every model, as OpenAI's SDK takes it.")
@click.option("--upstreams", type=options.EXISTING_FILE, help="A TOML file that gives each model its own upstream.")
@click.option("--max-usd", type=float, required=True, help="The most to spend, over all runs with this --out.")
@click.option("--out", type=options.NEW_FILE, required=True, help="The history to write, as JSON Lines.")
@click.option("--grader", metavar="URL", help="Your own URL, which gives an answer's quality.")
@click.option("--judge", metavar="MODEL", help="A model of the manifest that grades the answers.")
@click.option("--limit", type=click.IntRange(min=1), help="Ask only a sample of this many prompts.")
@click.option(
    "--max-tokens", type=click.IntRange(1, 10**7), default=4096, help="For an answer whose request sets no limit."
)
@click.option("--concurrency", type=click.IntRange(1, 256), default=8, help="How many prompts are open at once.")
@click.option("--ask-again", is_flag=True, help="Pay again for answers that were lost or cut short.")
@click.option("--dry-run", is_flag=True, help="Only say what it would cost.")
@options.as_json
@options.html
@options.layout
def command(
    prompts: Path,
    manifest: Path,
    upstream: str | None,
    upstreams: Path | None,
    max_usd: float,
    out: Path,
    grader: str | None,
    judge: str | None,
    limit: int | None,
    max_tokens: int,
    concurrency: int,
    ask_again: bool,
    dry_run: bool,
    as_json: bool,
    html: Path | None,
    read: Callable[..., Any],
) -> None:
    """Ask every model some real prompts, have the answers graded, and say what routing would save."""
    from signalbox.gateway.upstreams import Upstreams, grader_at
    from signalbox.survey.conducting import conduct
    from signalbox.survey.journal import journal_of
    from signalbox.survey.limits import Ending
    from signalbox.survey.prompts import read_prompts
    from signalbox.survey.run import Options
    from signalbox_schemas.manifest import Manifest

    if (upstream is None) == (upstreams is None):
        raise click.UsageError("give either --upstream URL or --upstreams FILE")
    if grader is not None and judge is not None:
        raise click.UsageError("give --grader or --judge, not both")
    if not 0 <= max_usd < math.inf:
        raise click.UsageError("--max-usd must be a number of dollars, such as 20")
    options.keep_apart([prompts, manifest, upstreams], [out, journal_of(out), html])
    declared = Manifest.load(manifest)
    if judge is not None and judge not in declared.by_alias:
        raise click.UsageError(f"--judge must be a model of the manifest: {', '.join(declared.names)}")
    chosen = Options(
        manifest=declared,
        upstreams=Upstreams.load(upstreams, declared) if upstreams else Upstreams.at(upstream or ""),
        out=out,
        max_usd=max_usd,
        max_tokens=max_tokens,
        concurrency=concurrency,
        grader=None if grader is None else grader_at(grader),
        judge=judge and declared.by_alias[judge],
        asks_again=ask_again,
    )
    ending = conduct(read(prompts, declared.by_alias, read_prompts), chosen, say, limit=limit, is_dry_run=dry_run)
    if ending is Ending.INTERRUPTED:
        raise click.Abort
    if not dry_run:
        _print_saving(out, declared, as_json=as_json, html=html)


def _print_saving(history: Path, manifest: "Manifest", *, as_json: bool, html: Path | None) -> None:
    from signalbox.history import read_history
    from signalbox.offline.evaluation.holdout import evaluate
    from signalbox_schemas.errors import InvalidInput

    rows = read_history(history)
    graded = [outcome for row in rows for outcome in row.outcomes.values() if outcome.quality is not None]
    if not graded:
        return say(
            "With no grades it cannot say what you would save. Add --grader or --judge: no answer is asked again."
        )
    try:
        with output.progress("Evaluating", 1) as advance:
            report = evaluate(rows, manifest, "Survey", advance)
    except InvalidInput as error:  # The survey has done its work, and its history can grow.
        return say(f"It cannot yet say what you would save: {str(error).partition('. ')[0]}.")
    return output.print_report(report, as_json=as_json, html=html)
