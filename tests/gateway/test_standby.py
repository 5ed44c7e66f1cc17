"""The standby under caps, with no Kafka: alone while Redis is down, and beside other replicas while it is up."""

import asyncio
import secrets
import socket
import time

import pytest

from scripts.harness import eventually
from signalbox.gateway.deciding.shared_rooms import SETTLED_S, SharedRooms
from signalbox.gateway.deciding.standby import Standby
from signalbox.kafka import redis_clients
from signalbox_schemas.events import Decision, Request, Signal
from signalbox_schemas.manifest import Manifest

# An answer of 1,000 tokens costs a dollar from `dear`, and a cent from `cheap`.
MODELS = """
[models.dear]
input_usd_per_mtok = 0.0
output_usd_per_mtok = 1000.0

[models.cheap]
input_usd_per_mtok = 0.0
output_usd_per_mtok = 10.0
"""


def request(number, tenant=None):
    return Request(id=f"r{number}", prompt="Hello", max_tokens=1000, tenant=tenant, previous_model="dear")


def standbys_at(redis_url):
    """Yields a function that makes one more replica's standby."""
    namespace, made = secrets.token_hex(8), []

    def make(caps):
        made.append(Standby(Manifest.parse(caps + MODELS), SharedRooms(redis_clients.direct(redis_url), namespace)))
        return made[-1]

    yield make
    for standby in made:
        standby.close()


@pytest.fixture
def standby_under():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        yield from standbys_at(f"redis://127.0.0.1:{unanswered.getsockname()[1]}")


@pytest.fixture
def replica_under(services):
    yield from standbys_at(services.environment["REDIS_URL"])


def tell(standby, asked, **rooms):
    standby.hear(asked, Decision(request_id=asked.id, model="dear", **{"shard": 0} | rooms))


def bill(standby, number, output_tokens):
    signal = Signal(id=f"s{number}", request_id=f"r{number}", model="dear", status="ok", output_tokens=output_tokens)
    standby.bill(signal)


def models(standby, numbers, tenant=None):
    return [asyncio.run(standby.decide(request(number, tenant))).model for number in numbers]


def test_a_burst_cannot_outrun_the_last_known_room_and_a_cheaper_model_takes_what_is_left(standby_under):
    standby = standby_under("budget.cap_usd = 100.0\n")
    tell(standby, request(0), cap_room_usd=2.015)
    assert models(standby, range(1, 5)) == ["dear", "dear", "cheap", None]


def test_a_bill_replaces_its_reservation_and_the_bill_of_a_workers_decision_counts_too(standby_under):
    standby = standby_under("budget.cap_usd = 100.0\n")
    tell(standby, request(0), cap_room_usd=2.5)
    bill(standby, 0, 1000)
    assert models(standby, [1, 2]) == ["dear", "cheap"]
    bill(standby, 1, 100)
    assert models(standby, [3]) == ["dear"]


def test_a_tenant_never_heard_of_is_held_to_its_whole_cap_and_holds_back_no_other(standby_under):
    standby = standby_under('tenants."*".cap_usd = 1.0\n')
    assert (models(standby, [0, 1], "acme"), models(standby, [2], "bolt")) == (["dear", None], ["dear"])
    assert asyncio.run(standby.decide(request(3, "acme"))).refusal == {"dear": "tenant_cap", "cheap": "tenant_cap"}


def test_the_shares_of_several_shards_add_up(standby_under):
    standby = standby_under("tenants.acme.cap_usd = 100.0\n")
    for shard in 0, 1, 1:
        tell(standby, request(shard, "acme"), shard=shard, tenant_room_usd=1.0)
    assert models(standby, [2, 3, 4], "acme") == ["dear", "dear", None]


def test_a_reload_forgets_no_spend_and_a_new_period_does(standby_under, monkeypatch):
    standby, now = standby_under("budget.cap_usd = 1.0\n"), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    assert models(standby, [0]) == ["dear"]
    standby.publish(Manifest.parse("budget.cap_usd = 1.001\n" + MODELS))
    assert models(standby, [1]) == [None]
    now += 86400
    assert models(standby, [2]) == ["dear"]


def test_a_burst_at_three_replicas_spends_the_room_once(replica_under):
    replicas = [replica_under("budget.cap_usd = 100.0\n") for _ in range(3)]
    for replica in replicas:
        tell(replica, request(0), cap_room_usd=4.025)

    async def burst():
        return await asyncio.gather(*(replicas[number % 3].decide(request(number)) for number in range(1, 31)))

    chosen = [decision.model for decision in asyncio.run(burst())]
    assert (chosen.count("dear"), chosen.count("cheap")) == (4, 2)


def test_a_replica_that_has_heard_nothing_is_held_to_what_another_knows_of_that_tenant(replica_under):
    informed, new = (replica_under('tenants."*".cap_usd = 100.0\n') for _ in range(2))
    tell(informed, request(0, "acme"), tenant_room_usd=1.0)
    assert models(informed, [1], "acme") + models(new, [2], "acme") + models(new, [3], "bolt") == ["dear", None, "dear"]


def test_what_one_replica_reserved_and_did_not_spend_goes_back_to_all(replica_under):
    first, second = (replica_under("budget.cap_usd = 1.0\n") for _ in range(2))
    assert models(first, [0]) + models(second, [1]) == ["dear", None]
    bill(first, 0, 500)
    assert eventually(lambda: models(second, [2])[0]) == "cheap"


def test_only_a_later_word_from_every_shard_raises_the_shared_room(replica_under, monkeypatch):
    replica, now = replica_under("budget = {cap_usd = 100.0, period_s = 1e9}\n"), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    for shard in 0, 1:
        tell(replica, request(0), shard=shard, cap_room_usd=0.5)
    assert models(replica, [1]) == ["dear"]
    for shards, expected in ([0], None), ([0, 1], "dear"):
        now += SETTLED_S + 1
        for shard in shards:
            tell(replica, request(0), shard=shard, cap_room_usd=0.5)
        assert models(replica, [2]) == [expected]
