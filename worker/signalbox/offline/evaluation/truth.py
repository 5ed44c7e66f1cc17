"""Scoring a run against a table that holds every model's outcome."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from signalbox.core.decision.utility import weights_for
from signalbox.intervals import interval, resampled_means
from signalbox.report.contents import Comparison, Point, Report, Slice
from signalbox.report.control import report_of
from signalbox.report.trace import Trace
from signalbox_schemas.manifest import Objective
from signalbox_state.arrays import Floats, Integers

MAX_TASKS = 100


@dataclass(frozen=True)
class Truth:
    """(requests, models) each. A request's id is its row. Cost or latency is None where the table has none."""

    models: Sequence[str]
    tasks: Sequence[str | None]
    quality: Floats
    cost_usd: Floats | None
    latency_s: Floats | None

    def utility(self, objective: Objective) -> Floats:
        cost, latency = (
            np.zeros_like(self.quality) if each is None else each for each in (self.cost_usd, self.latency_s)
        )
        per_usd, per_s, *_ = weights_for(objective, [None] * len(cost), cost, latency, np.ones(cost.shape, bool))
        utility: Floats = self.quality - per_usd[:, None] * cost - per_s[:, None] * latency
        return utility

    def point(self, name: str, chosen: Integers, share: float | None = None) -> Point:
        quality, cost, latency = (
            None if table is None else float(taken(table, chosen).mean())
            for table in (self.quality, self.cost_usd, self.latency_s)
        )
        return Point(name, quality, cost, latency, share)

    def choices(self, trace: Trace) -> Integers:
        """Each request's model, or -1 for a refusal."""
        places = {model: place for place, model in enumerate(self.models)}
        chosen = np.full(len(self.quality), -1)
        chosen[trace.decisions["id"].astype(int)] = [places.get(model, -1) for model in trace.decisions["model"]]
        return chosen


def taken(table: Floats, chosen: Integers) -> Floats:
    """A refusal earns and costs nothing."""
    return table[np.arange(len(table)), chosen] * (chosen >= 0)


def comparisons(earned: Floats, baselines: Mapping[str, Floats]) -> list[Comparison]:
    regret = np.array(list(baselines.values())).T - earned[:, None]
    values = np.hstack([regret, regret <= 1e-12])
    intervals = [interval(*pair) for pair in zip(values.mean(0), resampled_means(values).T, strict=True)]
    return [
        Comparison(name, len(earned), intervals[i], intervals[len(baselines) + i]) for i, name in enumerate(baselines)
    ]


def scored(truth: Truth, trace: Trace, objective: Objective, rivals: Mapping[str, Integers]) -> tuple[Slice, Floats]:
    """The run against each fixed model, a random mix and the `rivals`; and each request's regret to the best."""
    utility, chosen = truth.utility(objective), truth.choices(trace)
    earned = taken(utility, chosen)
    baselines = dict(zip(truth.models, utility.T, strict=True)) | {"(random mix)": utility.mean(1)}
    baselines |= {name: taken(utility, theirs) for name, theirs in rivals.items()}
    compared = comparisons(earned, baselines)
    best = max(compared, key=lambda comparison: comparison.regret.value)
    tasks, by_task = np.array(truth.tasks, object), {}
    for task, _ in sorted(Counter(filter(None, truth.tasks)).most_common(MAX_TASKS)):
        rows = tasks == task
        by_task[task] = comparisons(earned[rows], {best.baseline: baselines[best.baseline][rows]})[0]
    result = Slice(
        objective.lambda_,
        truth.point("router", chosen),
        float(earned.mean()),
        float(utility.max(1).mean()),
        best,
        compared,
        by_task,
    )
    return result, baselines[best.baseline] - earned


def report_against(
    truth: Truth, trace: Trace, objective: Objective, rivals: Mapping[str, Integers], title: str, notes: list[str]
) -> Report:
    result, regret = scored(truth, trace, objective, rivals)
    regret_is = f"against {result.best.baseline}, at lambda {objective.lambda_:g}"
    report = report_of(trace, regret[trace.decisions["id"].astype(int)], title=title, regret_is=regret_is, notes=notes)
    report.router, report.slices = result.router, [result]
    report.models = [
        truth.point(model, np.full(len(regret), place), trace.served[model] / trace.requests)
        for place, model in enumerate(truth.models)
    ]
    return report
