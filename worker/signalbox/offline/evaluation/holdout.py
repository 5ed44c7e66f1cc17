"""What routing would have saved: fit on half of a history, and route the other half."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace
from sklearn.neighbors import NearestNeighbors

from signalbox.core.blank import blank_state
from signalbox.core.features import reading
from signalbox.core.features.encoder import encoder_of
from signalbox.core.learning.predictors import TYPICAL
from signalbox.core.shard import Shard
from signalbox.history.names import with_declared_names
from signalbox.history.table import cost_unit, models_in, outcome_table
from signalbox.offline.bills import Bills
from signalbox.offline.evaluation import frontier
from signalbox.offline.evaluation.against_baseline import savings_against
from signalbox.offline.evaluation.halves import one_row_a_prompt, split
from signalbox.offline.evaluation.truth import Truth, report_against, scored
from signalbox.offline.fitting.prior import features_of, fit_prior
from signalbox.report.contents import Report
from signalbox.report.trace import Trace
from signalbox_schemas.content import Content
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Request, Signal
from signalbox_schemas.manifest import Budget, Exploration, Manifest, Objective
from signalbox_schemas.records import AuditRecord
from signalbox_state.arrays import Floats, Integers
from signalbox_state.prior import Prior

LAMBDAS = (0.1, 1.0)
BLOCK = 32
MIN_ROWS, MAX_ROWS = 10, 20_000
NEIGHBOURS = 100
LATENCY_UNIT_S = 10.0
"""With no manifest, lambda is what this much delay is worth."""


def evaluate(
    rows: Sequence[HistoryRow], manifest: Manifest | None, title: str, advance: Callable[[float], None] = lambda _: None
) -> Report:
    rows = with_declared_names(rows, manifest) if manifest else rows
    models = list(manifest.names) if manifest else models_in(rows)
    if len(models) < 2:
        raise InvalidInput(f"there must be two models or more to compare, and there are {len(models)}")
    notes: list[str] = []
    if judged := sum(bool(outcome.is_model_labelled) for row in rows for outcome in row.outcomes.values()):
        notes.append(f"{judged:,} grades are model-labelled, so quality here is a judge's opinion.")
    prompts = one_row_a_prompt(rows)
    if len(prompts) < len(rows):
        notes.append(f"{len(rows) - len(prompts):,} rows repeat a prompt, and each prompt's trials are averaged.")
    past, held_out = split(prompts)
    past_truth, complete = _truth(past, models, manifest, [])
    truth, held_out = _truth(held_out[:MAX_ROWS], models, manifest, notes)
    if min(len(held_out), len(past_truth.quality)) < MIN_ROWS:
        raise InvalidInput(
            f"only {len(held_out)} held-out rows have a quality for every model, and {MIN_ROWS} are needed. "
            "Where each request shows one model, use `audit what-if` on an audit log"
        )
    baseline = manifest.baseline if manifest else None
    manifest = _without_limits(manifest) if manifest else _stand_in(past_truth, past)
    prior = fit_prior(past, manifest, lambda share: advance(share / 2))
    requests = [
        Request(id=str(i), ts=0.0, **{name: getattr(row, name) for name in Content.__struct_fields__})
        for i, row in enumerate(held_out)
    ]
    notes.insert(0, f"Fitted on {len(past):,} rows and scored on {len(held_out):,} others.")

    frozen = replace(
        manifest, objective=replace(manifest.objective, lambda_=0.0), exploration=Exploration(enabled=False)
    )
    shard = Shard(blank_state(frozen, prior))
    shard.feed(requests)
    certificates = shard.drain().answers
    if not any(c.model for c in certificates):
        reason = next(iter((certificates[0].refusal or {}).values()))
        raise InvalidInput(f"the manifest refuses every row: {reason}. Check the models' `capabilities` and windows")

    has_trade = truth.cost_usd is not None or truth.latency_s is not None
    first, *others = (replace(manifest.objective, lambda_=lam) for lam in (LAMBDAS if has_trade else (0.0,)))
    neighbours = _neighbours(prior, complete, past_truth, held_out)
    report = report_against(
        truth,
        Trace(_run(replace(manifest, objective=first), prior, requests, truth)),
        first,
        neighbours(first),
        title,
        notes,
    )
    advance(0.25)
    for objective in others:
        trace = Trace(_run(replace(manifest, objective=objective), prior, requests, truth))
        report.slices.append(scored(truth, trace, objective, neighbours(objective))[0])
    if truth.cost_usd is not None:
        choices = frontier.choices_by_lambda(certificates, manifest)
        best = frontier.best_model(np.vstack([past_truth.quality, truth.quality]), truth.cost_usd.mean(0))
        report.frontier = frontier.points(truth, choices)
        report.saving = frontier.saving(truth, truth.cost_usd, choices, best)
    if baseline is not None:
        report.savings = savings_against(baseline, manifest, prior, requests, held_out, truth)
    if len(models) == 2:
        report.two_models = frontier.two_models(truth, certificates)
    advance(0.25)
    return report


def _truth(
    rows: Sequence[HistoryRow], models: list[str], manifest: Manifest | None, notes: list[str]
) -> tuple[Truth, list[HistoryRow]]:
    """For the rows that have every model's quality, which are returned too."""
    table = outcome_table(rows, models)
    cost = table.cost_usd
    if manifest and rows:
        estimated = np.array([each.tokens for each in reading.read_all(rows)])[:, None]
        cost = Bills(table, estimated, manifest).cost_usd()
    whole = ~np.isnan(table.quality).any(1)
    if not whole.all():
        notes.append(f"{(~whole).sum():,} held-out rows lack some model's quality, and are not scored.")

    def filled(values: Floats, name: str) -> Floats | None:
        if (missing := np.isnan(values)).all(0).any():
            return None
        if missing.any():
            notes.append(f"{missing.sum():,} missing {name} are taken at their model's mean.")
        return np.where(missing, np.nanmean(values, 0), values)

    kept = [rows[i] for i in np.flatnonzero(whole).tolist()]
    truth = Truth(
        models,
        [row.task for row in kept],
        table.quality[whole],
        filled(cost[whole], "costs"),
        filled(table.latency_s[whole], "latencies"),
    )
    if truth.cost_usd is None:
        notes.append(
            "The history lacks costs, so there is no saving or frontier. "
            "Quality, regret and, for two models, APGR and CPT need none. "
            "Add a `cost_usd` column, or `output_tokens` and a manifest with prices."
        )
    return truth, kept


