"""The standby under caps, with no Kafka."""

import time

from signalbox.gateway.deciding.standby import Standby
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


def standby_under(caps):
    return Standby(Manifest.parse(caps + MODELS))


def tell(standby, asked, **rooms):
    standby.hear(asked, Decision(request_id=asked.id, model="dear", **{"shard": 0} | rooms))


def bill(standby, number, output_tokens):
    signal = Signal(id=f"s{number}", request_id=f"r{number}", model="dear", status="ok", output_tokens=output_tokens)
    standby.rooms.bill(signal)


def models(standby, numbers, tenant=None):
    return [standby.decide(request(number, tenant)).model for number in numbers]


def test_a_burst_cannot_outrun_the_last_known_room_and_a_cheaper_model_takes_what_is_left():
    standby = standby_under("budget.cap_usd = 100.0\n")
    tell(standby, request(0), cap_room_usd=2.015)
    assert models(standby, range(1, 5)) == ["dear", "dear", "cheap", None]


def test_a_bill_replaces_its_reservation_and_the_bill_of_a_workers_decision_counts_too():
    standby = standby_under("budget.cap_usd = 100.0\n")
    tell(standby, request(0), cap_room_usd=2.5)
    bill(standby, 0, 1000)
    assert models(standby, [1, 2]) == ["dear", "cheap"]
    bill(standby, 1, 100)
    assert models(standby, [3]) == ["dear"]


def test_a_tenant_never_heard_of_is_held_to_its_whole_cap_and_holds_back_no_other():
    standby = standby_under('tenants."*".cap_usd = 1.0\n')
    assert (models(standby, [0, 1], "acme"), models(standby, [2], "bolt")) == (["dear", None], ["dear"])
    assert standby.decide(request(3, "acme")).refusal == {"dear": "tenant_cap", "cheap": "tenant_cap"}


def test_the_shares_of_several_shards_add_up():
    standby = standby_under("tenants.acme.cap_usd = 100.0\n")
    for shard in 0, 1, 1:
        tell(standby, request(shard, "acme"), shard=shard, tenant_room_usd=1.0)
    assert models(standby, [2, 3, 4], "acme") == ["dear", "dear", None]


def test_a_reload_forgets_no_spend_and_a_new_period_does(monkeypatch):
    standby, now = standby_under("budget.cap_usd = 1.0\n"), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    assert models(standby, [0]) == ["dear"]
    standby.publish(Manifest.parse("budget.cap_usd = 1.001\n" + MODELS))
    assert models(standby, [1]) == [None]
    now += 86400
    assert models(standby, [2]) == ["dear"]
