import csv
import json
from collections import Counter

import pyarrow.parquet
import pytest

from signalbox import Certificate, audit
from tests.audit.limited import limited_log


@pytest.fixture(autouse=True)
def log(sealed, tmp_path):
    (tmp_path / "log").write_bytes(b"".join(sealed))


def test_explain_shows_the_rivals_what_excluded_them_and_what_relaxing_would_buy(cli):
    code, out, _ = cli("audit", "explain", "capped", "log")
    assert code == 0
    assert "went to mini" in out
    assert out.count("excluded: max_cost_usd") == 3
    assert "Shadow price of max_cost_usd" in out
    assert "Lifting region:mars would have admitted" in cli("audit", "explain", "=refused", "log")[1]
    assert cli("audit", "explain", "absent", "log")[0] == 2


def test_tables_hold_each_certificate_and_no_formula(cli, tmp_path):
    for name in "out.csv", "out.parquet":
        assert cli("audit", "export", "log", "--out", name)[0] == 0
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    certificates = [record for record in audit.read(tmp_path / "log") if isinstance(record, Certificate)]
    assert [(row["request_id"], row["utility"]) for row in table] == [(c.request_id, c.utility) for c in certificates]
    assert {row["request_id"] for row in rows} - {c.request_id for c in certificates} == {"'=refused"}


@pytest.mark.parametrize("kind", ["signal", "contrast", "update"])
def test_other_kinds_export(cli, tmp_path, kind):
    assert cli("audit", "export", "log", "--out", "out.parquet", "--kind", kind)[0] == 0
    expected = sum(record.__struct_config__.tag == kind for record in audit.read(tmp_path / "log"))
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").num_rows == expected > 0


def test_the_charges_in_the_tables_sum_to_each_tenants_bill(cli, tmp_path):
    log, tables, billed = limited_log(tmp_path / "limited"), {}, Counter()
    for kind in "certificate", "signal", "match":
        assert cli("audit", "export", log, "--out", "out.parquet", "--kind", kind)[0] == 0
        tables[kind] = pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()
    for row in tables["signal"] + tables["match"]:
        billed[row["charge.tenant"]] += row["charge.billed_usd"] or 0
    lines = json.loads(cli("audit", "report", log, "--json")[1])["spend"]["by_tenant"]
    assert billed == pytest.approx({line["tenant"]: line["billed_usd"] for line in lines})
    assert Counter(row["tenant"] for row in tables["certificate"]) == {
        each["tenant"]: each["requests"] for each in lines
    }
    assert [row["attempt"] for row in tables["signal"] if row["request_id"] == "2"] == [1, 2]


@pytest.mark.parametrize(
    ("request_id", "words"),
    [
        ("spent", "was left under its share of the cap of '=acme'"),
        ("limited", "its share of 2 requests a minute"),
        ("probe", "past a ceiling as a probe"),
        ("early", "billed $0.004"),
        ("r2", "used its fallback, frontier"),
    ],
)
def test_explain_tells_of_limits_probes_and_what_followed(cli, tmp_path, request_id, words):
    assert words in cli("audit", "explain", request_id, limited_log(tmp_path / "limited"))[1]


def test_tail_shows_the_last_records(cli):
    assert [json.loads(line)["kind"] for line in cli("audit", "tail", "log", "-n", 2, "--json")[1].splitlines()] == [
        "seal",
        "seal",
    ]
    assert "->" in cli("audit", "tail", "log", "-n", 30)[1]


def test_a_report_of_a_live_log(cli, tmp_path):
    report = json.loads(cli("audit", "report", "log", "--json", "--html", "page.html")[1])
    assert (report["requests"], report["control_index"]["compliance"], report["feedback"]) == (
        1202,
        1.0,
        {"matched": 1195},
    )
    coder = report["pools"][0]  # Its errors close the gate a little.
    assert 0 < coder["rsi_env"] == pytest.approx(coder["gate"] * coder["pool"]["rsi"])
    assert coder["gate"] < 1
    assert (tmp_path / "page.html").read_text().count("<svg") == 6
