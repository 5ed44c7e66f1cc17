"""From history to a prior. Every setting is chosen, and all calibration measured, on rows that were held out."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from signalbox.core.baseline import trials
from signalbox.core.blank import blank_state
from signalbox.core.budget.prices import Prices
from signalbox.core.decision import router
from signalbox.core.decision.policy import Batch
from signalbox.core.features import reading
from signalbox.core.features.encoder import Encoder
from signalbox.core.geometry import landscape
from signalbox.core.learning import predictors, steps
from signalbox.core.learning.standing import token_ratio
from signalbox.core.shard import Shard
from signalbox.history.names import with_declared_names
from signalbox.history.table import Table, has_text, models_in, outcome_table
from signalbox.offline.bills import Bills
from signalbox.offline.fitting.answers import fit_answers
from signalbox.offline.fitting.encoding import fit_encoding
from signalbox_schemas.content import Content
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Request
from signalbox_schemas.manifest import Manifest
from signalbox_state.arrays import STEPS, WIDTH, Features, Floats, Integers
from signalbox_state.plan import SAMPLE, Pairs
from signalbox_state.prior import Geometry, Prior, TrackRecord
from signalbox_state.sums import EXAMPLE, QUALITY, TARGETS, WIDTHS, Moments, design, moments

FOLDS = 8
MIN_ROWS_TO_TUNE = 100
CHUNK = 2048
GEOMETRY_ROWS = 4096
OUTLIER = 6.0
"""Logs further than this from their model's median are pulled in."""


def fit_prior(
    rows: Sequence[HistoryRow], manifest: Manifest, advance: Callable[[float], None] = lambda _: None
) -> Prior:
    """`advance` is told each share of the work as it is done. Outcomes of models outside the manifest are left out."""
    if not rows:
        raise InvalidInput("the history has no rows")
    rows = with_declared_names(rows, manifest)
    if (named := models_in(rows)) and manifest.models.keys().isdisjoint(named):
        raise InvalidInput(f"the history has none of the manifest's models or aliases; it has {', '.join(named[:5])}")
    readable, is_readable = list(filter(has_text, rows)), np.array([has_text(row) for row in rows])
    with threadpool_limits(1):
        encoding = fit_encoding(readable, manifest.seed)
        advance(0.3)
        # Every other row's task is hidden, so that requests with no hint are served as well as can be.
        hinted = [replace(row, task=None) if i % 2 and row.task else row for i, row in enumerate(rows)]
        features, tokens = features_of(hinted, Encoder(encoding))
        # A redacted row stands for an average request, and has no estimate of tokens to compare with a count.
        features[~is_readable] = 0
        table = outcome_table(rows, manifest.names)
        records = _records(table, tokens * is_readable, manifest)
        ratios = token_ratio(*np.array([(each.input_estimated, each.input_counted) for each in records.values()]).T)
        actual = _targets(table, tokens[:, None] * ratios, manifest)
        advance(0.3)
        fitted = [_fit_target(target, features, actual[target], manifest.names) for target in TARGETS]
        advance(0.3)
        sums, shrinkage, predicted = zip(*fitted, strict=True)
        prior = Prior(
            encoding=encoding,
            sums=sums,
            shrinkage=shrinkage,
            records=records,
            geometry=_geometry(features, actual[QUALITY], manifest),
            pairs=_pairs(features, tokens, actual[QUALITY], predicted[QUALITY], manifest.names),
            answers=fit_answers(rows, manifest, actual[QUALITY] + predictors.TYPICAL_QUALITY, predicted[QUALITY]),
        )
        prior = _with_threshold(prior, readable or rows, manifest)
        advance(0.1)
        return prior


def features_of(rows: Sequence[HistoryRow], encoder: Encoder) -> tuple[Features, Floats]:
    """Each row's features, and its input tokens."""
    features, tokens = np.zeros((len(rows), WIDTH), np.int8), np.zeros(len(rows))
    for start in range(0, len(rows), CHUNK):
        chunk = rows[start : start + CHUNK]
        readings = reading.read_all(chunk)
        tokens[start : start + CHUNK] = [each.tokens for each in readings]
        features[start : start + CHUNK] = encoder.encode(chunk, readings)
    return features, tokens


def _records(table: Table, tokens: Floats, manifest: Manifest) -> dict[str, TrackRecord]:
    records = {}
    for place, (model, price) in enumerate(zip(manifest.names, Prices(manifest).base.input, strict=True)):
        counts, costs, failed = table.input_tokens[:, place], table.cost_usd[:, place], table.failed[:, place]
        estimated, counted = tokens @ ~np.isnan(counts), np.nansum(counts[tokens > 0])
        if not estimated and price and (paid := (costs > 0) & (tokens > 0)).any():
            # No call costs less than its input, so the cheapest show whether the estimate of it is too high.
            ratio = np.quantile(costs[paid] / (price * tokens[paid]), 0.02)
            estimated = tokens[paid].sum() * (ratio < 0.99)
            counted = estimated * max(0.9 * ratio, 0.001)
        records[model] = TrackRecord(*map(float, (estimated, counted, (~np.isnan(failed)).sum(), np.nansum(failed))))
    return records


def _targets(table: Table, tokens: Floats, manifest: Manifest) -> Floats:
    """(targets, rows, models), on the regression's scale, with NaN for what is unknown."""
    amounts = table.quality, Bills(table, tokens, manifest).output_tokens(), table.latency_s
    actual = np.array([predictors.to_target(*pair) for pair in enumerate(amounts)])
    median = np.nanmedian(np.where(np.isnan(actual[1:]).all(1, keepdims=True), 0.0, actual[1:]), axis=1, keepdims=True)
    actual[1:] = actual[1:].clip(median - OUTLIER, median + OUTLIER)
    return actual


