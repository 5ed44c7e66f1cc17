import json

import numpy as np
import pytest
from msgspec.structs import replace

from signalbox.demo.providers import MANIFEST, simulate
from signalbox.offline.evaluation import halves, holdout
from signalbox.offline.evaluation.truth import comparisons
from signalbox.report import control
from signalbox_schemas.events import HistoryRow, PastOutcome
from tests.worlds import write_lines

ROWS = list(simulate(1500).history())


@pytest.mark.parametrize("options", [[], ["--manifest", "m.toml"]])
def test_it_finds_the_saving_with_or_without_a_manifest(cli, tmp_path, options):
    (tmp_path / "m.toml").write_text(MANIFEST)
    report = json.loads(cli("evaluate", write_lines(tmp_path / "h.jsonl", ROWS), "--json", *options)[1])
    saving, first = report["saving"], report["slices"][0]
    assert saving["model"] == "frontier"
    assert saving["share"]["low"] <= saving["share"]["value"] <= saving["share"]["high"]
    assert saving["share"]["value"] > 0.4
    assert [part["lambda"] for part in report["slices"]] == [0.1, 1.0]
    assert [c["baseline"] for c in first["baselines"]][-2:] == ["(random mix)", "(kNN)"]
    assert first["baselines"][1]["regret"]["high"] < 0
    assert (len(first["by_task"]), len(report["reliability"]), report["control_index"]["compliance"]) == (4, 10, 1.0)


def test_pure_noise_shows_no_gain_so_nothing_is_fitted_on_the_scored_rows():
    luck = np.random.default_rng(0).integers(2, size=(600, 2))
    rows = [
        HistoryRow(
            prompt=f"{i:03d}".translate(str.maketrans("0123456789", "abcdefghij")),
            outcomes={m: PastOutcome(quality=float(q)) for m, q in zip("ab", row, strict=True)},
        )
        for i, row in enumerate(luck)
    ]
    past, held_out = halves.split(rows * 2)
    assert not {row.prompt for row in past} & {row.prompt for row in held_out}
    assert holdout.evaluate(rows * 2, None, "").router.quality == pytest.approx(0.5, abs=0.07)


def test_two_models_with_no_costs_give_apgr_and_a_page_where_names_stay_text(cli, tmp_path):
    names = {"frontier": "<script>$x$", "mini": "b&b"}
    rows = [
        replace(
            r, task="<img>", outcomes={new: PastOutcome(quality=r.outcomes[old].quality) for old, new in names.items()}
        )
        for r in ROWS
    ]
    code, out, _ = cli("evaluate", write_lines(tmp_path / "h.jsonl", rows), "--html", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert (code, "lacks costs" in out) == (0, True)
    assert 0.6 < float(out.partition("APGR ")[2][:5]) < 0.8
    assert "&lt;script&gt;$x$" in page
    assert not any(text in page for text in ("<script", "<img", 'src="', 'href="http'))


def test_a_history_with_one_model_a_row_is_pointed_to_what_if(cli, tmp_path):
    rows = [replace(row, outcomes=dict([list(row.outcomes.items())[i % 4]])) for i, row in enumerate(ROWS)]
    code, _, error = cli("evaluate", write_lines(tmp_path / "h.jsonl", rows))
    assert (code, "what-if" in error) == (2, True)


def test_intervals_are_paired():
    noise = np.random.default_rng(0).normal(size=500)
    regret = comparisons(noise + 0.01, {"rival": noise})[0].regret
    assert (regret.low, regret.high) == pytest.approx((-0.01, -0.01))


def test_stability_is_positive_when_regret_falls_after_a_shrink():
    shrinks = np.random.default_rng(0).normal(size=40)
    radius = np.repeat(-shrinks.cumsum(), 5)
    assert control.stability(radius, np.roll(radius, 5)) == pytest.approx(1)


def test_a_tie_for_the_best_model_does_not_inflate_the_saving():
    grades = np.random.default_rng(0).integers(2, size=len(ROWS)).tolist()
    rows = [
        replace(
            row, outcomes={"a-dear": PastOutcome(quality=a, cost_usd=0.01), "b": PastOutcome(quality=b, cost_usd=0.001)}
        )
        for row, a, b in zip(ROWS, grades, reversed(grades), strict=True)
    ]
    saving = holdout.evaluate(rows, None, "").saving
    assert (saving.model, saving.share.value) == ("b", 0)


def test_repeated_trials_give_one_result_in_any_order(cli, tmp_path):
    luck = np.random.default_rng(0)
    lines = [
        {
            "prompt": row.prompt,
            "model": model,
            "quality": int(luck.random() < 0.6),
            "cost": row.outcomes[model].cost_usd,
        }
        for row in ROWS[:150]
        for model in ("mini", "frontier")
        for _ in range(3)
    ]
    orders = lines, sorted(lines, key=lambda line: (line["quality"], line["model"]))
    first, second = (cli("evaluate", write_lines(tmp_path / "h.jsonl", order), "--json")[1] for order in orders)
    assert first == second
    assert "trials are averaged" in first


def test_a_history_may_use_aliases_and_request_bodies(cli, tmp_path):
    (tmp_path / "m.toml").write_text(MANIFEST.replace("mini = {", 'mini = { aliases = ["mini-0613"],'))
    rows = [
        HistoryRow(
            body={"messages": [{"role": "user", "content": row.prompt}]},
            outcomes={model.replace("mini", "mini-0613"): outcome for model, outcome in row.outcomes.items()},
        )
        for row in ROWS[:200]
    ]
    report = json.loads(cli("evaluate", write_lines(tmp_path / "h.jsonl", rows), "--manifest", "m.toml", "--json")[1])
    assert "mini" in [model["name"] for model in report["models"]]


def test_the_models_and_the_scale_of_a_wide_table_can_be_named(cli, tmp_path):
    rows = [{"prompt": row.prompt, "gpt-4o": 10, "ours": 1, "effort": 3} for row in ROWS[:100]]
    path = write_lines(tmp_path / "h.jsonl", rows)
    assert "--model" in cli("evaluate", path, "--scale", "1-10")[2]
    out = cli("evaluate", path, "--scale", "1-10", "--model", "gpt-4o", "--model", "ours", "--json")[1]
    assert {model["name"]: model["quality"] for model in json.loads(out)["models"]} == {"gpt-4o": 1, "ours": 0}
