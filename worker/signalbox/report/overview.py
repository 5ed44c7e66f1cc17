"""A readable view of shards' checkpoints, as `state show` prints it."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from signalbox.audit.pooling import PoolRow, rows_of
from signalbox.core.budget import pacing
from signalbox.core.geometry import metric
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import TrustRegion
from signalbox_state.pools import Pools
from signalbox_state.shard import Checkpoint


class Metric(Struct):
    """M = factor factor^T + delta I"""

    steps: int
    delta: float
    eigenvalue_range: tuple[float, float]
    factor: list[list[float]]


class ShardView(Struct):
    shard: int
    manifest: str
    records: int
    head: str
    state_version: int
    counts: dict[str, int]
    out: list[str]
    lambda_cost: float
    trust_region: TrustRegion
    metric: Metric


class Overview(Struct):
    shards: list[ShardView]
    pools: list[PoolRow]


def overview(checkpoints: Sequence[Checkpoint]) -> Overview:
    return Overview(
        [_view(each) for each in checkpoints], rows_of(Pools(row for each in checkpoints for row in each.pools))
    )


def _view(saved: Checkpoint) -> ShardView:
    manifest, progress, shape = Manifest.parse(saved.manifest_toml), saved.progress, saved.geometry
    values = np.linalg.eigvalsh(metric.matrix(shape.factor, manifest.geometry.delta))
    return ShardView(
        saved.shard, manifest.digest, progress.seq, progress.head, progress.state_version, progress.counts,
        sorted(model for model, outage in progress.outages.items() if outage.is_open),
        pacing.cost_lambda(saved.trends.pace, manifest), shape.trust_region,
        Metric(shape.steps, manifest.geometry.delta, (float(values[0]), float(values[-1])), shape.factor.tolist()),
    )  # fmt: skip
