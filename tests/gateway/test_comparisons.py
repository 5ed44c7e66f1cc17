import asyncio
import json
import re
import signal
from contextlib import suppress

import openai
import pytest
from aiohttp import web

from scripts.harness import eventually
from signalbox import audit
from signalbox.report.live import live_report
from tests.gateway import provider as providers
from tests.gateway.running import APIS, MODELS

MANIFEST = 'baseline = {model = "large", compare = 1.0}\n' + MODELS


async def small_differs(call):
    """It also plays the grader and the judge, who both find the small model's answer wrong."""
    if call.http.path.endswith("/grade"):
        return web.json_response({"quality": float(call.model != "small")})
    answer = providers.whole(call)
    question = call.body["messages"][-1]["content"]
    if code := re.search(r"Answer A (\w+): (.*)", question):
        a, b = (10, 0) if providers.TEXT in code[2] else (0, 10)
        text = (
            json.dumps({"score_of_A": a, "score_of_B": b})
            if "response_format" in call.body
            else f"{code[1]} A={a} B={b}"
        )
        answer["choices"][0]["message"]["content"] = text
    elif call.model == "small":
        answer["choices"][0]["message"]["content"] = "Wrong"
    return web.json_response(answer)


def verdicts(gateway, count=2):
    def found():
        return {s.model: s for s in gateway.signals() if s.agrees is not None}

    eventually(lambda: gateway.metric("comparisons_total") >= count, what="verdicts")
    return found()


def stopped(gateway):
    gateway.process.send_signal(signal.SIGTERM)
    assert gateway.process.wait(30) == 0


def test_a_caller_never_waits_for_a_comparison_and_a_drain_does(serve, provider):
    released = []

    async def slow_but_for_the_baseline(call):
        while call.model != "large" and not released:
            await asyncio.sleep(0.01)
        return await providers.answers(call)

    gateway, provider.otherwise = serve(manifest=MANIFEST), slow_but_for_the_baseline
    assert gateway.ask("messages").model == "large"
    gateway.process.send_signal(signal.SIGTERM)
    eventually(lambda: gateway.process.events("draining"), what="the drain")
    released.append(True)
    assert gateway.process.wait(30) == 0
    assert {(s.model, s.agrees) for s in gateway.signals() if s.agrees is not None} == {
        ("small", True),
        ("medium", True),
    }


def test_only_answers_that_differ_reach_the_grader(serve, provider):
    gateway, provider.otherwise = serve("--grader", f"{provider.url}/grade", manifest=MANIFEST), small_differs
    gateway.ask()
    found = verdicts(gateway)
    assert (found["small"].agrees, found["small"].quality, found["small"].served_quality) == (False, 0.0, 1.0)
    assert (found["medium"].agrees, found["medium"].quality) == (True, None)
    assert sorted(call.model for call in provider.calls if call.api == "grade") == ["large", "small"]
    assert "Wrong" not in gateway.process.log.read_text()


def test_a_judge_is_billed_and_the_saving_is_net_of_it_in_the_report_and_the_metrics(serve, provider):
    gateway, provider.otherwise = serve("--judge", "medium", manifest=MANIFEST), small_differs
    gateway.ask()
    assert verdicts(gateway)["small"].is_model_labelled
    stopped(gateway)
    bills = [(o.signal.role, o.charge.billed_usd) for o in gateway.observations() if o.charge.billed_usd]
    assert sorted(str(role) for role, _ in bills) == ["None", "comparison", "comparison", *["judge"] * 4]
    report = live_report(audit.read(gateway.data))
    assert report.savings.saved_usd.estimate == pytest.approx(-sum(usd for role, usd in bills if role))
    assert [point.name for point in report.models] == ["large"]
    gateway.start()
    eventually(lambda: gateway.metric("spent_usd"), what="the savings")
    assert gateway.metric("spent_usd") == pytest.approx(sum(usd for _, usd in bills))
    assert gateway.metric("saved_usd", bound="estimate") == pytest.approx(report.savings.saved_usd.estimate)


