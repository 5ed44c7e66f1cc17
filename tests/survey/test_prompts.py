import json
from pathlib import Path

import pytest

from tests.survey.conftest import sums

ASK = [{"role": "user", "content": "7 + 7"}]


@pytest.mark.parametrize(
    "record",
    [
        {"model": "old", "messages": ASK, "stream": True, "stream_options": {}, "n": 3, "models": ["dear"]},
        {"prompt": "7 + 7", "expected": "14"},
        {"type": "request", "id": "r", "ts": 1, "messages": ASK, "metadata": {"user": 1}},
        {"custom_id": "r", "method": "POST", "url": "/v1/chat/completions", "body": {"model": "old", "messages": ASK}},
        {"id": 3, "messages": ASK, "outcomes": {"old": {"quality": 1}}},
        {"messages": ASK, "model": "old", "score": 1},
        {"call_type": "completion", "response_cost": 0.1, "model": "old", "messages": ASK},
    ],
)
def test_only_the_request_is_sent_whatever_record_holds_it(world, record):
    assert world.survey([record, record])[0] == 0
    assert [call.body for call in world.provider.calls] == [
        {"messages": ASK, "max_tokens": 4096, "model": model} for model in ("large", "small")
    ]


def test_a_bodys_settings_reach_the_models_and_the_history(world):
    body = {"messages": ASK, "temperature": 0, "max_completion_tokens": 50, "its_own": 1}
    world.survey([body | {"model": "auto"}])
    assert (world.provider.calls[0].body, world.rows[0]["body"]) == (body | {"model": "large"}, body)


@pytest.mark.parametrize(
    ("fields", "limit"), [({"max_tokens": 50.0}, 50), ({"max_tokens": -1}, 4096), ({"options": {"num_predict": 9}}, 9)]
)
def test_every_call_has_a_limit_that_its_api_obeys(world, fields, limit):
    world.survey([{"model": "auto", "messages": ASK} | fields])
    assert [repr(call.body["max_tokens"]) for call in world.provider.calls] == [repr(limit)] * 2


def test_a_number_in_quotes_does_not_make_a_body_lose_its_settings(world):
    code, _, error = world.survey([{"model": "auto", "system": "Add.", "messages": ASK, "max_tokens": "50"}])
    assert (code, "line 1: `max_tokens` must be a number" in error) == (2, True)


def test_a_table_is_read_and_a_constraint_in_it_is_not_passed_over(world):
    Path("p.csv").write_text("question;region\n7 + 7;eu\n")
    options = "--column", "prompt=question"
    code, _, error = world.survey(None, *options, prompts="p.csv")
    assert (code, "may be a constraint" in error, world.provider.calls) == (2, True, [])
    assert world.survey(None, *options, "--ignore", "region", prompts="p.csv")[0] == 0
    assert world.rows[0]["prompt"] == "7 + 7"


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": ASK, "web_search_options": {}},
        {"messages": ASK, "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"messages": ASK, "mcp_servers": [{"name": "shop"}]},
        {"messages": [{"role": "assistant", "content": [{"type": "thinking", "signature": "s"}]}, *ASK]},
        {"input": "7 + 7", "tools": [{"type": "mcp", "server_label": "shop"}]},
        {"input": "7 + 7", "previous_response_id": "resp_1"},
        {"input": "7 + 7", "conversation": {"id": "conv_1"}},
        {"input": "7 + 7", "prompt": {"id": "pmpt_1"}},
    ],
)
def test_a_request_with_server_side_tools_or_stored_state_is_never_sent(world, fields):
    code, _, error = world.survey([fields, fields | {"model": "auto"}, {"body": fields}, *sums(1)])
    assert (code, "(3)" in error, world.sent) == (0, True, [("large", "0 + 0"), ("small", "0 + 0")])


def test_each_model_is_asked_in_an_api_that_its_upstream_speaks(world):
    url = json.dumps(world.provider.url)
    tables = [f'[models.large]\nbase_url = {url}\nname = "big"\napis = ["messages"]']
    tables += [f'[models.small]\nbase_url = {url}\napis = ["chat", "responses"]']
    Path("u.toml").write_text("\n".join(tables))
    records = [{"prompt": "1 + 1"}, {"input": "2 + 2"}, {"system": "Add.", "messages": ASK, "max_tokens": 99}]
    assert world.survey(records, "--upstreams", "u.toml")[0] == 0
    calls = sorted((call.model, call.api) for call in world.provider.calls)
    assert calls == [("big", "messages"), ("big", "messages"), ("small", "chat"), ("small", "responses")]
    assert all(outcome["answer"]["content"] for row in world.rows for outcome in row["outcomes"].values())


@pytest.mark.parametrize("bad", [{"note": 1}, {"messages": ASK, "region": 5}, {"messages": [{"content": 5}]}, [1]])
def test_a_bad_line_is_named_before_anything_is_spent(world, bad):
    code, _, error = world.survey([*sums(1), bad])
    assert (code, "p.jsonl: line 2" in error, world.provider.calls) == (2, True, [])
