"""What a manifest's baseline would have saved on rows where every model's outcome is known."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.intervals import interval, resampled_means
from signalbox.offline.evaluation.truth import Truth
from signalbox.report.contents import Range, Savings
from signalbox_schemas.events import Request
from signalbox_schemas.manifest import Baseline, Manifest
from signalbox_state.prior import Prior


def savings_against(
    settings: Baseline, manifest: Manifest, prior: Prior, requests: Sequence[Request], truth: Truth
) -> Savings | None:
    """The router gets no feedback, since most live answers get none. None where the table has no costs."""
    if truth.cost_usd is None:
        return None
    shard = Shard(blank_state(replace(manifest, baseline=replace(settings, shadow=False)), prior))
    shard.feed(requests)
    served = [c for c in shard.drain().answers if c.model is not None]
    rows, baseline = np.array([int(c.request_id) for c in served]), manifest.places[settings.model]
    chosen = np.array([manifest.places[c.model or ""] for c in served])
    # Where the baseline could not have answered, it offers nothing to compare with.
    instead = np.where([c.baseline is None for c in served], chosen, baseline)
    saved = truth.cost_usd[rows, instead] - truth.cost_usd[rows, chosen]
    paired = np.column_stack([saved * len(rows), truth.quality[rows, chosen] - truth.quality[rows, instead]])
    saved_usd, change = (
        Range(low=each.low, estimate=each.value, high=each.high)
        for each in map(interval, paired.mean(0), resampled_means(paired).T)
    )
    by_model = np.bincount(chosen, saved, len(manifest.names)).tolist()
    return Savings(
        model=settings.model,
        max_quality_loss=settings.max_quality_loss,
        spent_usd=float(truth.cost_usd[rows, chosen].sum()),
        saved_usd=saved_usd,
        quality_change=change,
        moved_share=float((chosen != instead).mean()),
        grades=len(rows),
        by_model={model: usd for model, usd in zip(manifest.names, by_model, strict=True) if usd},
    )
