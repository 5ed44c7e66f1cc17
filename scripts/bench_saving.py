"""The saving against a baseline on histories with recorded answers, as Markdown. docs/benchmarks.md has the method."""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from scripts.markdown import show
from scripts.saving import ablation, peers
from scripts.saving.ours import Scenario, router_for, served_by_signalbox
from scripts.saving.table import ALLOWANCE, Result, Table
from signalbox_schemas.records import Contrast

BANDS = ("A--", "A-", "A0", "A+", "A++")
FITTED = {f"Signalbox, `max_calls = {calls}`": Scenario(max_calls=calls) for calls in (1, 2, 3)}
PEERS = {"kNN router": peers.knn_router, "Scorer and threshold": peers.scorer_and_threshold}
UNFITTED = {
    "A grader": Scenario(known=0, max_calls=3, compare=0.2, has_grader=True),
    "No grader, and 3% of answers graded by callers": Scenario(known=0, max_calls=3, compare=0.2, thumbs=0.03),
}


def row_of(name: str, results: Sequence[Sequence[Result]]) -> list[str]:
    """`results` are by table, and then by seed."""
    means = np.mean(results, axis=1)
    return [name, *(f"{saved:.1f}% ({points:+.2f})" for saved, points in means), f"{means[:, 0].mean():.1f}%"]


def ours(title: str, scenarios: dict[str, Scenario], tables: list[Table], seeds: range) -> None:
    rows = (
        row_of(name, [[served_by_signalbox(table, scenario, seed) for seed in seeds] for table in tables])
        for name, scenario in scenarios.items()
    )
    show(title, [*(table.name for table in tables), "mean"], rows)


def ablated(tables: list[Table], seeds: range) -> None:
    def results(table: Table, variant: ablation.Variant) -> list[Result]:
        with variant.switch():
            return [served_by_signalbox(table, variant.scenario, seed) for seed in seeds]

    rows = (row_of(name, [results(table, own) for table in tables]) for name, own in ablation.VARIANTS.items())
    show("fitted on half the table, with no grades after", [*(table.name for table in tables), "mean"], rows)


def theirs(tables: list[Table], seeds: range) -> None:
    rows, aims = [], {"half the allowance": ALLOWANCE / 2, "all of it": ALLOWANCE}
    for name, method in PEERS.items():
        results = np.zeros((len(aims), len(tables), len(seeds), 2))
        for place, table in enumerate(tables):
            for seed in seeds:
                known = len(table.rows) // 2
                settings = list(method(table, seed, known))
                results[:, place, seed] = [peers.served_by(settings, table, seed, known, aim) for aim in aims.values()]
        rows += [row_of(f"{name}, aiming at {aim}", own) for aim, own in zip(aims, results, strict=True)]
    show("peers, fitted on half the table", [*(table.name for table in tables), "mean"], rows)


def reliability(tables: list[Table], seeds: range) -> None:
    """Of the RSI of every model's answer to the held-out half."""
    columns = []
    for table in tables:
        rsi, bands, quality = map(
            np.array, zip(*(each for seed in seeds for each in _scored(table, seed)), strict=True)
        )
        shares = [f"{quality[bands == band].mean():.2f}" if (bands == band).sum() >= 20 else "-" for band in BANDS]
        columns.append([f"{roc_auc_score(quality >= 0.5, rsi):.3f}", *shares])
    names = ["AUROC of the RSI", *(f"mean grade in band {band}" for band in BANDS)]
    show("held-out answers", [table.name for table in tables], zip(names, *columns, strict=True))


def _scored(table: Table, seed: int) -> list[tuple[float, str, float]]:
    past, served = table.split(seed, len(table.rows) // 2)
    router, scored = router_for(table, Scenario(max_calls=3), seed, past), []
    for row in served.tolist():
        content = table.rows[row]
        router.route([{"id": str(row), "prompt": content.prompt, "messages": content.messages, "tools": content.tools}])
        signals = [
            {"id": f"{row}:{model}", "request_id": str(row), "model": model, "answer_terms": terms}
            for model, terms in table.terms[row].items()
        ]
        contrasts = [record for record in router.observe(signals) if isinstance(record, Contrast)]
        scored += [(each.rsi, each.band, content.outcomes[each.model].quality) for each in contrasts]
    return scored


PARTS = {
    "fitted": lambda tables, seeds: ours("fitted on half the table", FITTED, tables, seeds),
    "peers": theirs,
    "unfitted": lambda tables, seeds: ours("no history, and `compare = 0.2`", UNFITTED, tables, seeds),
    "reliability": reliability,
    "ablation": ablated,
}


@click.command()
@click.argument("histories", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="All, unless given.")
@click.option("--seeds", default=10)
def main(histories: tuple[Path, ...], parts: tuple[str, ...], seeds: int) -> None:
    tables = [Table(path) for path in histories]
    with threadpool_limits(1):
        for part in parts or PARTS:
            PARTS[part](tables, range(seeds))


if __name__ == "__main__":
    main()
