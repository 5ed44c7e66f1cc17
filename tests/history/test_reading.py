import gzip
import json

import pyarrow.parquet
import pytest

from signalbox import InvalidInput
from signalbox.history import Layout, read_history
from tests.history.samples import workbook

ROWS = [
    {
        "prompt": 'Say "hé",\nplease',
        "outcomes": {"a": {"quality": 1.0, "cost_usd": 0.5}, "b": {"quality": 0.0, "cost_usd": 0.25}},
    },
    {"prompt": "42", "outcomes": {"a": {"quality": 0.5, "cost_usd": 0.5}}},
]
SAY = '"Say ""hé"",\nplease"'
LONG = f"prompt,model,quality,cost_usd\n{SAY},a,1,0.5\n42,a,0.5,0.5\n{SAY},b,0,0.25\n"
WIDE = "prompt,a,b,a|total_cost,b|total_cost,a|model_response,oracle\n"
WIDE += f"{SAY},True,FALSE,0.5,0.25,yes sir,a\n42,0.5,,0.5,,no,a\n"


def simple(rows):
    return [(row.prompt, {m: (o.quality, o.cost_usd) for m, o in row.outcomes.items()}) for row in rows]


EXPECTED = [(ROWS[0]["prompt"], {"a": (1.0, 0.5), "b": (0.0, 0.25)}), ("42", {"a": (0.5, 0.5)})]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("h.jsonl", "\n".join(map(json.dumps, ROWS))),
        ("h.JSONL.gz", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("indented.jsonl", "\n".join(json.dumps(row, indent=2) for row in ROWS)),
        ("enveloped.json", json.dumps({"data": ROWS, "page": 1})),
        ("noted.csv", "Prompt,version 2\n" + LONG + "Average,,0.5,0.42\n"),
        ("h.jsonl.txt", "\n".join(map(json.dumps, ROWS))),
        ("spelt.csv", LONG.replace("42,a", "42, A")),
        ("mac.csv", LONG.replace("\n", "\r")),
        ("array.json", json.dumps(ROWS, indent=1)),
        ("totalled.csv", WIDE.replace("a|total_cost", "A|Total Cost") + "Total,,,1,0.25,,\n"),
        ("long.csv", LONG),
        ("wide.csv.gz", WIDE),
        ("windows.csv", "\ufeff" + LONG.replace("\n", "\r\n")),
        (
            "titled.csv",
            "Results of my prompt tests,,,\n\n"
            + LONG.replace("prompt,model,quality,cost_usd", " Prompt,MODEL,Quality ,Cost USD")
            + ",,,\n",
        ),
        ("german.csv", f"prompt;model;quality;cost_usd\n{SAY};a;1;0,5\n{SAY};b;0;0,25\n42;a;50%;0,5\n"),
        ("pandas.tsv", f"\tprompt\ta\tb\ta|cost\tb|cost\n0\t{SAY}\t1\t0\t$0.5\t0.25\n1\t42\t.5\tNA\t0.5\tNA\n"),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    assert simple(read_history(tmp_path / name)) == EXPECTED


def test_parquet_nested_and_long(tmp_path):
    long = [
        {"prompt": row["prompt"], "model": model} | outcome
        for row in ROWS
        for model, outcome in row["outcomes"].items()
    ]
    for rows in ROWS, long:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "h.parquet")
        assert simple(read_history(tmp_path / "h.parquet")) == EXPECTED


def test_columns_and_encoding_can_be_named(tmp_path):
    (tmp_path / "h.csv").write_text(LONG.replace("prompt,model,quality", "question,llm,score"), "cp1252")
    layout = Layout({"prompt": "question", "model": "llm", "quality": "score"}, encoding="cp1252")
    assert simple(read_history(tmp_path / "h.csv", layout)) == EXPECTED
    with pytest.raises(InvalidInput, match="--encoding"):
        read_history(tmp_path / "h.csv")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("h.csv", "question,a\nx,1\n", "--column prompt=NAME"),
        ("h.csv", "prompt,quality\nx,1\n", "--column model=NAME"),
        ("h.csv", "prompt,model,points\nx,a,1\n", "--column quality=NAME"),
        ("h.csv", "prompt,a\nx,1\ny,7\n", "line 3: 'a'"),
        ("h.csv", "prompt,a\nx,1\ny,good\n", "line 3: 'a'.* not a plain number"),
        ("h.csv", "prompt,a,a\nx,1,0\n", "two columns"),
        ("h.csv", "prompt,a\nx, y,1\n", "more cells"),
        ("h.csv", 'prompt,model,cost\nx,a,"1,234"\n', "plain number"),
        ("h.csv", 'prompt,a\n"x,1\n', "line 2"),
        ("h.csv", "prompt;model;input_tokens\nx;a;1.000\n", "thousands separator"),
        ("h.csv", "prompt,a\n", "no rows"),
        ("h.jsonl", '{"prompt": "x"}\n[1]\n', "line 2"),
        ("h.parquet", "not parquet", "arquet"),
        ("h.csv.gz", "not gzip", "gzip"),
    ],
)
def test_a_bad_file_says_why(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidInput, match=f"{name}: .*{cause}"):
        read_history(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(("name", "text"), [("h.csv", LONG), ("h.jsonl", "\n".join(map(json.dumps, ROWS)))])
def test_utf_16_needs_no_option(tmp_path, name, text, encoding):
    (tmp_path / name).write_text(text, encoding)
    assert simple(read_history(tmp_path / name)) == EXPECTED


def test_a_workbook_is_read_from_its_sheet_of_prompts(tmp_path):
    table = [["Results"], [], ["Prompt", "a", "b", "a cost", "b cost"], [ROWS[0]["prompt"], 1, 0, 0.5, 0.25]]
    table += [[42, 0.5, "", 0.5], ["Total", 1.5, 0, 1, 0.25]]
    path = tmp_path / "h.XLSX"
    path.write_bytes(workbook({"Notes": [["by the evaluation team"]], "Run 1": table}))
    assert simple(read_history(path)) == EXPECTED
    path.write_bytes(workbook({"Run 0": table[:4], "Run 1": table}))
    with pytest.raises(InvalidInput, match=r"Run 0, Run 1 .* --sheet"):
        read_history(path)
    assert simple(read_history(path, Layout(sheet="Run 1"))) == EXPECTED


@pytest.mark.parametrize(
    ("text", "prompts"),
    [
        ("prompt,a,b\nx,1,0\nTotal,0,1\ny,1,1\n", "x Total y"),
        ("prompt,a,b\nx,1,0\ny,1,1\nTotal,0,1\n", "x y Total"),
        ("prompt,a,b\nx,1,0\ny,1,1\nTotal,2,1\n", "x y"),
        ("a,b,prompt\n1,0,x\n0,1,Total\n1,1,y\n2,2,Total\n", "x Total y"),
        ("quality,model,prompt\n1,a,x\n1,a,y\n2,,Total\n", "x y"),
        ("prompt,model,quality\nx,a,1\nTotal,a,1\nTotal,b,0\nTotal,,2\n", "x Total"),
    ],
)
def test_a_prompt_that_says_total_is_not_a_row_of_totals(tmp_path, text, prompts):
    (tmp_path / "h.csv").write_text(text)
    assert [row.prompt for row in read_history(tmp_path / "h.csv")] == prompts.split()
