"""A readable view of shards' checkpoints, as `state show` prints it."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from signalbox.audit.pooling import PoolRow, rows_of
from signalbox.core.budget import pacing
from signalbox.core.geometry import metric
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import TrustRegion
from signalbox_state.health import EVERYONE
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
    period_usd: float  # billed or reserved in the present period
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
    manifest, front, shape = Manifest.stored(saved.manifest_toml), saved.front, saved.geometry
    values, period = (
        np.linalg.eigvalsh(metric.matrix(shape.factor, manifest.geometry.delta)),
        manifest.budget.span(front.clock.now),
    )
    account = saved.accounts.get((period[0], EVERYONE))
    return ShardView(
        shard=saved.shard,
        manifest=manifest.digest,
        records=front.chain.seq,
        head=front.chain.head,
        state_version=front.progress.state_version,
        counts=front.progress.counts,
        out=sorted(model for (tenant, model), outage in saved.outages.items() if tenant == EVERYONE and outage.is_open),
        period_usd=account.used_usd if account else 0.0,
        lambda_cost=pacing.cost_lambda(saved.trends.pace, manifest),
        trust_region=shape.trust_region,
        metric=Metric(
            steps=shape.steps,
            delta=manifest.geometry.delta,
            eigenvalue_range=(float(values[0]), float(values[-1])),
            factor=shape.factor.tolist(),
        ),
    )
