import gzip
import json

import pyarrow.parquet
import pytest

from signalbox import InvalidInput
from signalbox.history import Layout, read_history
from tests.worlds import one, router_of, write_lines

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
        ("h.csv", "prompt,model,score\nx,a,1\n", "--column quality=NAME"),
        ("h.csv", "prompt,a\nx,1\ny,7\n", "line 3: 'a'"),
        ("h.csv", "prompt,a\nx,1\ny,good\n", "line 3: the quality of 'a'"),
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


def test_litellm_payloads_teach_cost_latency_and_failures(tmp_path):
    def payload(i, model, **more):
        call = {
            "id": f"{model}{i}",
            "call_type": "acompletion",
            "model": model,
            "messages": [{"role": "user", "content": f"q {i}"}],
        }
        usage = {
            "status": "success",
            "response_cost": 0.001,
            "prompt_tokens": 10,
            "completion_tokens": 990,
            "startTime": 5.0,
            "endTime": 8.0,
        }
        return call | usage | more

    failure = {
        "status": "failure",
        "response_cost": 0,
        "completion_tokens": 0,
        "error_information": {"error_class": "Timeout"},
    }
    payloads = [payload(i, "a") for i in range(200)] + [payload(i, "b", **failure if i % 2 else {}) for i in range(200)]
    payloads += [payload(i, "a", cache_hit=True, endTime=5.0) for i in range(200)]
    rivals = one(router_of().fit(write_lines(tmp_path / "calls.jsonl", payloads)), prompt="q 7").candidates
    assert rivals.cost_usd + rivals.latency_s == pytest.approx([0.001, 0.001, 3, 3], rel=0.05)
    assert rivals.failure_rate == pytest.approx((0, 0.45), abs=0.05)
    assert rivals.quality[0] == rivals.quality[1]
