import json
from pathlib import Path

import pytest

from signalbox import Manifest
from tests.baseline.office import Office, manifest_with
from tests.history.samples import PRICES
from tests.worlds import write_lines


def test_init_declares_todays_model_and_makes_it_the_baseline(cli):
    Path("p.json").write_text(json.dumps(PRICES))
    assert cli("init", "--prices", "p.json", "--model", "ranged", "--baseline", "vertex_ai/gemini-x")[0] == 0
    manifest = Manifest.load("signalbox.toml")
    assert (manifest.baseline.model, len(manifest.models)) == ("vertex_ai/gemini-x", 2)


def test_init_refuses_a_baseline_that_the_history_lacks(cli, tmp_path):
    code, _, error = cli("init", "--from", write_lines(tmp_path / "h.jsonl", Office().history(5)), "--baseline", "gone")
    assert code != 0
    assert "'gone' is not among the models: cheap, dear" in error
    assert not Path("signalbox.toml").exists()


def test_fit_warns_of_a_history_with_no_pairs(cli, tmp_path):
    Path("m.toml").write_text(manifest_with().text)
    rows = [row | {"outcomes": {"dear": row["outcomes"]["dear"]}} for row in Office().history(60)]
    error = cli("fit", write_lines(tmp_path / "h.jsonl", rows), "--manifest", "m.toml", "--out", "s")[2]
    assert "nothing will move until live grades come" in error


@pytest.mark.parametrize("shadow", [False, True])
def test_evaluate_says_what_the_baseline_would_save(cli, tmp_path, shadow):
    Path("m.toml").write_text(manifest_with({"shadow": shadow}).text)
    history = write_lines(tmp_path / "h.jsonl", Office().history(2000))
    savings = json.loads(cli("evaluate", history, "--manifest", "m.toml", "--json")[1])["savings"]
    assert savings["saved_usd"]["low"] > 0.4 * savings["spent_usd"]
    assert savings["quality_change"]["low"] > -0.03


def test_a_small_history_in_which_nothing_was_lost_is_not_taken_for_proof(cli, tmp_path):
    Path("m.toml").write_text(manifest_with().text)
    history = write_lines(tmp_path / "h.jsonl", Office(proof=0.9).history(200))
    out = cli("evaluate", history, "--manifest", "m.toml")[1]
    assert ("do not yet show" in out, "points could be lost" in out) == (True, True)
