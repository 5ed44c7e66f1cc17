import pytest

from signalbox.audit import keys
from signalbox.demo.providers import simulate
from signalbox.offline.replay.cluster import Cluster
from signalbox.resharding import seeded
from signalbox_schemas.events import Request
from tests.worlds import T0, mixed_events


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "key"
    keys.generate(path)
    return path


@pytest.fixture(scope="session")
def sealed(key):
    """The encoded records of a two-shard run, with an outage, a refusal and a seal at the end of each shard."""
    cluster = Cluster(seeded([], simulate(1).manifest, 2))
    awkward = [
        Request(id="=refused", prompt="x", region="mars", ts=T0),
        Request(id="capped", prompt="x", max_cost_usd=0.001, ts=T0),
    ]
    output = cluster.feed(awkward + mixed_events(1200, outage=range(300, 400)))
    for shard in cluster.shards:
        shard.seal(keys.signer(key))
    return cluster.drain(output).encoded
