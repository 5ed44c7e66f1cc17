"""Damaged files of each kind are read, or refused with InvalidInput. Set MUTATIONS for a longer run."""

import copy
import json
import os
import random
import tomllib
from contextlib import suppress

import pytest
import tomli_w
import yaml

from signalbox import InvalidInput, Manifest, files
from signalbox.demo.providers import MANIFEST
from signalbox.history import draft, proxy_config, read_history
from signalbox.history.price_list import PriceList
from signalbox.history.table import models_in, outcome_table
from signalbox.offline.evaluation.halves import one_row_a_prompt
from tests.history.samples import CONFIG, PRICES, as_csv, payload, promptfoo_result, spend_log, workbook

MUTATIONS = int(os.environ.get("MUTATIONS", "100"))
ODD_VALUES = [
    *(None, True, -1, 0, 0.5, 2**64, 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "x", "-", "1e999", "a|b", "|", ".", "{", "[1]", "\0", "\ud800", "²", "x" * 300, "Total", "os.environ/X"),
    *([], {}, [[]], [None], [{}], {"": {}}, {"model": []}, [{"name": [], "value": {}}], {"range": [None]}),
]
ODD_KEYS = ["", "|", "model", "prompt", "outcomes", "scores", "status", "data", "aliases", "tiers", "range", "\ud800"]

CHAT = [{"role": "user", "content": "x"}]
HISTORIES = [
    [{"id": 1, "messages": CHAT, "tools": [{}], "outcomes": {"a": {"quality": 1, "status": "ok", "answer": CHAT[0]}}}],
    [{"id": 1, "prompt": "x", "model": m, "score": 1, "usage": {"cost": 1, "latency_ms": 9}} for m in "aab"],
    [{"prompt": "x", "task": "t", "a": 1, "b": 0, "a|cost": 0.5, "b_latency": 1}] * 2,
    [{"body": {"messages": CHAT}, "results": [{"model": "a", "quality": 1}], "max_tokens": 5}] * 2,
    [payload(0, model_group="g"), payload(1, status="failure", error_information={"error_code": "400"})],
    [spend_log(0, custom_llm_provider="p"), spend_log(1, proxy_server_request={"input": "x", "instructions": "y"})],
    [promptfoo_result("openai:a", "x"), promptfoo_result("b", json.dumps(CHAT))],
]
FULL_MANIFEST = f"""{MANIFEST}
[models.tiered]
input_usd_per_mtok = 1
output_usd_per_mtok = 2
aliases = ["other"]
tiers = [{{above_input_tokens = 9, input_usd_per_mtok = 2, output_usd_per_mtok = 3}}]
[budget]
cap_usd = 5
period = "month"
timezone = "Europe/Paris"
[tenants.acme]
allowed_models = ["tiered"]
"""


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutants(sample, write):
    """The sample as bytes, with a value or a key changed, a part removed or, one time in five, some bytes damaged."""
    chance = random.Random(0)
    for _ in range(MUTATIONS):
        tree = json.loads(json.dumps(sample))
        for _ in range(chance.randint(1, 2)):
            node, key = chance.choice(list(places(tree)) or [([0], 0)])
            if (kind := chance.random()) < 0.7:
                node[key] = copy.deepcopy(chance.choice(ODD_VALUES))
            elif kind < 0.85 and isinstance(node, dict):
                node[chance.choice(ODD_KEYS)] = node.pop(key)
            else:
                del node[key]
        try:
            written = write(tree)
        except (TypeError, AttributeError, UnicodeError):  # The format cannot hold this mutant.
            continue
        data = bytearray(written.encode(errors="replace") if isinstance(written, str) else written)
        if chance.random() < 0.2:
            start = chance.randrange(len(data) + 1)
            data[start : start + chance.choice([0, 1, len(data)])] = chance.randbytes(chance.randint(0, 2))
        yield data


def survives(path, sample, write, use):
    read = 0
    for data in mutants(sample, write):
        path.write_bytes(data)
        with suppress(InvalidInput):
            use(path)
            read += 1
    return 0 < read < MUTATIONS


def as_workbook(records):
    cells = [[value if type(value) is int else str(value) for value in record.values()] for record in records]
    return workbook({"s": [list(records[0]) if records else [], *cells]})


def use_history(path):
    rows = read_history(path)
    outcome_table(one_row_a_prompt(rows), models_in(rows))
    draft.manifest_text(draft.tables_for(rows, None), print)


@pytest.mark.parametrize("sample", HISTORIES)
@pytest.mark.parametrize(
    ("name", "write"), [("h.json", json.dumps), ("h.jsonl", lambda records: "\n".join(map(json.dumps, records)))]
)
def test_json_histories(tmp_path, sample, name, write):
    assert survives(tmp_path / name, sample, write, use_history)


@pytest.mark.parametrize("sample", [HISTORIES[i] for i in (0, 1, 2, 5)])
def test_csv_histories(tmp_path, sample):
    assert survives(tmp_path / "h.csv", sample, as_csv, use_history)


def test_workbooks(tmp_path):
    assert survives(tmp_path / "h.xlsx", HISTORIES[2], as_workbook, use_history)


def test_event_files(tmp_path):
    assert survives(tmp_path / "e.json", HISTORIES[1], json.dumps, lambda path: list(files.items(path)))


def test_price_files(tmp_path):
    def use(path):
        listed = PriceList(path)
        draft.manifest_text({name: listed.model(name) for name in ("vertex_ai/gemini-x", "ranged", "own")}, print)

    own = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 2, "aliases": ["b"], "context_tokens": 9}
    sample = {"own": own} | {name: PRICES[name] for name in ("gemini-x", "dashscope/ranged")}
    assert survives(tmp_path / "p.json", sample, json.dumps, use)


def test_proxy_configs(tmp_path):
    def use(path):
        draft.manifest_text(proxy_config.tables_of(path, PriceList(tmp_path / "p.json"), (), print), print)

    (tmp_path / "p.json").write_text(json.dumps(PRICES))
    assert survives(tmp_path / "config.yaml", yaml.safe_load(CONFIG), yaml.safe_dump, use)


def test_manifests(tmp_path):
    assert survives(tmp_path / "m.toml", tomllib.loads(FULL_MANIFEST), tomli_w.dumps, lambda p: Manifest.load(p).digest)
