"""Answers that are checked before the caller gets them."""

import asyncio
import json
import os
import signal
import socket
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from scripts.harness import eventually
from signalbox import Manifest, Router, audit
from signalbox.demo import answers
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.comparing import Comparison
from signalbox.gateway.metrics import Metrics
from signalbox.grading.vetting import Credit
from signalbox_schemas.records import CascadeStep, Observation
from tests.gateway import provider as up
from tests.gateway.running import APIS, PATHS, body_for

# With no baseline and no fit, every request is checked, and an empty answer is worth a call to the other model.
MANIFEST = """
objective = {latency_unit_s = inf}
exploration.enabled = false
cascade.max_calls = 2
models.small = {input_usd_per_mtok = 1.0, output_usd_per_mtok = 1.0}
models.large = {input_usd_per_mtok = 2.0, output_usd_per_mtok = 2.0}
"""


async def empty(call):
    return web.json_response(json.loads(json.dumps(up.whole(call), ensure_ascii=False).replace(up.TEXT, "")))


def outcomes(gateway, request_id):
    return [(each.model, each.status) for each in gateway.signals(request_id)]


def reserved_usd(gateway):
    """What the latest request still holds, beside its bills."""
    certificate, records = gateway.certificates()[-1], gateway.records()
    later = [each for each in records if each.seq > certificate.seq and isinstance(each, Observation | CascadeStep)]
    return certificate.estimate.cost_usd + sum(each.charge.reserved_usd for each in later if each.charge)


@pytest.fixture
def gateway(serve):
    return serve(manifest=MANIFEST)


def test_a_flawed_answer_is_replaced_unseen_and_both_calls_are_billed(gateway, provider, cli):
    for api in APIS:
        provider.will(empty)
        reply = gateway.ask(api)
        first, second = provider.models[-2:]
        assert (reply.text, reply.model, first != second) == (up.TEXT, second, True)
        assert [each.charge.billed_usd > 0 for each in gateway.observations(reply.request_id)] == [True, True]
        assert gateway.grade(reply.request_id).json()["model"] == second
    assert [gateway.metric("cascade_steps_total", step=step) for step in ("ask", "keep")] == [3, 3]
    assert cli("audit", "verify", gateway.data)[0] == 0


def test_a_stream_a_named_model_and_several_choices_get_one_call(gateway, provider):
    provider.will(lambda call: up.streaming(call, up.framed([up.chunk(finish="stop"), "[DONE]"])), empty, empty)
    assert [gateway.ask(**fields).text for fields in ({"stream": True}, {"model": "small"}, {"n": 2})] == [""] * 3
    assert len(provider.calls) == 3


def test_if_the_later_call_fails_the_caller_gets_the_first_answer(gateway, provider):
    provider.will(empty, up.fails(500))
    reply = gateway.ask()
    assert (reply.text, reply.model) == ("", "small")
    assert outcomes(gateway, reply.request_id) == [("small", "ok"), ("large", "error")]
    assert gateway.grade(reply.request_id).json()["model"] == "small"


def test_a_later_model_that_rejects_a_setting_is_asked_again_without_it(gateway, provider):
    provider.will(empty, up.fails(400, "Unsupported parameter: 'temperature' is not supported with this model."))
    reply = gateway.ask(temperature=0.2)
    assert (reply.text, reply.model, reply.headers["x-signalbox-adapted"]) == (up.TEXT, "large", "temperature")
    assert reserved_usd(gateway) == pytest.approx(0)


def test_the_deadline_ends_a_later_call_and_is_no_outage(gateway, provider):
    for _ in range(80):  # The router asks only a model that it expects to answer in time.
        gateway.ask(model="large")
    provider.reset()
    provider.will(empty, up.hangs)
    reply = gateway.ask(extra_headers={"x-signalbox-route": json.dumps({"deadline_ts": time.time() + 4})})
    assert outcomes(gateway, reply.request_id) == [("small", "ok"), ("large", "invalid")]
    eventually(lambda: provider.calls[1].was_cancelled)


def test_a_caller_who_leaves_while_its_answer_is_checked_leaves_nothing_reserved(gateway, provider):
    async def stops_the_keeper(call):
        os.kill(gateway.keeper, signal.SIGSTOP)
        return await empty(call)

    provider.will(stops_the_keeper)
    body = json.dumps(body_for("chat"))
    head = f"POST {PATHS['chat']} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port)) as caller:
        caller.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: provider.calls and provider.calls[0].is_over)
        gateway.http.get("/v1/models")  # The gateway has read the answer by the time that it serves this.
    gateway.http.get("/v1/models")
    os.kill(gateway.keeper, signal.SIGCONT)
    eventually(lambda: len(gateway.latest_signals()) == 2)
    assert (provider.models, reserved_usd(gateway)) == (["small"], pytest.approx(0))


def test_under_a_baseline_the_caller_gets_the_answer_of_the_model_that_is_named(serve, provider, tmp_path, cli):
    Router.from_manifest(Manifest.parse(answers.MANIFEST)).fit(answers.history(range(1000))).save(tmp_path / "state")

    async def simulated(call):
        reply = answers.reply(int(call.body["user"]), call.model)
        return web.json_response({"choices": [{"message": reply.message, "finish_reason": reply.ending}]})

    gateway, provider.otherwise = serve("--state", tmp_path / "state", manifest=answers.MANIFEST), simulated
    replies = {number: gateway.ask(user=str(number), **answers.body(number)) for number in range(1000, 1040)}
    assert {"small", "large"} <= {reply.model for reply in replies.values()}
    for number, reply in replies.items():
        assert reply.text == answers.reply(number, reply.model).message["content"]
    billed = [each for each in gateway.observations() if each.charge.billed_usd]
    assert len(replies) < len(provider.calls) == len(billed)
    assert cli("audit", "verify", gateway.data)[0] == 0


def test_a_comparison_reuses_an_answer_that_the_cascade_has():
    def call(model, number, text):
        attempt = Attempt(request_id="r", number=number, model=model, estimated_input_tokens=1)
        return SimpleNamespace(attempt=attempt, message=lambda: {"content": text})

    service = SimpleNamespace(decider=AsyncMock(), metrics=Metrics())  # It has nothing to make a call with.
    first, kept = call("small", 1, "41"), call("large", 2, "42")
    inquiry = SimpleNamespace(id="r", gradable=SimpleNamespace(asked=None))
    inquiry.catalogue = SimpleNamespace(manifest=Manifest.parse(MANIFEST))
    asyncio.run(Comparison(service, inquiry, kept, [first, kept], None, Credit()).run(["small"]))
    [verdict] = service.decider.observe.await_args.args
    assert (verdict.model, verdict.attempt, verdict.role, verdict.agrees) == ("small", 1, "comparison", False)


def test_over_kafka_the_workers_take_the_step_and_without_them_the_answer_is_kept(namespace, serve, provider):
    space = namespace(MANIFEST, shards=2)
    worker = space.start().ready()
    gateway = serve("--kafka", manifest=MANIFEST, environment=space.environment)
    provider.will(empty)
    reply = gateway.ask()
    assert (reply.text, reply.model, provider.models) == (up.TEXT, "large", ["small", "large"])
    steps = [each for each in audit.read_kafka(space.settings) if isinstance(each, CascadeStep)]
    assert [(step.ask, step.keep) for step in steps] == [("large", None), (None, "large")]

    async def kills_the_worker(call):
        worker.kill()
        return await empty(call)

    provider.will(kills_the_worker)
    assert (gateway.ask().text, gateway.metric("cascade_steps_total", step="unchecked")) == ("", 1)
