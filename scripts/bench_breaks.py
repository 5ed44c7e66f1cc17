"""How soon a silent break is caught, and what false alarms cost: python -m scripts.bench_breaks HISTORY...

The router is fitted on half of a table and serves the rest. Every so often a copy of it is made, in which all answers
of the busiest cheap model turn wrong. The break is caught if, 30 grades later, that model gets next to no traffic.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from scripts.markdown import show
from scripts.saving.table import ALLOWANCE, Table
from signalbox.core.blank import blank_state
from signalbox.offline.fitting.prior import fit_prior
from signalbox.offline.replay.cluster import Cluster
from signalbox_schemas.events import Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import Integers
from signalbox_state.packing import pack, unpack
from signalbox_state.snapshot import Snapshot

REQUESTS, BREAK_EVERY, BLOCK = 1200, 200, 4
GRADES, LEAST_SHARE, NEXT_TO_NONE = 30, 0.05, 0.025
GRADINGS = {"no grades": (0, 0), "every answer graded": (1, 1), "only thumbs-down": (1, 0)}
"""Whether a wrong answer is graded, and whether a right one is."""


class Stream:
    def __init__(self, table: Table, cluster: Cluster, grading: tuple[int, int], serials: Iterator[int]) -> None:
        self._table, self._cluster, self._grading, self._serials = table, cluster, grading, serials
        self.broken, self.grades = -1, 0

    def copy(self) -> "Stream":
        states = unpack(pack(Snapshot.of(self._cluster.states)), Snapshot).states()
        return Stream(self._table, Cluster(states), self._grading, self._serials)

    def serve(self, rows: Integers) -> list[int]:
        """The model that answers each. All are decided before any is graded."""
        table, requests, signals = self._table, [], []
        for content in (table.rows[row] for row in rows):
            serial, fields = next(self._serials), {"messages": content.messages, "tools": content.tools}
            requests.append(Request(id=str(serial), ts=serial / 10, prompt=content.prompt, **fields))
        chosen = {c.request_id: table.models.index(c.model) for c in self._cluster.feed(requests).answers}
        for request, row in zip(requests, rows, strict=True):
            model = chosen[request.id]
            quality = float(table.quality[row, model]) * (model != self.broken)
            is_graded = self._grading[quality >= 0.5]
            self.grades += is_graded
            about = {"id": request.id, "request_id": request.id, "ts": requests[-1].ts, "model": table.models[model]}
            signals.append(
                Signal(**about, cost_usd=float(table.cost[row, model]), quality=quality if is_graded else None)
            )
        self._cluster.feed(signals)
        return [chosen[request.id] for request in requests]


def is_caught(stream: Stream, broken: int, rows: Integers, random: np.random.Generator) -> bool:
    stream.broken = broken
    while stream.grades < GRADES:
        stream.serve(random.choice(rows, min(BLOCK, GRADES - stream.grades)))
    return stream.serve(random.choice(rows, 200)).count(broken) / 200 < NEXT_TO_NONE


def run(table: Table, grading: tuple[int, int], seed: int, shards: int) -> tuple[float, float, int, int]:
    """The saving and the change in quality with no break, and then the breaks that were caught and were made."""
    past, rest = table.split(seed, len(table.rows) // 2)
    baseline = {"model": table.models[table.baseline], "max_quality_loss": ALLOWANCE}
    manifest = Manifest.from_mapping({"models": table.prices, "seed": seed, "baseline": baseline})
    prior = fit_prior([table.rows[row] for row in past], manifest)
    cluster = Cluster([blank_state(manifest, prior, shard, shards) for shard in range(shards)])
    stream, served, random = (
        Stream(table, cluster, grading, count()),
        np.resize(rest, REQUESTS),
        np.random.default_rng(seed),
    )
    kept, caught = list[int](), list[bool]()
    for rows in served.reshape(-1, BLOCK):
        kept += stream.serve(rows)
        if any(grading) and len(kept) % BREAK_EVERY == 0:
            for busiest, answers in Counter(model for model in kept[-100:] if model != table.baseline).most_common(1):
                if answers / 100 >= LEAST_SHARE:
                    caught.append(is_caught(stream.copy(), busiest, rest, random))
    return *table.result(served, np.array(kept), table.cost[served, kept].sum()), sum(caught), len(caught)


@click.command()
@click.argument("histories", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", default=10)
@click.option("--shards", default=1)
def main(histories: tuple[Path, ...], seeds: int, shards: int) -> None:
    def cell(table: Table, grading: tuple[int, int]) -> str:
        saved, points, caught, breaks = np.sum([run(table, grading, seed, shards) for seed in range(seeds)], axis=0)
        return f"{saved / seeds:.1f}% ({points / seeds:+.2f})" + f"; caught {caught:.0f} of {breaks:.0f}" * bool(breaks)

    tables = [Table(path) for path in histories]
    with threadpool_limits(1):
        rows = ([name, *(cell(table, grading) for table in tables)] for name, grading in GRADINGS.items())
        show("a silent break", [table.name for table in tables], rows)


if __name__ == "__main__":
    main()
