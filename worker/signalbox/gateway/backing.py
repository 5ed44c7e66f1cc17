"""What stands behind a gateway: a data folder, or the workers and their Redis."""

from pathlib import Path
from typing import TYPE_CHECKING

from signalbox.gateway.deciding import Decider
from signalbox.gateway.deciding.local import Local
from signalbox.gateway.memory.table import FileTable, Table
from signalbox.gateway.metrics import Metrics
from signalbox_schemas.manifest import Manifest

if TYPE_CHECKING:
    from signalbox.kafka.settings import Settings


def backing(
    manifest: Manifest,
    metrics: Metrics,
    *,
    data: Path,
    state: Path | None = None,
    signing_key: Path | None = None,
    kafka: "Settings | None" = None,
) -> tuple[Decider, Table]:
    """With `kafka`, the three paths are not used. Its side is imported only then, since it is large."""
    if kafka is not None:
        from signalbox.gateway.deciding.workers import Workers
        from signalbox.gateway.memory.redis_table import RedisTable

        table = RedisTable(kafka.redis(), kafka.namespace)
        return Workers(kafka, manifest, metrics), table
    decider, makers_path = Local(data.absolute(), manifest, state, signing_key), data / "makers.table"
    makers_path.touch()
    return decider, FileTable(makers_path.open("r+b", buffering=0))