def _fit_target(
    target: int, features: Features, actual: Floats, models: Sequence[str]
) -> tuple[dict[str, Moments], tuple[float, float] | None, Floats]:
    """The evidence, the shrinkage and the predictions out of fold. Those and `actual` are (rows, models)."""
    known, shrinkage = ~np.isnan(actual), predictors.DEFAULT_SHRINKAGE[target]
    if not known.any():
        return {}, None, np.zeros_like(actual)
    x = design(features)[:, : 1 + WIDTHS[target]]
    folds = np.array_split(np.random.default_rng(0).permutation(len(x)), FOLDS)

    def gram(rows: Integers, model: int) -> Floats:
        rows = rows[known[rows, model]]
        v = np.column_stack([x[rows], actual[rows, model]])
        product: Floats = v.T @ v
        return product

    grams = np.array([[gram(fold, model) for model in range(len(models))] for fold in folds])
    training, held_out = grams.sum(0) - grams, [x[fold] for fold in folds]

    @cache
    def out_of_fold(penalties: tuple[float, float]) -> Floats:
        predicted = np.empty_like(actual)
        for fold, rest, rows in zip(folds, training, held_out, strict=True):
            predicted[fold] = rows @ predictors.solve(target, rest, penalties).weights.T
        return predicted

    def error(penalties: tuple[float, float], *, between_models: bool) -> float:
        residuals = np.where(known, actual - out_of_fold(penalties), 0.0)
        if between_models:  # What all models share, such as a hard question, is no help in choosing among them.
            counts = known.sum(1, keepdims=True)
            residuals -= known * (counts > 1) * residuals.sum(1, keepdims=True) / np.maximum(counts, 1)
        return float((residuals**2).sum())

    if tuned := known.any(1).sum() >= MIN_ROWS_TO_TUNE:
        own = _descend(lambda own: error((shrinkage[0], own), between_models=target == QUALITY), shrinkage[1])
        shrinkage = _descend(lambda shared: error((shared, own), between_models=False), shrinkage[0]), own

    predicted, evidence = out_of_fold(shrinkage), {}
    for model in np.flatnonzero(known.any(0)).tolist():
        rows = known[:, model]
        examples = np.zeros(rows.sum(), EXAMPLE)
        examples["features"], examples["trust"] = features[rows], 1.0
        examples["actual"][:, target], examples["predicted"][:, target] = actual[rows, model], predicted[rows, model]
        evidence[models[model]] = moments(target, examples)
    return evidence, shrinkage if tuned else None, predicted


def _pairs(features: Features, tokens: Floats, quality: Floats, predicted: Floats, models: tuple[str, ...]) -> Pairs:
    """What a baseline needs. Only the predictions' tilt is taken out, so the sums hold each model's usual loss."""
    is_graded = ~np.isnan(quality)
    weights = is_graded.sum(1) / max(is_graded.sum(), 1)
    sample = np.random.default_rng(0).permutation(len(features))[:SAMPLE]
    sums = trials.pair_sums(quality - (predicted - weights @ predicted))
    return Pairs(models=models, sums=sums, features=features[sample], tokens=tokens[sample])


def _descend(error: Callable[[float], float], penalty: float) -> float:
    """Double or halve the penalty for as long as that lowers the error."""
    for factor in (2.0, 0.5):
        while 10 <= penalty * factor <= 1e6 and error(penalty * factor) < error(penalty):
            penalty *= factor
    return penalty


def _geometry(features: Features, quality: Floats, manifest: Manifest) -> Geometry:
    """Steps as the router takes them, with each outcome judged against its model's mean and the other models'."""
    shape = landscape.initial(manifest.geometry.rank)
    order = np.random.default_rng(0).permutation(len(features))[:GEOMETRY_ROWS]
    outcomes = np.ma.masked_invalid(quality)
    verdicts = outcomes - outcomes.mean(0)
    verdicts -= verdicts.mean(1, keepdims=True) * (verdicts.count(1, keepdims=True) > 1)
    for chunk in np.array_split(order, -(-len(order) // 256)):
        rows, owners = np.nonzero(~np.ma.getmaskarray(verdicts[chunk]))
        weights = verdicts[chunk].filled(0.0)[rows, owners]
        shape, _ = landscape.stepped(shape, manifest.geometry, features[chunk[rows]], owners, weights, manifest.names)
    return replace(
        shape, traffic_mean=features.mean(0) / STEPS, traffic_weight=min(float(len(features)), landscape.TRAFFIC_MEMORY)
    )


def _with_threshold(prior: Prior, rows: Sequence[HistoryRow], manifest: Manifest) -> Prior:
    """Set the boundary threshold on a sample of the history, so that the first requests are not all flagged."""
    requests = [
        Request(id=str(i), **{name: getattr(row, name) for name in Content.__struct_fields__})
        for i, row in enumerate(rows[:: -(-len(rows) // 512)])
    ]
    shard = Shard(blank_state(manifest, prior))
    readings = reading.read_all(requests)
    batch = Batch(
        requests=requests,
        readings=readings,
        features=shard.policy.encoder.encode(requests, readings),
        times=[0.0] * len(requests),
        offsets=[None] * len(requests),
    )
    threshold = steps.threshold(0.0, router.decide(shard.policy, batch).rows["risk"], manifest.boundary.share)
    assert prior.geometry is not None
    return prior.changed(geometry=replace(prior.geometry, boundary_threshold=threshold))
