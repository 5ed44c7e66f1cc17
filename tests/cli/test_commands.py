import json
import subprocess
import sys
from pathlib import Path

import pytest

from signalbox.demo.providers import MANIFEST, simulate
from tests.worlds import write_lines


def test_the_demo_beats_every_fixed_model_and_its_files_serve_the_other_commands(cli):
    code, out, _ = cli("demo", "--out", "d")
    assert (code, "simulated" in out, "verifies" in out) == (0, True, True)
    rows = {line.split()[0]: [float(cell) for cell in line[19:].split()[:2]] for line in out.splitlines()[2:7]}
    quality, cost = rows.pop("router,")
    assert quality > max(q for q, _ in rows.values()) - 0.02
    assert cost < 0.6 * rows["frontier"][1]
    assert cli("audit", "verify", "d/audit.jsonl")[0] == 0
    assert cli("replay", "d/events.jsonl", "--manifest", "d/signalbox.toml", "--audit", "again")[0] == 0


def test_from_history_to_a_route(cli, tmp_path):
    write_lines(tmp_path / "h.jsonl", simulate(600).history())
    assert cli("init", "--from", "h.jsonl")[0] == 0
    code, _, error = cli("check", "signalbox.toml")
    assert (code, "input_usd_per_mtok" in error) == (2, True)
    assert cli("init")[0] == 2
    Path("signalbox.toml").write_text(MANIFEST)
    assert cli("fit", "h.jsonl", "--manifest", "signalbox.toml", "--out", "s")[0] == 0
    route = (
        "route",
        "Prove that for every integer n > 2, a prime p < 100",
        "--manifest",
        "signalbox.toml",
        "--state",
        "s",
    )
    assert "went to frontier" in cli(*route)[1]
    assert json.loads(cli(*route, "--json", "--set", '{"allowed_models": ["mini"]}')[1])["model"] == "mini"


def test_check_suggests_a_unit_for_a_lens(cli, tmp_path):
    Path("m.toml").write_text(MANIFEST)
    write_lines(
        tmp_path / "s.jsonl",
        [{"type": "signal", "id": "s", "model": "mini", "lens": "answer", "terms": {"schema_match": 70}}],
    )
    assert "typical |e| of 70, outside 0.2 to 1.5: try unit = 100" in cli("check", "m.toml", "--signals", "s.jsonl")[2]


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonsense"],
        ["check", "absent.toml"],
        ["check", "binary"],
        ["route", "x", "--manifest", "m.toml", "--state", "binary"],
        ["route", "x", "--manifest", "m.toml", "--set", '{"regoin": 1}'],
        ["fit", "binary", "--manifest", "m.toml", "--out", "s"],
        ["replay", "m.toml", "--manifest", "m.toml", "--audit", "no/such/folder"],
        ["replay", "--manifest", "m.toml", "--audit", "a"],
        ["audit", "verify"],
        ["audit", "verify", "binary", "--key", "binary"],
        ["topics", "create", "--namespace", "no spaces"],
        ["state", "show", "--redis-url", "http://user:hunter2@127.0.0.1"],
    ],
)
def test_bad_input_exits_2_with_one_line(cli, arguments):
    Path("m.toml").write_text(MANIFEST)
    Path("binary").write_bytes(bytes(range(255, -1, -1)))
    code, out, error = cli(*arguments)
    assert (code, out, error.count("\n"), "hunter2" in error) == (2, "", 1, False)


@pytest.mark.parametrize(
    ("code", "absent"),
    [("import signalbox.cli", "numpy"), ("from signalbox import Router", "sklearn kafka faust redis")],
)
def test_what_is_not_needed_is_not_imported(code, absent):
    loaded = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    assert not set(absent.split()) & set(loaded.stdout.split())
