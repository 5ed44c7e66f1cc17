"""The state of a shard that has seen nothing yet."""

from signalbox.core.learning import learner
from signalbox_schemas.manifest import Manifest
from signalbox_state.books import Books
from signalbox_state.health import Health
from signalbox_state.pools import Pools
from signalbox_state.prior import Prior
from signalbox_state.shard import ChainEnd, Clock, Progress, ShardState
from signalbox_state.sums import no_sums
from signalbox_state.table import Table
from signalbox_state.window import Entries, SignalIds, Window, Windows

# Its digest is the one that it has had since the first format, so that shards from different releases pool.
UNFITTED = Prior(
    encoding=None,
    sums=no_sums(),
    shrinkage=(None, None, None),
    records={},
    geometry=None,
    digest="77c078fb8935fdabeb1411f2cf2f9770",
)


def blank_state(manifest: Manifest, prior: Prior = UNFITTED, shard: int = 0, shards: int = 1) -> ShardState:
    return ShardState(
        shard=shard,
        shards=shards,
        manifest=manifest,
        chain=ChainEnd(),
        clock=Clock(),
        progress=Progress(),
        learning=learner.initial(manifest, prior),
        health=Health(),
        books=Books(),
        windows=Windows(Window(Entries.none(len(manifest.names))), SignalIds(), Table(), Table()),
        pools=Pools(),
    )
