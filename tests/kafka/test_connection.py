from contextlib import ExitStack

import pytest

from scripts import stack
from scripts.harness import Namespace
from scripts.relay import Relay
from signalbox import Client, InvalidInput
from signalbox.demo.providers import MANIFEST
from signalbox.kafka import connection, topics
from signalbox.kafka.settings import Settings


def test_silent_and_closed_bootstrap_addresses_do_no_harm(services, tmp_path):
    with ExitStack() as scope:
        ports = [*(scope.enter_context(Relay()).port for _ in range(5)), stack.free_port(), services.kafka.port]
        addresses = {"KAFKA_BOOTSTRAP_SERVERS": ", ".join(f"PLAINTEXT://127.0.0.1:{port}" for port in ports)}
        space = scope.enter_context(Namespace(services.environment | addresses, tmp_path, MANIFEST, shards=1))
        assert connection.for_kafka_python(space.settings)["bootstrap_servers"] == [f"127.0.0.1:{ports[-1]}"]
        worker = space.start().ready()
        for number in range(12):
            with Client(space.settings) as client:
                assert client.route({"id": str(number), "prompt": "x"}, 30).model
        assert "12 certificates verify" in space.run("audit", "verify", "--kafka").stdout
        assert worker.metric("signalbox_shard_failures_total") == 0


@pytest.mark.parametrize("addresses", ["127.0.0.1:port", "127.0.0.1:99999", " , "])
def test_an_address_that_is_no_address_is_named(addresses):
    with pytest.raises(InvalidInput, match="KAFKA_BOOTSTRAP_SERVERS"):
        topics.partitions(Settings.read(kafka_bootstrap_servers=addresses))
