"""What users stored must open in every later release. Never change a sample: add a folder for a new version."""

import gzip
from pathlib import Path

import msgpack
import pytest

from signalbox import Router
from signalbox.audit import log, verify
from signalbox.core.shard import Shard
from signalbox_schemas.events import Request
from signalbox_state import journal
from signalbox_state.redis_store import RedisStore
from tests.worlds import T0

VERSIONS = sorted(Path(__file__).parent.glob("v*"))
pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def sample(folder, name):
    return gzip.decompress((folder / f"{name}.gz").read_bytes())


def test_a_state_file_opens_whole(folder, tmp_path):
    (tmp_path / "state").write_bytes(sample(folder, "state"))
    router = Router.load(tmp_path / "state")
    repeat, new = router.route(
        [{"id": "7", "prompt": "x", "ts": T0}, {"id": "new", "prompt": "Find all x with", "ts": T0}]
    )
    assert (repeat.repeat, new.model, sum(pool.count for pool in router.pools())) == (True, "frontier", 20)


@pytest.mark.parametrize("name", ["audit.jsonl.gz", "audit.msgpack.gz"])
def test_an_audit_log_verifies(folder, name):
    verdict = verify.verify(log.from_file(folder / name), [(folder / "key.hex").read_text()])
    assert (verdict.fault, verdict.shards[0].certificates) == (None, 20)


def test_a_journal_and_a_checkpoint_in_redis_restore_a_shard(folder, namespace):
    settings = namespace(shards=None).settings
    settings.redis().hset(f"{settings.namespace}:shard:0", mapping=msgpack.unpackb(sample(folder, "redis")))
    store = RedisStore(settings.redis(), settings.namespace)
    shard = Shard(journal.restore(msgpack.unpackb(sample(folder, "journal")), store.saved(0)).state)
    shard.feed([Request(id="7", prompt="x", ts=T0)])
    assert shard.drain().answers[0].repeat
    assert store.bulletin(0).pools == shard.state.pools.totals() != []
