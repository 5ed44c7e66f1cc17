"""Replicas that decide through real workers."""

import base64
import json
import secrets
import socket

import openai
import pytest

from scripts.harness import eventually
from signalbox import audit
from signalbox_schemas.records import Observation
from tests.gateway import provider as up
from tests.gateway.running import APIS, MANIFEST, PATHS, body_for

KEYS = {"SIGNALBOX_API_KEYS": "watch,acme:acme-key,bolt:bolt-key"}
TENANTS = MANIFEST + '[tenants.acme]\nallowed_models = ["medium", "large"]\ncap_usd = 5.0\n'


def test_replicas_share_the_cap_the_grades_and_the_bound_turns(namespace, serve, provider):
    space = namespace(TENANTS, shards=1)
    worker = space.start().ready()
    first, second = (serve("--kafka", manifest=TENANTS, environment=space.environment | KEYS) for _ in range(2))

    provider.will(up.fails(500))
    reply = first.ask("responses", key="bolt-key")
    assert second.ask("responses", key="bolt-key", previous_response_id=reply.events[0].id).model == "medium"
    assert [second.grade(reply.request_id, key).status_code for key in ("acme-key", "bolt-key")] == [404, 200]

    url = "data:image/png;base64," + base64.b64encode(bytes(9_000_000)).decode()  # too large for an event
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 1}  # $30, which is over the tenant's cap
    provider.will(up.sends(json.dumps({"choices": [{"message": {"content": "A train."}}], "usage": usage})))
    costly = first.ask(key="acme-key", messages=image, max_tokens=10)
    assert costly.model == "large"

    def logged():
        signals = [record.signal for record in audit.read_kafka(space.settings) if isinstance(record, Observation)]
        return len(signals) == 5 and signals

    assert [each.model for each in eventually(logged) if each.quality] == ["medium"]
    with pytest.raises(openai.RateLimitError):
        second.ask(key="acme-key")
    assert [replica.metric("standby_decisions_total", "watch") for replica in (first, second)] == [0, 0]
    assert (second.http.get("/report", auth=("", "watch")).status_code, first.data.exists()) == (200, False)

    assert space.run("audit", "reproduce", "--kafka").stdout == "4 decisions reproduced; 0 differ.\n"

    worker.kill()
    assert second.ask(key="bolt-key").text == up.TEXT
    with pytest.raises(openai.RateLimitError):
        second.ask(key="acme-key")


def test_while_kafka_and_redis_are_down_it_answers_within_the_constraints(serve, provider):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        down = {"KAFKA_BOOTSTRAP_SERVERS": address, "REDIS_URL": f"redis://{address}"}
        gateway = serve("--kafka", manifest=TENANTS, environment=KEYS | down)

        def model_for(key, **route):
            return gateway.ask(key=key, extra_headers={"x-signalbox-route": json.dumps(route)}).model

        assert [model_for("bolt-key"), model_for("acme-key")] == ["small", "medium"]
        assert model_for("bolt-key", requires=["vision"]) == "large"
        with pytest.raises(openai.InternalServerError, match="No worker answered"):
            model_for("acme-key", allowed_models=["small"])
        stored = gateway.ask("responses", key="bolt-key", model="large").events[0].id
        assert gateway.ask("responses", key="bolt-key", previous_response_id=stored).model == "large"
        assert gateway.http.get("/readyz").status_code == 200


def test_a_broker_that_stops_mid_run_stops_no_answer_passes_no_cap_and_loses_no_bill(
    services, namespace, serve, provider
):
    manifest = MANIFEST + '[tenants.acme]\nallowed_models = ["large"]\ncap_usd = 0.17\n'
    space = namespace(manifest, shards=1)
    worker = space.start().ready()
    gateway = serve("--kafka", manifest=manifest, environment=space.environment | KEYS)

    def ask_as_acme():
        """The provider counts 1,000 tokens in and 50 out, which is $0.033. The standby expects $0.024 at most."""
        return gateway.ask(key="acme-key", max_tokens=400)

    def billed():
        records = [record for record in audit.read_kafka(space.settings) if isinstance(record, Observation)]
        return {record.signal.request_id: record.charge for record in records if record.signal.status == "ok"}

    answered = [ask_as_acme() for _ in range(2)]
    eventually(lambda: len(billed()) == 2)
    answered.append(ask_as_acme())
    services.kafka.stop()
    try:
        answered += [ask_as_acme() for _ in range(2)]
        with pytest.raises(openai.RateLimitError, match="tenant_cap"):
            ask_as_acme()
        others = [gateway.ask(api, key="bolt-key", stream=True) for api in APIS]
    finally:
        services.kafka.start()
    assert ({each.model for each in answered}, {each.text for each in others}) == ({"large"}, {up.TEXT})

    def all_billed():
        if worker.poll() is not None and len(space.workers) == 1:  # A supervisor would restart it.
            space.start()
        charges = billed()
        return charges.keys() == {each.request_id for each in answered + others} and charges

    charges = eventually(all_billed, 180).values()
    assert sum(charge.billed_usd for charge in charges if charge.tenant == "acme") == pytest.approx(5 * 0.033)
    assert gateway.metric("dropped_signals", "watch") == 0
    with pytest.raises(openai.RateLimitError):
        ask_as_acme()


def test_while_no_worker_answers_two_replicas_spend_a_cap_only_once(services, serve):
    manifest = MANIFEST + '[tenants.acme]\nallowed_models = ["large"]\ncap_usd = 0.09\n'
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        down = {"KAFKA_BOOTSTRAP_SERVERS": f"127.0.0.1:{unanswered.getsockname()[1]}"}
        environment = services.environment | KEYS | down | {"SIGNALBOX_NAMESPACE": secrets.token_hex(8)}
        replicas = [serve("--kafka", manifest=manifest, environment=environment) for _ in range(2)]
        body, key = body_for("chat", max_tokens=550), {"x-api-key": "acme-key"}  # $0.033, as expected and as billed
        statuses = [each.http.post(PATHS["chat"], json=body, headers=key).status_code for each in replicas * 2]
    assert statuses == [200, 200, 429, 429]
