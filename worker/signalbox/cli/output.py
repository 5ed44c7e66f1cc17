"""Results go to stdout and progress to stderr. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    from signalbox.audit.pooling import PoolRow
    from signalbox.audit.story import Story
    from signalbox.report.contents import Report


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is aligned left and the rest right. Nothing is cut to fit the terminal."""
    columns = [Column(Text(name), justify="right" if i else "left") for i, name in enumerate(header)]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=1000).print(table)


def warn(message: str) -> None:
    click.echo(f"signalbox: {message}", err=True)


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Gives a function that advances the bar. With no total it shows a count."""
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda _: None
        return
    columns = [*Progress.get_default_columns(), *([] if total else [MofNCompleteColumn()])]
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


def print_report(report: "Report", *, as_json: bool, html: Path | None) -> None:
    from signalbox.report import opening, summary

    if html:
        from signalbox.report.page import write_page

        write_page(report, html)
    if as_json:
        return print_json(report)
    if report.savings is not None:
        click.echo("\n".join([*opening.opening(report.savings), ""]))
    for table in summary.sources(report):
        print_table(*table[1:])
        click.echo()
    print_table(*summary.policies(report)[1:])
    if tenants := summary.tenants(report):
        click.echo()
        print_table(*tenants[1:])
    click.echo("\n".join(["", *summary.headlines(report), *report.notes]))
    return None


def print_explanation(story: "Story") -> None:
    from signalbox.audit import explain

    if (certificate := story.certificate) is None:
        return click.echo("\n".join(["It was never decided.", *story.events()]))
    click.echo("\n".join([explain.headline(certificate), *story.events(), ""]))
    print_table(explain.HEADER, explain.candidates(certificate))
    return click.echo("\n".join(["", *story.exclusions(), *explain.remarks(certificate)]))


def print_pools(rows: list["PoolRow"]) -> None:
    cells = [
        (r.lens, r.lens_digest[:8], r.model, str(r.hour_ts or ""), f"{r.count:,}", f"{r.rsi:.6f}", r.band) for r in rows
    ]
    print_table(
        ("lens", "digest", "model", "hour" if any(r.hour_ts for r in rows) else "", "signals", "RSI", "band"), cells
    )
