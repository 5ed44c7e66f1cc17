import asyncio
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from signalbox.survey.limits import MAX_FAILURES_IN_A_ROW, Halt
from tests.gateway.provider import fails, hangs, sends
from tests.survey.conftest import MANIFEST, sums


@pytest.mark.parametrize("grading", [(), ("--judge", "large")])
def test_the_cap_holds_with_long_answers_and_across_runs(world, grading):
    world.output_tokens = 10**6 if not grading else 900
    for usd in 0.3, 0.3, 0.1, 0.6:
        before = world.bill
        code, _, error = world.survey(sums(40), "--max-tokens", "1000", *grading, usd=usd)
        assert (code, "stopped short" in error) == (0, True)
        assert usd - 0.08 < world.bill <= max(usd, before)
    assert sum(len(row["outcomes"]) < 2 for row in world.rows) <= 1
    assert len(set(world.sent)) == len(world.sent)


def test_an_upstream_that_bills_more_than_the_bound_makes_the_bound_grow(world):
    world.input_tokens = 20_000
    world.survey(sums(40), usd=2)
    assert 1 < world.bill <= 2


def test_a_cap_too_small_for_one_call_spends_nothing(world):
    code, _, error = world.survey(sums(2), usd=0.01)
    assert (code, "--max-tokens" in error, world.provider.calls) == (2, True, [])


def test_answers_with_no_usage_count_against_the_cap_at_their_bound(world):
    world.provider.otherwise = sends(b'{"choices": [{"message": {"content": "1"}}]}')
    assert "reported no usage" in world.survey(sums(40), usd=0.5)[2]
    assert world.provider.models.count("large") <= 0.5 / (4096 * 30e-6)


def interrupted(world, number, behaviour):
    """Runs a survey that gets the signal while its eleventh call is open. Returns its exit code."""
    world.survey(sums(20), "--dry-run")
    is_open, is_signalled = threading.Event(), threading.Event()

    async def waits(call):
        is_open.set()
        await asyncio.to_thread(is_signalled.wait, 60)
        return await behaviour(call)

    world.provider.will(*[world.answers] * 10, waits)
    command = [sys.executable, "-m", "signalbox", *world.arguments(*world.graded, "--concurrency", "1")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert is_open.wait(60)
        assert "another survey" in world.survey(None)[2]
        process.send_signal(number)
        next((line for line in process.stderr if line.startswith("Waiting")), None)
        is_signalled.set()
        return process.wait(60)


def test_after_kill_9_no_call_is_paid_for_twice(world):
    assert interrupted(world, signal.SIGKILL, hangs) == -signal.SIGKILL
    with Path("h.jsonl.journal").open("a") as journal:
        journal.write('{"type":"ended","ke')
    code, _, error = world.survey(None, *world.graded)
    assert (code, "1 answers never came" in error, "may have cost $0.12" in error) == (0, True, True)
    assert len(set(world.sent)) == len(world.sent) == 40
    assert "may have cost $0.12" in world.survey(None, *world.graded, "--ask-again")[2]
    assert len(world.sent) == 41
    assert sum("quality" in outcome for row in world.rows for outcome in row["outcomes"].values()) == 40
    assert "may have cost $0.12" in world.survey(None, *world.graded)[2]


def test_an_interrupt_keeps_the_answer_that_is_being_paid_for(world):
    assert interrupted(world, signal.SIGINT, world.answers) == 130
    assert sum(len(row["outcomes"]) for row in world.rows) == len(world.sent) == 11


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only when the survey waits."""
    clock = SimpleNamespace(now=1000.0)
    clock.time = lambda: clock.now

    async def sleep(_, seconds):
        clock.now += seconds

    monkeypatch.setattr(Halt, "sleep", sleep)
    for module in "pacing", "calling":
        monkeypatch.setattr(f"signalbox.survey.{module}.time", clock)
    return clock


@pytest.mark.parametrize(("limit", "most"), [("rpm = 3", 3), ("tpm = 2000", 3)])
def test_no_minute_passes_a_rate_limit_also_across_runs(world, clock, limit, most):
    Path("m.toml").write_text(MANIFEST + limit)
    world.output_tokens, times = 600, []

    async def answers(call):
        times.extend([clock.now] * (call.model == "small"))
        return await world.answers(call)

    world.provider.otherwise = answers
    for count in 2, 5, 10:
        assert world.survey(sums(count), "--concurrency", "1")[0] == 0
    assert len(times) == 10
    assert all(later - earlier >= 60 for earlier, later in zip(times, times[most:], strict=False))


def test_a_429_is_waited_out_and_a_500_is_tried_again(world, clock):
    world.provider.will(fails(429, headers={"retry-after": "30"}), fails(500))
    assert world.survey(sums(1))[0] == 0
    assert (clock.now >= 1030, world.rows[0]["outcomes"]["large"]["status"]) == (True, "ok")


def test_a_model_that_rejects_max_tokens_still_gets_a_limit(world):
    world.provider.will(fails(400, "Unsupported parameter: 'max_tokens' is not supported with this model."))
    world.survey(sums(3))
    limits = [call.body.get("max_completion_tokens") for call in world.provider.calls if call.model == "large"]
    assert limits == [None, 4096, 4096, 4096]


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [
        (fails(401, "Incorrect API key provided: sk-secret-key"), "refused the key"),
        (fails(404, "Not Found"), "check its base URL"),
        (fails(404, code="model_not_found"), "does not know the model"),
        (fails(429, code="insufficient_quota"), "out of credit"),
        (sends(b"<html>Welcome</html>"), "check its base URL"),
    ],
)
def test_a_wrong_key_or_url_stops_the_survey_at_its_first_call(world, monkeypatch, behaviour, words):
    monkeypatch.setenv("SIGNALBOX_UPSTREAM_API_KEY", "sk-secret-key")
    world.provider.otherwise = behaviour
    code, _, error = world.survey(sums(30))
    assert (code, words in error, len(world.provider.calls), Path("h.jsonl").exists()) == (2, True, 1, False)
    assert "secret" not in error + Path("h.jsonl.journal").read_text()
    world.provider.otherwise = world.answers
    assert (world.survey(None)[0], len(world.rows)) == (0, 30)


def test_a_grader_that_never_works_stops_the_survey_early(world):
    world.grader.otherwise = fails(404)
    code, _, error = world.survey(sums(30), *world.graded)
    assert (code, "the grader answered with status 404" in error) == (2, True)
    assert len(world.provider.calls) == 2 * MAX_FAILURES_IN_A_ROW
