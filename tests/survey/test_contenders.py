from pathlib import Path

from aiohttp import web

from signalbox.survey.contenders import Contenders
from signalbox_schemas.manifest import Baseline
from tests.survey.conftest import MANIFEST, PRICES, sums

COSTS = {"large": 1.0, "good": 0.1, "poor": 0.05}


def spared_after(prompts, grades, baseline):
    contenders = Contenders(baseline)
    for number in range(prompts):
        contenders.count({"large": 1.0, "good": float(number % 20 > 0), "poor": float(number % 2)}, COSTS, grades, 0)
    return contenders.spared()


def test_a_model_is_spared_only_under_a_baseline_on_evidence_and_while_over_half_is_graded():
    baseline = Baseline(model="large")
    assert spared_after(100, 2, baseline) == ["poor"]
    assert spared_after(100, 1, baseline) == spared_after(40, 2, baseline) == spared_after(100, 2, None) == []


def test_a_spared_answer_is_kept_and_a_second_run_does_not_grade_it(world, monkeypatch):
    async def answers(call):
        if call.model != "tiny":
            return await world.answers(call)
        choice = {"message": {"role": "assistant", "content": "No idea"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})

    monkeypatch.setitem(PRICES, "tiny", (1e-6, 1e-6))
    world.provider.otherwise = answers
    Path("m.toml").write_text(MANIFEST + "[models.tiny]\ninput_usd_per_mtok = 1.0\noutput_usd_per_mtok = 1.0")
    code, _, error = world.survey(sums(120), *world.graded)
    tiny, asked = [row["outcomes"]["tiny"] for row in world.rows], len(world.grader.calls)
    assert (code, "could save next to nothing" in error) == (0, True)
    assert all("answer" in each for each in tiny)
    assert 50 <= sum("quality" in each for each in tiny) < 70
    assert all("quality" in row["outcomes"]["small"] for row in world.rows)
    world.survey(None, *world.graded)
    assert len(world.grader.calls) == asked
