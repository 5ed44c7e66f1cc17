import json
import re
import runpy
from pathlib import Path

from scripts.harness import ROOT
from signalbox.audit import log
from signalbox.demo import answers, checking
from tests.cascade.depot import manifest_with
from tests.worlds import write_lines


def test_evaluate_counts_every_call_of_a_cascade_and_finds_the_larger_saving(cli, tmp_path):
    history, savings = write_lines(tmp_path / "history.jsonl", answers.history(range(1200))), {}
    for calls in 1, 3:
        Path("m.toml").write_text(manifest_with(cascade={"max_calls": calls}).text)
        savings[calls] = json.loads(cli("evaluate", history, "--manifest", "m.toml", "--json")[1])["savings"]
    one, three = (
        own["saved_usd"]["estimate"] / (own["spent_usd"] + own["saved_usd"]["estimate"]) for own in savings.values()
    )
    assert (
        one < 0.15 < 0.3 < three < savings[3]["moved_share"] * 0.96
    )  # A kept answer saves 96%, less what was discarded.


def test_the_demo_shows_the_broken_model_losing_its_traffic(cli, monkeypatch):
    monkeypatch.setattr(checking, "REQUESTS", 500)
    monkeypatch.setattr(checking, "BROKEN", range(250, 500))
    code, out, _ = cli("demo", "--cascade", "--out", "d")
    assert (code, "All models are simulated" in Path("d/cascade.html").read_text(), "verifies" in out) == (
        0,
        True,
        True,
    )
    assert "Simulated models" in Path("d/cascade.svg").read_text()
    curve = checking.reliability(log.read(Path("d/cascade.msgpack")))
    assert all(abs(foretold - true) < 0.2 for foretold, true in curve[:1] + curve[-2:])
    timeline = json.loads(cli("audit", "report", "d/cascade.msgpack", "--json")[1])["timeline"]
    assert min(timeline["radius"][25:]) < 0.6 < min(timeline["radius"][:19])
    assert max(timeline["shares"]["small"][23:]) < 0.3 < max(timeline["shares"]["small"][:19])


def test_the_example_and_the_manuals_code_run(capsys):
    [code] = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "cascade.md").read_text(), re.M | re.S)
    exec(code)
    runpy.run_path(str(ROOT / "examples" / "cascade.py"))
    assert "kept small" in capsys.readouterr().out