def test_a_judge_that_passes_every_answer_gives_no_grade(serve, provider):
    async def lenient(call):
        if code := re.search(r"Answer A (\w+): ", call.body["messages"][-1]["content"]):
            verdict = {"score_of_A": 10, "score_of_B": 10}
            text = json.dumps(verdict) if "response_format" in call.body else f"{code[1]} A=10 B=10"
            return web.json_response({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
        return await small_differs(call)

    gateway, provider.otherwise = serve("--judge", "medium", manifest=MANIFEST), lenient
    gateway.ask()
    assert (verdicts(gateway)["small"].agrees, verdicts(gateway)["small"].quality) == (False, None)
    assert "its grades are not used" in gateway.process.log.read_text()


def test_a_request_that_must_not_be_sent_again_or_elsewhere_is_not(serve, provider):
    gateway = serve(manifest=MANIFEST)
    gateway.ask("responses", tools=[{"type": "web_search"}])
    gateway.ask("responses", previous_response_id=gateway.ask("responses", model="large").events[0].id)
    gateway.ask(extra_headers={"x-signalbox-route": json.dumps({"allowed_models": ["large"]})})
    stopped(gateway)
    assert provider.models == ["large"] * 4


def test_a_streamed_answer_is_compared_too_and_every_answer_has_its_terms(serve, provider):
    gateway = serve(manifest=MANIFEST)
    assert [gateway.ask(api, stream=True).text for api in APIS] == [providers.TEXT] * 3
    verdicts(gateway, 6)
    assert [s.agrees for s in gateway.signals() if s.agrees is not None] == [True] * 6
    assert [bool(s.answer_terms) for s in gateway.signals() if s.status] == [True] * 9


def test_a_grader_that_fails_leaves_the_answers_ungraded_and_the_gateway_well(serve, provider):
    async def no_grades(call):
        return web.Response(status=500) if call.api == "grade" else await small_differs(call)

    gateway, provider.otherwise = serve("--grader", f"{provider.url}/grade", manifest=MANIFEST), no_grades
    gateway.ask()
    assert (verdicts(gateway)["small"].agrees, verdicts(gateway)["small"].quality) == (False, None)
    assert gateway.ask().model == "large"


def test_a_burst_of_callers_with_slow_comparisons_does_not_pass_a_cap(serve, provider):
    released, usage = [], {"prompt_tokens": 500, "completion_tokens": 10}

    async def slow_but_for_the_baseline(call):
        while call.model == "small" and not released:
            await asyncio.sleep(0.01)
        answer = json.loads((await small_differs(call)).body)
        return web.json_response(answer | {"usage": usage})

    prices = {"large": 10, "small": 0.3}
    manifest = 'baseline = {model = "large", compare = 1.0}\nbudget = {cap_usd = 0.3}\n' + "".join(
        f"models.{name} = {{input_usd_per_mtok = {usd}, output_usd_per_mtok = {usd}}}\n" for name, usd in prices.items()
    )
    gateway, provider.otherwise = serve("--judge", "large", manifest=manifest), slow_but_for_the_baseline
    long = [{"role": "user", "content": "word " * 500}]
    with suppress(openai.APIStatusError):  # until the cap refuses
        for turn in range(80):
            gateway.ask(model="auto" if turn < 30 else "large", messages=long, max_tokens=10)
    released.append(True)
    stopped(gateway)
    spend = live_report(audit.read(gateway.data)).spend
    assert provider.models.count("small") > 2
    assert 0.28 < spend.billed_usd <= 0.3
    assert spend.reserved_usd == 0


def test_a_judge_that_the_manifest_lacks_is_refused(cli, tmp_path):
    (tmp_path / "signalbox.toml").write_text(MANIFEST)
    code, _, error = cli("serve", "--manifest", "signalbox.toml", "--upstream", "http://127.0.0.1:1/v1", "--judge", "x")
    assert (code, "--judge names no model" in error) == (2, True)
