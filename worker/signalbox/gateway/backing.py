"""What stands behind a gateway: a data folder, or the workers and their Redis."""

from pathlib import Path
from typing import TYPE_CHECKING

from signalbox.gateway.deciding import Decider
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
    """With `kafka`, the three paths are not used. Each side is imported only if it is used, since both are large."""
    if kafka is not None:
        from signalbox.gateway.deciding.workers import Workers
        from signalbox.gateway.memory.redis_table import RedisTable

        table = RedisTable(kafka.redis(), kafka.namespace)
        return Workers(kafka, manifest, metrics), table
    from signalbox.audit import keys
    from signalbox.gateway.deciding.folder import Folder
    from signalbox.gateway.deciding.local import Local

    folder = Folder(data, manifest, state, keys.signer(signing_key) if signing_key else None)
    folder.makers_path.touch()
    return Local(folder, metrics.bills), FileTable(folder.makers_path.open("r+b", buffering=0))
