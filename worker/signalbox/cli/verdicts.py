"""What `audit verify` found, in words."""

import click

from signalbox.audit.verify import Verdict
from signalbox.cli import output

HEADER = "shard", "first record", "last", "certificates", "signals", "anchored from", "sealed to", "held to"


def print_verdict(verdict: Verdict, *, has_key: bool) -> None:
    if fault := verdict.fault:
        place = {"shard": fault.shard, "record": fault.seq, "request": fault.request_id}
        where = ", ".join(f"{name} {value!r}" for name, value in place.items() if value is not None)
        click.echo(f"FAILED: {where}: {fault.reason}" if where else f"FAILED: {fault.reason}")
        return
    shards = verdict.shards
    rows = [
        (s.shard, s.first_seq, s.last_seq, s.certificates, s.signals, s.anchored_from, s.sealed_to, s.held_to)
        for s in shards
    ]
    output.print_table(HEADER, [["-" if cell is None else str(cell) for cell in row] for row in rows])
    click.echo(f"\nOK: {sum(s.certificates for s in shards):,} certificates verify.")
    if any(s.first_seq for s in shards):
        click.echo(
            "Earlier records are not in this log. Before its first anchor, a shard is checked without its manifest."
        )
    if restores := sum(s.restores for s in shards):
        click.echo(f"Restarts from a state that did not end where the log did: {restores:,}. Pools follow that state.")
    if not has_key:
        click.echo("With no --key, a log that was rewritten whole, or cut short, would pass too.")
    elif any(s.held_to is None for s in shards):
        click.echo("With no signed head, a log that was cut back to an earlier seal would pass too: give --head.")
