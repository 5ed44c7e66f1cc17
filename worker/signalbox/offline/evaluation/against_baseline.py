"""What a manifest's baseline would have saved on rows where every model's outcome is known."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from signalbox.answers import Question
from signalbox.answers.messages import Json, answer_in
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.intervals import interval, resampled_means
from signalbox.offline.evaluation.truth import Truth
from signalbox.offline.playing import played
from signalbox.report.contents import Range, Savings
from signalbox.report.quality import change_on_rows
from signalbox_schemas.events import HistoryRow, NextStep, Request, Signal
from signalbox_schemas.manifest import Baseline, Manifest
from signalbox_schemas.records import Certificate
from signalbox_state.arrays import Floats
from signalbox_state.prior import Prior

BLOCK = 32
"""The requests that are decided before any of their answers is checked."""


def savings_against(
    settings: Baseline,
    manifest: Manifest,
    prior: Prior,
    requests: Sequence[Request],
    past: Sequence[HistoryRow],
    truth: Truth,
) -> Savings | None:
    """The router gets no grades, since most live answers get none. None where the table has no costs.

    `past` has the row behind each request.
    """
    if truth.cost_usd is None:
        return None
    shard = Shard(blank_state(replace(manifest, baseline=replace(settings, shadow=False)), prior))
    served, kept, spent_usd = zip(*_served(shard, requests, past, truth.cost_usd), strict=True)
    rows, baseline = np.array([int(c.request_id) for c in served]), manifest.places[settings.model]
    chosen = np.array([manifest.places[model] for model in kept])
    # Where the baseline could not have answered, it offers nothing to compare with.
    instead = np.where([c.baseline is None for c in served], chosen, baseline)
    saved = truth.cost_usd[rows, instead] - spent_usd
    total = interval(saved.sum(), len(rows) * resampled_means(saved[:, None])[:, 0])
    gains, is_moved = truth.quality[rows, chosen] - truth.quality[rows, instead], chosen != instead
    by_model = np.bincount(chosen, saved, len(manifest.names)).tolist()
    return Savings(
        model=settings.model,
        max_quality_loss=settings.max_quality_loss,
        spent_usd=sum(spent_usd),
        saved_usd=Range(low=total.low, estimate=total.value, high=total.high),
        quality_change=change_on_rows(gains) if is_moved.any() else Range(low=0.0, estimate=0.0, high=0.0),
        quality_source="history",
        moved_share=float(is_moved.mean()),
        grades=len(rows),
        by_model={model: usd for model, usd in zip(manifest.names, by_model, strict=True) if usd},
    )


def _served(
    shard: Shard, requests: Sequence[Request], past: Sequence[HistoryRow], cost_usd: Floats
) -> Iterator[tuple[Certificate, str, float]]:
    """For each request that is served: its certificate, the model whose answer is kept, and what all its calls cost."""
    places = shard.state.manifest.places

    def step(signal: Signal) -> NextStep:
        shard.feed([signal])
        return shard.drain().steps[0]

    def recorded(row: int, model: str) -> tuple[Signal, Json | None, None]:
        usd = float(cost_usd[row, places[model]])
        signal = Signal(id=f"{row}:{places[model]}", request_id=str(row), model=model, ts=0.0, cost_usd=usd)
        return signal, answer_in(past[row], model), None

    for start in range(0, len(requests), BLOCK):
        shard.feed([replace(request, cascade=True) for request in requests[start : start + BLOCK]])
        for c in shard.drain().answers:
            if c.model is not None:
                row, asked, kept = int(c.request_id), [c.model], c.model
                if c.is_checked:
                    asked, kept = played(c, Question.of(past[row]), partial(recorded, row), step)
                yield c, kept, float(sum(cost_usd[row, places[model]] for model in asked))
