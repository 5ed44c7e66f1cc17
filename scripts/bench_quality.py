"""Routing quality on any history tables, as Markdown. docs/benchmarks.md has the method."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import gc
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace as with_fields

from scripts.markdown import show
from scripts.quality import peers
from scripts.quality.episode import COLD, DRIFT, WARM, Episode, Scenario, Table
from scripts.quality.ours import Signalbox
from signalbox.audit.derivation import columns_of
from signalbox.audit.other_policy import OtherPolicy
from signalbox.audit.what_if import what_if
from signalbox.intervals import interval, resampled_means
from signalbox.offline.evaluation.truth import taken
from signalbox.report.control import ranking_of_regret
from signalbox_schemas.records import Certificate, Update

LAMBDAS = (0.03, 0.1, 0.3, 1.0)
LEARNING, FROZEN = Scenario(), Scenario(explore=False, feedback=0, manifest={"learning": {"judge_free": False}})


def lifts(table: Table, scenarios: Sequence[Scenario], seeds: range, make: object = Signalbox) -> np.ndarray:
    """(scenarios, runs)"""
    return np.array(
        [[Episode(table, each, lam, seed).run(make) for each in scenarios] for seed in seeds for lam in LAMBDAS]
    ).T


def by_table(title: str, tables: list[Table], names: Iterable[str], means: np.ndarray) -> None:
    rows = ([name, *(f"{x:+.2f}" for x in (*row, row.mean()))] for name, row in zip(names, means, strict=True))
    show(title, [*(table.name for table in tables), "mean"], rows)


def against_peers(tables: list[Table], seeds: range) -> None:
    for title, scenario in {"warm": WARM, "cold": COLD, "drift": DRIFT}.items():
        policies = {"Signalbox": [Signalbox]} | (peers.FROZEN if scenario is WARM else peers.LEARNING)
        best = [
            max(([lifts(t, [scenario], seeds, make).mean() for t in tables] for make in grid), key=sum)
            for grid in policies.values()
        ]
        by_table(title, tables, policies, np.array(best))


def streams(tables: list[Table], seeds: range) -> None:
    scenarios = {
        "fitted on a third, frozen": FROZEN,
        "fitted, with all feedback": LEARNING,
        "fitted, no feedback at all": replace(LEARNING, feedback=0),
        "fitted, one absurd cost and latency": replace(LEARNING, lie="absurd"),
        "fitted, 64 false zeros in a row": replace(LEARNING, lie="burst"),
        "fitted with the `task` hint": replace(LEARNING, task=True),
        "history shows one model a row": replace(LEARNING, history="one"),
        "in task order, frozen": replace(FROZEN, in_order=True),
        "in task order, learning": replace(LEARNING, in_order=True),
        "cold": COLD,
        "cold, 12 shards": replace(COLD, shards=12),
        "cold, feedback on 10%": replace(COLD, feedback=0.1),
        "cold, status and lens only": replace(COLD, graded=False, lens=True),
        "cold, no feedback at all": replace(COLD, feedback=0),
        "cold, frozen": replace(COLD, feedback=0, explore=False),
        "drift, feedback on 10%": replace(DRIFT, feedback=0.1),
        "drift, status and lens only": replace(DRIFT, graded=False, lens=True),
        "drift, frozen": replace(FROZEN, drift=True),
    }
    by_table(
        "stream", tables, scenarios, np.array([lifts(t, list(scenarios.values()), seeds).mean(1) for t in tables]).T
    )
    if timed := [table for table in tables if not np.isnan(table.latency).any()]:
        cases = {"warm": replace(WARM, latency_unit_s=10.0), "cold": replace(COLD, latency_unit_s=10.0)}
        by_table(
            "with latency in the objective",
            timed,
            cases,
            np.array([lifts(t, list(cases.values()), seeds).mean(1) for t in timed]).T,
        )

    def radii(table: Table, *, in_order: bool) -> str:
        (episode := Episode(table, replace(LEARNING, in_order=in_order), 0.1, seeds[0])).run(Signalbox)
        seen = [
            record.step.trust_region.radius
            for record in episode.policy.records
            if isinstance(record, Update) and record.step
        ]
        return f"{min(seen):.2f}, then {max(seen[int(np.argmin(seen)) :]):.2f}"

    rows = ([name, *(radii(t, in_order=name != "shuffled") for t in tables)] for name in ("shuffled", "in task order"))
    show("least trust radius, and the greatest after it", [t.name for t in tables], rows)


def late(tables: list[Table], seeds: range) -> None:
    """Only the requests after the first 5,000 are scored, as before then a cold router has heard nothing."""

    def lift(table: Table, scenario: Scenario, lam: float, seed: int) -> float:
        (episode := Episode(table, replace(scenario, longest=len(table.rows)), lam, seed)).run(Signalbox)
        utility = episode.utility[episode.stream[5000:]]
        return 100 * (taken(utility, episode.chosen[5000:]).mean() - utility.mean(0).max())

    fitted, long = Scenario(past=0.1), [table for table in tables if len(table.rows) > 11_000]
    cases = {
        "fitted on a tenth, frozen": replace(FROZEN, past=0.1),
        "fitted, feedback 5,000 late": replace(fitted, delay=5000),
    }
    cases |= {
        "cold, frozen": replace(COLD, feedback=0, explore=False),
        "cold, feedback 5,000 late": replace(COLD, delay=5000),
    }
    means = [
        [np.mean([lift(t, case, lam, seed) for seed in seeds for lam in LAMBDAS]) for t in long]
        for case in cases.values()
    ]
    by_table("after the first 5,000 requests", long, cases, np.array(means))


def uncertainty(tables: list[Table], seeds: range) -> None:
    def measures(table: Table, seed: int) -> list[float]:
        (episode := Episode(table, WARM, 0.1, seed)).run(Signalbox)
        certificates = [record for record in episode.policy.records if isinstance(record, Certificate)]
        own = episode.stream, episode.chosen
        estimates = np.array(
            [
                (e.cost_low_usd, e.cost_high_usd, e.latency_low_s, e.latency_high_s)
                for e in (c.estimate for c in certificates)
            ]
        ).T
        cost, latency = table.cost[own], table.latency[own]
        predicted, actual = (
            columns_of(certificates, ("quality", "utility"))[0].ravel(),
            table.quality[episode.stream].ravel(),
        )
        error = np.abs(np.bincount((predicted * 10).astype(int), predicted - actual)).sum() / len(actual)
        utility, risk = episode.utility[episode.stream], np.array([c.boundary.risk for c in certificates])
        regrets = (rival - episode.utility[own] for rival in (utility[:, utility.mean(0).argmax()], utility.max(1)))
        return [
            np.mean((estimates[0] <= cost * (1 + 1e-9)) & (cost <= estimates[1] * (1 + 1e-9))),
            np.nan if np.isnan(latency).any() else np.mean((estimates[2] <= latency) & (latency <= estimates[3])),
            error,
            *(ranking_of_regret(risk, regret)[1] or np.nan for regret in regrets),
            np.mean([c.boundary.is_boundary for c in certificates]),
        ]

    names = (
        "cost within its bounds",
        "latency within its bounds",
        "calibration error",
        "boundary AUROC, against the best fixed model",
        "boundary AUROC, against the oracle",
        "share flagged",
    )
    means = np.array([np.mean([measures(table, seed) for seed in seeds], axis=0) for table in tables]).T
    show(
        "held out",
        [t.name for t in tables],
        ([name, *(f"{x:.3f}".replace("nan", "-") for x in row)] for name, row in zip(names, means, strict=True)),
    )


def ablation(tables: list[Table], seeds: range) -> None:
    both = replace(DRIFT, lens=True)
    changes = {
        "frozen": replace(FROZEN, drift=True),
        "judge-free updates only": replace(FROZEN, drift=True, manifest={}),
        "delayed outcomes only": replace(both, manifest={"learning": {"judge_free": False}}),
        "without distance": replace(both, manifest={"objective": {"beta_distance": 0}}),
        "without coherence": replace(both, manifest={"objective": {"beta_coherence": 0}}),
        "without lens signals": replace(both, manifest={"objective": {"beta_signals": 0}}),
    }
    sweeps = {
        ("objective", "beta_coherence"): (0.02, 0.1),
        ("objective", "beta_distance"): (0.02,),
        ("geometry", "rank"): (2, 16),
        ("geometry", "stride"): (64,),
        ("learning", "stride"): (128, 512),
    }
    changes |= {
        f"`{a}.{b}` = {value}": replace(both, manifest={a: {b: value}})
        for (a, b), values in sweeps.items()
        for value in values
    }
    base, *others = np.hstack([lifts(table, [both, *changes.values()], seeds) for table in tables])

    def paired(name: str, difference: np.ndarray) -> list[str]:
        seen = interval(difference.mean(), resampled_means(difference[:, None])[:, 0])
        return [name, f"{seen.value:+.2f} [{seen.low:+.2f}, {seen.high:+.2f}]"]

    rows = [paired(name, other - base) for name, other in zip(changes, others, strict=True)]
    show(
        f"change from both kinds of update, whose lift is {base.mean():+.2f}",
        ["points"],
        [*rows, paired("judge-free only, less frozen", others[1] - others[0])],
    )


def budget(tables: list[Table], seeds: range) -> None:
    def miss(table: Table, scenario: Scenario, seed: int) -> tuple[float, float]:
        """As a share of the target, and the standard error that the unknown bills leave in any estimate of spend."""
        cheap, best = table.cost.mean(0).min(), table.cost.mean(0)[table.quality.mean(0).argmax()]
        target = float(cheap + (best - cheap) / 4)
        episode = Episode(
            table, replace(scenario, manifest={"budget": {"target_usd_per_1k_requests": 1000 * target}}), 0.1, seed
        )
        episode.stream = np.setdiff1d(np.arange(len(table.rows)), episode.past)
        episode.stream = episode.random.permutation(episode.stream)[:10_000]
        episode.run(Signalbox)
        paid, records = table.cost[episode.stream, episode.chosen], episode.policy.records  # type: ignore[attr-defined]
        certificates = [record for record in records if isinstance(record, Certificate)]
        predicted = {int(c.request_id): c.estimate.cost_usd for c in certificates if c.estimate}
        scatter = np.std(paid - [predicted[row] for row in episode.stream]) / target
        unbilled, known = 1 - scenario.feedback, len(episode.past) + scenario.feedback * len(paid)
        return paid.mean() / target - 1, scatter * np.sqrt(unbilled / len(paid) + unbilled**2 / known)

    def cell(table: Table, scenario: Scenario) -> str:
        misses, floors = np.array([miss(table, scenario, seed) for seed in seeds]).T
        return f"{np.sqrt(np.mean(misses**2)):.1%} ({np.abs(misses).max():.1%}; floor {floors.mean():.1%})"

    long = [table for table in tables if len(table.rows) > 11_000]
    cases = {
        "all feedback": Scenario(past=0.15),
        "feedback on 10%, 1,000 late": Scenario(past=0.15, feedback=0.1, delay=1000),
    }
    cases["the same, on 12 shards"] = replace(cases["feedback on 10%, 1,000 late"], shards=12)
    rows = ([name, *(cell(table, scenario) for table in long)] for name, scenario in cases.items())
    show("miss of the target: root mean square (worst; floor)", [table.name for table in long], rows)


def off_policy(tables: list[Table], seeds: range) -> None:
    def row(floor: float) -> list[str]:
        covered, asked = [], 0
        for table, seed in ((table, seed) for table in tables for seed in seeds):
            (episode := Episode(table, Scenario(manifest={"exploration": {"floor": floor}}), 0.1, seed)).run(Signalbox)
            logged, records = episode.policy.manifest, episode.policy.records
            for lam in 0.03, 0.1, 0.15, 0.3, 1.0:
                policy = OtherPolicy(other := with_fields(logged, objective=with_fields(logged.objective, lambda_=lam)))
                chosen = policy.decide(
                    [record for record in policy.watching(records) if isinstance(record, Certificate)]
                )[0]
                measures, asked = what_if(records, other).measures, asked + 2
                for measure, truth in (measures["quality"], table.quality), (measures["cost_usd"], table.cost):
                    if not measure.unsupported:
                        true = taken(truth[episode.stream], chosen).mean()
                        covered.append(
                            [each.low <= true <= each.high for each in (measure.self_normalised, measure.doubly_robust)]
                        )
        return [str(floor), f"{len(covered)} of {asked}", *(f"{share:.0%}" for share in np.mean(covered, axis=0))]

    show(
        "`exploration.floor`",
        ["estimates given", "self-normalised covers", "doubly robust covers"],
        map(row, (0.002, 0.2)),
    )


PARTS = {
    "peers": against_peers,
    "streams": streams,
    "late": late,
    "uncertainty": uncertainty,
    "ablation": ablation,
    "budget": budget,
    "what-if": off_policy,
}


@click.command()
@click.argument("histories", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="All, unless given.")
@click.option("--seeds", default=3)
def main(histories: tuple[Path, ...], parts: tuple[str, ...], seeds: int) -> None:
    gc.set_threshold(100_000)
    tables = [Table(path) for path in histories]
    for part in parts or PARTS:
        PARTS[part](tables, range(seeds))


if __name__ == "__main__":
    main()