def _without_limits(manifest: Manifest) -> Manifest:
    """A history has no times, so budgets and rates do not apply to it. The baseline is scored apart."""
    models = {name: replace(model, rpm=None, tpm=None) for name, model in manifest.models.items()}
    return replace(manifest, models=models, budget=Budget(), baseline=None)


def _stand_in(truth: Truth, rows: Sequence[HistoryRow]) -> Manifest:
    """With no prices, each model's whole cost is put down to its output, and so is learned from the history alone."""
    means = np.zeros(len(truth.models)) if truth.cost_usd is None else truth.cost_usd.mean(0)
    models = {
        name: {
            "input_usd_per_mtok": 0,
            "output_usd_per_mtok": 1e6 * mean / TYPICAL[0].item(),
            "capabilities": ["tools", "vision", "audio", "video", "pdf", "json_schema"],
        }
        for name, mean in zip(truth.models, means.tolist(), strict=True)
    }
    objective = {
        "cost_unit_usd": cost_unit(rows),
        "latency_unit_s": np.inf if truth.latency_s is None else LATENCY_UNIT_S,
    }
    return Manifest.from_mapping({"models": models, "objective": objective})


def _run(manifest: Manifest, prior: Prior, requests: Sequence[Request], truth: Truth) -> Iterator[AuditRecord]:
    """As in production: the router sees only the outcome of the model that it chose, a block later."""
    shard = Shard(blank_state(manifest, prior))
    for start in range(0, len(requests), BLOCK):
        shard.feed(requests[start : start + BLOCK])
        output, signals = shard.drain(), []
        for c in output.answers:
            if c.model is not None:
                cell = int(c.request_id), manifest.places[c.model]
                quality, cost, latency = (
                    None if t is None else float(t[cell]) for t in (truth.quality, truth.cost_usd, truth.latency_s)
                )
                signals.append(
                    Signal(
                        id=c.request_id,
                        request_id=c.request_id,
                        model=c.model,
                        ts=0.0,
                        quality=quality,
                        cost_usd=cost,
                        latency_s=latency,
                    )
                )
        shard.feed(signals)
        yield from output.records + shard.drain().records


def _neighbours(
    prior: Prior, past: Sequence[HistoryRow], truth: Truth, rows: Sequence[HistoryRow]
) -> Callable[[Objective], dict[str, Integers]]:
    """The kNN baseline, on the router's own features."""
    known, asked = (features_of(each, encoder_of(prior))[0].astype(np.float32) for each in (past[:MAX_ROWS], rows))
    graph = NearestNeighbors(n_neighbors=min(NEIGHBOURS, max(len(known) // 4, 1))).fit(known).kneighbors_graph(asked)
    return lambda objective: {"(kNN)": (graph @ truth.utility(objective)[:MAX_ROWS]).argmax(1)}
