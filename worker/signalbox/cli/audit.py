from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from signalbox.cli import options, output
from signalbox.cli.log_source import Source, source
from signalbox_schemas.errors import InvalidInput

if TYPE_CHECKING:
    from signalbox_schemas.records import AuditRecord, Seal


@click.group()
def command() -> None:
    """Check and read audit logs. FILE is a log, or a gateway's data folder."""


@command.command()
@source
@click.option(
    "--key",
    "key_files",
    type=options.EXISTING_FILE,
    multiple=True,
    help="A public key. Give each that has sealed the log.",
)
@click.option(
    "--head",
    "head_files",
    type=options.EXISTING_FILE,
    multiple=True,
    help="A signed head that the log must reach. With --key, the one beside FILE or in Redis is used too.",
)
@click.option("--state", type=options.EXISTING_FILE, help="A state file whose signed head the log must reach.")
@click.option("--save-head", type=options.NEW_FILE, help="Like --head, and then write the log's new head there.")
@click.option("--no-head", is_flag=True, help="Pass a sealed log that has lost its head, and so may have been cut.")
@options.as_json
def verify(
    log: Source,
    key_files: tuple[Path, ...],
    head_files: tuple[Path, ...],
    state: Path | None,
    save_head: Path | None,
    no_head: bool,
    as_json: bool,
) -> int:
    """Check the chains and seals, and derive every decision again."""
    from signalbox.audit import heads, keys
    from signalbox.audit.verify import Fault, verify
    from signalbox.cli.verdicts import print_verdict

    options.keep_apart([log.path, state, *key_files], [save_head])
    trusted = {keys.public_key(path) for path in key_files}
    # Heads are read before the log, because a live log is ahead of any head that was written earlier.
    if save_head and save_head.exists():  # It must only move forward.
        head_files += (save_head,)
    known = [seal for path in head_files for seal in heads.load(path)]
    known += heads.in_state(state) if state else []
    at_hand = log.heads() if trusted else None
    known += at_hand or []
    latest: dict[int, Seal] = {}
    verdict = verify(heads.noting(log.shown(), latest), trusted, known)
    if verdict.ok and at_hand is not None and not no_head and (headless := heads.lacking(latest, known)):
        place = heads.beside(log.path) if log.path else "Redis"
        reason = (
            f"its signed head is missing from {place}, so it may have been cut back to an earlier seal. "
            "Give a head with --head or --state, or check all but its end with --no-head"
        )
        verdict.ok, verdict.fault = False, Fault(reason=reason, shard=headless[0])
    if save_head and verdict.ok:
        if not latest:
            raise click.UsageError("the log has no seal, so it has no head to save")
        heads.save(save_head, latest.values())
    if as_json:
        output.print_json(verdict)
    else:
        print_verdict(verdict, has_key=bool(trusted))
    return int(not verdict.ok)


@command.command()
@click.argument("request_id")
@source
@options.as_json
def explain(request_id: str, log: Source, as_json: bool) -> None:
    """Say why a request got its model, and what then happened."""
    from msgspec.structs import asdict

    from signalbox.audit.story import Story

    story = Story.of(request_id, log.records())
    if story.certificate is None and (as_json or not story.signals):
        raise click.UsageError(f"the log has no certificate for {request_id!r}")
    if as_json and story.certificate is not None:
        fields = {"kind": "certificate"} | asdict(story.certificate)
        return output.print_json(fields | {"signals": story.signals, "steps": story.steps})
    return output.print_explanation(story)


@command.command()
@source
@click.option("--by-hour", is_flag=True, help="A row for each of the last 48 hours of event time.")
@options.as_json
def pool(log: Source, by_hour: bool, as_json: bool) -> None:
    """Pool the lens evidence. The same signals give the same bytes, in any order and on any number of shards."""
    from signalbox.audit.pooling import pools_in, rows_of

    rows = rows_of(pools_in(log.records()), by_hour=by_hour)
    (output.print_json if as_json else output.print_pools)(rows)


@command.command()
@source
@options.as_json
@options.html
def report(log: Source, as_json: bool, html: Path | None) -> None:
    """Report quality, cost, control and pools, as far as a live log allows."""
    from signalbox.report.live import live_report

    options.keep_apart([log.path], [html])
    output.print_report(live_report(log.records()), as_json=as_json, html=html)


@command.command("what-if")
@source
@options.manifest
@options.as_json
def what_if(log: Source, manifest: Path, as_json: bool) -> None:
    """Estimate what another manifest would have got, from the logged propensities."""
    from signalbox.audit.what_if import what_if
    from signalbox.report.summary import between, number
    from signalbox_schemas.manifest import Manifest

    result = what_if(log.records(), Manifest.load(manifest))
    if as_json:
        return output.print_json(result)
    rows = [
        (
            name,
            number(m.logged, ".4g"),
            *(between(e, ".4g") if e else "-" for e in (m.self_normalised, m.doubly_robust)),
            f"{m.effective_sample_size:,.0f}",
        )
        for name, m in result.measures.items()
    ]
    output.print_table(("", "logged", "self-normalised", "doubly robust", "effective sample"), rows)
    click.echo(
        f"\nOf {result.requests:,} requests it agrees on {result.agreement:.1%} and refuses {result.refused:.1%}."
    )
    for name, measure in result.measures.items():
        if measure.unsupported:
            click.echo(f"The log cannot support an estimate of {name}: {measure.unsupported}.")
    return None


