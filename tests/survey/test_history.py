import json
import re
from pathlib import Path

import pytest
from aiohttp import web

from tests.gateway.provider import fails, sends
from tests.survey.conftest import MANIFEST, sums


def test_a_survey_gives_history_that_fits_and_the_saving_that_evaluate_gives(world, cli):
    code, out, error = world.survey(sums(60), *world.graded, "--json")
    assert (code, error.startswith("120 calls for 60 prompts will cost about $")) == (0, True)
    assert (
        json.loads(out)["savings"]
        == json.loads(cli("evaluate", "h.jsonl", "--manifest", "m.toml", "--json")[1])["savings"]
    )
    assert cli("fit", "h.jsonl", "--manifest", "m.toml", "--out", "s")[0] == 0
    small = [row["outcomes"]["small"] for row in world.rows]
    assert [outcome["quality"] for outcome in small] == [float(n % 4 != 0) for n in range(60)]
    assert small[1]["answer"] == {"role": "assistant", "content": "2"}
    assert (small[1]["input_tokens"], small[1]["output_tokens"], small[1]["latency_s"] > 0) == (12, 20, True)
    assert sum(o["cost_usd"] for row in world.rows for o in row["outcomes"].values()) == pytest.approx(world.bill)
    assert len(world.grader.calls) == 60 + 15


def test_a_judges_grades_are_marked_and_its_calls_are_in_the_spend(world):
    code, out, error = world.survey(sums(60), "--judge", "large")
    assert (code, "model-labelled" in out, f"has spent ${world.bill:.4f}" in error) == (0, True, True)
    assert [row["outcomes"]["small"]["quality"] for row in world.rows] == [float(n % 4 != 0) for n in range(60)]
    assert all(outcome["is_model_labelled"] for row in world.rows for outcome in row["outcomes"].values())
    tests = sum("That is all" in text for _, text in world.sent)
    assert (len(world.provider.calls) - tests, 2 * 8 <= tests < 2 * 15) == (120 + 45 + 2 * 15, True)


def test_a_judge_that_passes_every_answer_leaves_no_grades_and_stops_the_survey(world):
    async def lenient(call):
        if code := re.match(r"Request (\w+): ", question := call.body["messages"][-1]["content"]):
            verdict = f"{code[1]} A=10" + " B=10" * ("Answer B" in question)
            return web.json_response({"choices": [{"message": {"content": verdict}, "finish_reason": "stop"}]})
        return await world.answers(call)

    world.provider.otherwise = lenient
    code, _, error = world.survey(sums(200), "--judge", "large")
    assert (code, "its grades are not used" in error, len(world.rows) < 150) == (2, True, True)
    assert not any("quality" in outcome for row in world.rows for outcome in row["outcomes"].values())
    assert world.survey(None, *world.graded)[0] == 0
    assert sum(row["outcomes"]["small"]["quality"] for row in world.rows) == 150


def test_grades_can_be_added_later_without_asking_again(world):
    assert "no grades" in world.survey(sums(8))[2]
    assert world.survey(None, *world.graded)[0] == 0
    assert (len(world.provider.calls), world.rows[0]["outcomes"]["large"]["quality"]) == (16, 1.0)


def test_a_limit_samples_a_sorted_file_and_a_higher_one_adds_to_the_sample(world):
    world.survey(sums(100), "--limit", "10")
    first = {row["id"] for row in world.rows}
    assert (len(first), max(map(int, first)) > 50) == (10, True)
    world.survey(None, "--limit", "15")
    assert (first < {row["id"] for row in world.rows}, len(world.provider.calls)) == (True, 30)
    world.survey(None, "--limit", "1")
    assert len(world.rows) == 15


def test_a_baseline_that_the_survey_cut_short_is_not_graded_as_if_it_were_whole(world):
    error = world.survey(sums(2), *world.graded, "--max-tokens", "5")[2]
    assert "cut short" in error
    assert [{m for m, o in row["outcomes"].items() if "quality" in o} for row in world.rows] == [{"small"}] * 2
    world.survey(None, *world.graded, "--max-tokens", "5", "--ask-again")
    assert len(world.provider.calls) == 4
    world.survey(None, "--ask-again")
    outcomes = [outcome for row in world.rows for outcome in row["outcomes"].values()]
    assert [(outcome["output_tokens"], "quality" in outcome) for outcome in outcomes] == [(20, False)] * 4


@pytest.mark.parametrize("name", ["h.jsonl", "h.jsonl.journal"])
def test_a_file_that_is_not_the_surveys_is_never_written_over(world, name):
    Path(name).write_text("my notes\n")
    assert (world.survey(sums(2))[0], Path(name).read_text(), world.provider.calls) == (2, "my notes\n", [])


def test_a_history_that_someone_has_edited_is_never_written_over(world):
    world.survey(sums(2))
    Path("h.jsonl").write_text(edited := Path("h.jsonl").read_text().replace('"status"', '"quality":1,"status"'))
    code, _, error = world.survey(sums(3))
    assert (code, "has changed" in error, Path("h.jsonl").read_text()) == (2, True, edited)


def test_a_dry_run_sends_and_writes_nothing(world):
    code, _, error = world.survey(sums(3), "--dry-run", "--judge", "large")
    assert (code, "The judge will cost about" in error, world.provider.calls) == (0, True, [])
    assert list(Path().glob("h.*")) == []


def test_an_answer_that_utf8_cannot_hold_does_not_spoil_the_history(world):
    world.provider.will(sends(b'{"choices": [{"message": {"content": "a\\ud800", "x": NaN}}]}'))
    assert world.survey(sums(1))[0] == 0
    assert world.rows[0]["outcomes"]["large"]["answer"] == {"content": "a?", "x": None}


def test_a_prompt_that_one_model_turns_down_is_not_held_against_it(world):
    world.provider.will(fails(400, "This model's maximum context length is 8 tokens."))
    code, _, error = world.survey(sums(1))
    assert (code, "turned down" in error, list(world.rows[0]["outcomes"])) == (0, True, ["small"])


def test_constraints_bind_the_models_the_judge_and_the_grader(world, monkeypatch):
    Path("m.toml").write_text(MANIFEST + 'regions = ["eu"]\n[tenants.acme]\nallowed_models = ["small"]')
    terms = [{"region": "eu"}, {"allowed_models": ["small"]}, {"tenant": "acme"}, {"max_cost_usd": 0.05}]
    records = [body | own for body, own in zip(sums(4), terms, strict=True)]
    world.survey(records[:3], "--judge", "large")
    world.survey(records, *world.graded)
    assert sorted(world.sent) == [("small", f"{n} + {n}") for n in range(4)]
    assert all(call.body.keys() == {"model", "messages", "max_tokens"} for call in world.provider.calls)
    assert ["quality" in row["outcomes"]["small"] for row in world.rows] == [False, True, True, True]
    monkeypatch.setenv("SIGNALBOX_GRADER_REGIONS", "us,eu")
    world.survey(None, *world.graded)
    assert "quality" in world.rows[0]["outcomes"]["small"]
