from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import click

from signalbox.cli import options, output


def moment(value: str) -> float:
    """Unix seconds, from those or from ISO 8601."""
    if value.replace(".", "", 1).isdigit():
        return float(value)
    parsed = datetime.fromisoformat(value)
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


@click.command()
@click.argument("events", nargs=-1, type=options.EXISTING_FILE)
@options.manifest
@click.option(
    "--audit", type=options.NEW_FILE, required=True, help="The log to write: JSON Lines if it ends in .jsonl."
)
@options.state
@click.option("--shards", type=click.IntRange(1, 1024), help="By default those of --state, or 1.")
@click.option("--batch-size", type=click.IntRange(1), default=1024)
@click.option("--rejects", type=options.NEW_FILE, help="Write invalid events here, with their line and reason.")
@click.option("--save-state", type=options.NEW_FILE, help="Write the final state, to resume from with --state.")
@click.option("--skip", type=click.IntRange(0), default=0, help="Pass over this many events first.")
@click.option("--limit", type=click.IntRange(0), help="Stop after this many events.")
@click.option("--kafka", is_flag=True, help="Read the namespace's input topics, in place of EVENTS.")
@click.option("--from-time", type=moment, help="With --kafka: Unix seconds or ISO 8601, in UTC unless it says.")
@click.option("--to-time", type=moment)
@click.option("--from-offset", type=click.IntRange(0), help="With --kafka: in each partition.")
@click.option("--to-offset", type=click.IntRange(0))
@options.signing_key
@options.as_json
@options.connection
def command(
    events: tuple[Path, ...],
    manifest: Path,
    audit: Path,
    state: Path | None,
    shards: int | None,
    batch_size: int,
    rejects: Path | None,
    save_state: Path | None,
    skip: int,
    limit: int | None,
    kafka: bool,
    signing_key: Path | None,
    as_json: bool,
    connect: options.Connect,
    **span: Any,
) -> None:
    """Backtest past events under a manifest. Several files are merged by time. Nothing live is touched."""
    from signalbox.audit import Writer, keys
    from signalbox.offline.replay import sources
    from signalbox.offline.replay.backtest import backtest
    from signalbox.offline.replay.rejects import Rejects
    from signalbox.resharding import seeded
    from signalbox_schemas.manifest import Manifest
    from signalbox_state.snapshot import Snapshot

    if bool(events) == kafka or (not kafka and any(bound is not None for bound in span.values())):
        raise click.UsageError("give either EVENTS, or --kafka with any range of time or offsets")
    options.keep_apart([*events, manifest, state, signing_key], [audit, rejects])
    options.keep_apart([*events, manifest, audit, rejects, signing_key], [save_state])
    saved = Snapshot.load(state).states() if state else []
    states = seeded(saved, Manifest.load(manifest), shards or len(saved) or 1)
    sign, start = (
        keys.signer(signing_key) if signing_key else None,
        0.0 if skip else max(max(each.clock.now, each.clock.last) for each in states),
    )
    with Rejects(rejects) as reject:
        if kafka:
            items = sources.from_kafka(connect(), sources.Span(**span), reject)
        else:
            items = sources.merged([sources.from_file(path, reject, start) for path in events])
        with Writer(audit, append=False) as log, output.progress("Replaying") as advance:
            summary = backtest(
                islice(items, skip, None if limit is None else skip + limit),
                states,
                log,
                reject,
                batch_size,
                sign,
                advance,
            )
    if save_state:
        Snapshot.of(states).save(save_state)
    if reject.count:
        where = f" in {rejects}" if rejects else ""
        output.warn(f"{reject.count:,} invalid events were set aside{where}; the first: {reject.first}")
    if as_json:
        return output.print_json(summary)
    output.print_table(("model", "requests"), [(model, f"{count:,}") for model, count in summary.models.items()])
    counts = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in summary.counts.items())
    return click.echo(f"\n{counts or 'No events'}; predicted cost ${summary.predicted_cost_usd:,.4f}")