@command.command()
@source
@click.option(
    "--out",
    type=options.NEW_FILE,
    required=True,
    help="A .jsonl or .msgpack file, with or without .gz or .zst; or a .csv or .parquet file.",
)
@click.option(
    "--kind",
    type=click.Choice(["certificate", "signal", "match", "contrast", "step", "update"]),
    help="A table holds one kind: certificates unless given.",
)
def export(log: Source, out: Path, kind: str | None) -> None:
    """Copy the log to a file that still verifies, or flatten it to a table."""
    options.keep_apart([log.path], [out])
    if out.suffix in (".csv", ".parquet"):
        from signalbox.audit.export import write_table

        write_table(log.records(), kind or "certificate", out, as_csv=out.suffix == ".csv")
    elif out.name.removesuffix(".gz").removesuffix(".zst").endswith((".jsonl", ".msgpack")):
        from signalbox.audit.copying import copy_log

        copy_log(log.shown(), out, kind, heads=[] if kind else log.heads())
    else:
        raise click.UsageError("--out must end in .jsonl, .msgpack, .csv or .parquet")


@command.command()
@source
@click.option("-n", "--lines", type=click.IntRange(0), default=10, help="How many past records to show.")
@click.option("-f", "--follow", is_flag=True, help="With --kafka: go on as records come.")
@options.as_json
def tail(log: Source, lines: int, follow: bool, as_json: bool) -> None:
    """Show the latest records, one a line."""
    from signalbox.audit.explain import in_brief
    from signalbox_schemas.codec import encode_json

    if follow and log.path:
        raise click.UsageError("--follow needs --kafka")
    # Commit markers take offsets too, so read back further than is shown.
    records: Iterable[AuditRecord] = (
        record for record, _ in log.hashed(follow=follow, last=lines if follow else 3 * lines + 3)
    )
    if not follow:
        records = deque(records if log.path else sorted(records, key=lambda record: record.ts), lines)
    for record in records:
        click.echo(encode_json(record) if as_json else in_brief(record))


@command.command()
@source
@click.option("--events", type=options.EXISTING_FILE, help="With FILE: the events that were replayed.")
@click.option("--state", type=options.EXISTING_FILE, help="The state file that the run started from, if any.")
@click.option(
    "--published",
    type=options.EXISTING_FILE,
    multiple=True,
    help="A state that was published, if the control topic has lost it.",
)
@options.as_json
def reproduce(log: Source, events: Path | None, state: Path | None, published: tuple[Path, ...], as_json: bool) -> int:
    """Run the logged run again from its requests, and report any decision that differs."""
    from signalbox.audit.soundness import sound
    from signalbox.offline.replay.reproduce import reproduce
    from signalbox.offline.replay.sources import RequestsByOffset
    from signalbox.resharding import as_prior
    from signalbox_state.snapshot import Snapshot

    for record, _ in islice(log.hashed(), 1):  # Say that a log is too old before asking for what it would need.
        _check_reproducible(record)
    priors = [as_prior(Snapshot.load(path).states()) for path in published]
    if events:
        requests = RequestsByOffset.in_file(events)
    elif log.path:
        raise click.UsageError("a log holds no prompts: give the events with --events")
    else:
        from signalbox.kafka import control

        requests = RequestsByOffset.in_kafka(log.connect())
        priors += control.priors(log.connect())

    def records(shard: int | None) -> Iterator["AuditRecord"]:
        for record in sound(log.hashed(shard=shard)):
            _check_reproducible(record)
            if shard in (None, record.shard):
                yield record

    with output.progress("Reproducing"):
        result = reproduce(records, requests, Snapshot.load(state).states() if state else [], priors)
    if as_json:
        output.print_json(result)
    else:
        for d in result.first_differences:
            click.echo(f"shard {d.shard}, record {d.seq}, request {d.request_id!r}: {d.logged}, now {d.reproduced}")
        click.echo(f"{result.decisions:,} decisions reproduced; {result.differing:,} differ.")
    return int(result.differing > 0)


def _check_reproducible(record: "AuditRecord") -> None:
    from signalbox_schemas.records import Anchor

    if record.schema_version == 1:
        raise InvalidInput(
            "this log holds records of format version 1, and only the release that wrote them, signalbox-router "
            "0.1.0, can reproduce them. The other audit commands, `verify` among them, read it"
        )
    if isinstance(record, Anchor) and record.restored_at is not None:
        raise InvalidInput(
            f"at record {record.seq} the log goes on from another state, so it is not one run and cannot be reproduced"
        )


@command.command()
@click.argument("path", type=options.NEW_FILE)
def keygen(path: Path) -> None:
    """Make a signing key, PATH, and its public key, PATH.pub."""
    from signalbox.audit import keys

    click.echo(f"Give workers {path} as SIGNALBOX_SIGNING_KEY, and readers {keys.generate(path)}.")
