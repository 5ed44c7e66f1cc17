import json

import pytest

from signalbox.history import read_history
from signalbox.history.names import with_declared_names
from signalbox.history.table import models_in
from signalbox.offline.fitting.prior import fit_prior
from signalbox_schemas.events import HistoryRow, PastOutcome
from tests.history.samples import as_csv, payload, promptfoo_result, spend_log
from tests.worlds import manifest_of, one, router_of, write_lines


def failure(error_class, **more):
    return {"status": "failure", "response_cost": 0, "error_information": {"error_class": error_class, **more}}


def test_litellm_payloads_teach_cost_latency_and_failures(tmp_path):
    payloads = [payload(i, "a") for i in range(200)]
    payloads += [payload(i, "b", **failure("Timeout") if i % 2 else {}) for i in range(200)]
    payloads += [payload(i, "a", cache_hit=True, endTime=5.0) for i in range(200)]
    payloads += [payload(i, "a", **failure("BadRequestError")) for i in range(200)]
    payloads += [payload(i, "b", **failure("BudgetExceededError")) for i in range(200)]
    rivals = one(router_of().fit(write_lines(tmp_path / "calls.jsonl", payloads)), prompt="q 7").candidates
    assert rivals.cost_usd + rivals.latency_s == pytest.approx([0.001, 0.001, 3, 3], rel=0.05)
    assert rivals.failure_rate == pytest.approx((0, 0.45), abs=0.05)
    assert rivals.quality[0] == rivals.quality[1]


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (failure("ContextWindowExceededError"), "invalid"),
        (failure("AnUnknownError", error_code="400"), "invalid"),
        (failure("BudgetExceededError", error_code="429"), "invalid"),
        (failure("RateLimitError", error_code="429", error_rate_limit_category="litellm_rate_limit"), "invalid"),
        (failure("RateLimitError", error_code="429", error_rate_limit_category="vendor_rate_limit"), "rate_limited"),
        (failure("ContentPolicyViolationError", error_code="400"), "refused"),
        (failure("InternalServerError", error_code="500"), "error"),
    ],
)
def test_only_a_models_own_failures_are_blamed_on_it(read, error, status):
    assert read([payload(0, **error)])[0].outcomes["a"].status == status
    assert read(as_csv([spend_log(0, status="failure", metadata=error)]))[0].outcomes["a"].status == status


@pytest.mark.parametrize("as_file", [list, as_csv, lambda logs: [{"data": logs, "total": 3}]])
def test_spend_logs_are_read_from_the_table_or_the_api(read, as_file):
    messages = [{"role": "user", "content": "hi"}]
    logs = [spend_log(0), spend_log(1, proxy_server_request={"model": "a", "messages": messages})]
    bare, stored = read(as_file([*logs, spend_log(2, cache_hit="True"), spend_log(3, call_type="aembedding")]))
    o = bare.outcomes["a"]
    assert (o.cost_usd, o.latency_s, o.output_tokens) == (0.003, 1.75, 50)
    assert (o.input_tokens, o.cached_input_tokens, o.cache_write_tokens) == (2000, 1500, 100)
    assert (bare.prompt, bare.input_tokens, stored.messages, stored.input_tokens) == ("", 2000, messages, None)


@pytest.mark.parametrize(
    "text", ["redacted-by-litellm", "Once upon... (litellm_truncated skipped 7000 chars) ...a time", None]
)
def test_a_log_without_the_whole_text_teaches_no_ratio_of_tokens(read, text):
    messages = text and [{"role": "user", "content": text}]
    usage = {"prompt_tokens": 2000, "completion_tokens": 100, "response_cost": 0.0021}
    rows = read([payload(i, model, messages=messages, **usage) for i in range(300) for model in "ab"])
    prompt = "A sentence of plain words, as people write. " * 200
    fitted = one(router_of().fit(rows), prompt=prompt).candidates
    assert 0.0018 < fitted.cost_usd[0] < 0.003  # for about 2,200 tokens in and 100 out
    if text is None or "redacted" in text:
        assert fitted.latency_s == pytest.approx([3, 3], rel=0.05)
        assert fit_prior(rows, manifest_of()).encoding is None


def test_a_malformed_request_does_not_spoil_the_log(read):
    assert len(read([payload(0, messages=[{"role": "user", "content": 7}]), payload(1)])) == 2


@pytest.mark.parametrize("declared", ["smart", "vertex_ai/gemini-x", "gemini-x", "Gemini-X"])
@pytest.mark.parametrize("logged", ["gemini-x", "vertex_ai/gemini-x"])
def test_a_logged_model_is_known_by_its_group_or_either_name(read, logged, declared):
    rows = read([payload(0, logged, model_group="smart", custom_llm_provider="vertex_ai")])
    assert models_in(with_declared_names(rows, manifest_of([declared, "other"]))) == [declared]


@pytest.mark.parametrize(
    ("models", "called", "meant"),
    [
        ({"a": {"aliases": ["a-0613"]}}, ["A-0613"], ["a"]),
        ({"openai/a": {}}, ["a"], ["openai/a"]),
        ({"openai/a": {}, "azure/a": {}}, ["a"], ["a"]),
        ({"a": {}}, ["a", "azure/a"], ["a", "azure/a"]),
        ({"a": {}}, ["azure/a", "openai/a"], ["azure/a", "openai/a"]),
    ],
)
def test_a_name_is_resolved_only_if_it_can_mean_one_model(models, called, meant):
    rows = [HistoryRow(prompt="x", outcomes=dict.fromkeys(called, PastOutcome()))]
    assert models_in(with_declared_names(rows, manifest_of(models))) == meant


def test_two_names_of_a_model_in_one_row_are_two_trials():
    rows = [HistoryRow(prompt="x", outcomes={"a": PastOutcome(quality=1), "old": PastOutcome(quality=0)})]
    renamed = with_declared_names(rows, manifest_of({"a": {"aliases": ["old"]}}))
    assert [row.outcomes["a"].quality for row in renamed] == [1, 0]


def test_promptfoos_results_are_read(tmp_path):
    chat = [{"role": "user", "content": "y"}]
    results = [
        promptfoo_result("openai:chat:a", "x"),
        promptfoo_result("b", "x", failureReason=2, response={"error": "500"}, score=0, gradingResult=None),
        promptfoo_result("b", json.dumps(chat), response={"cached": True}, gradingResult={"reason": "No assertions"}),
    ]
    (tmp_path / "r.json").write_text(json.dumps({"evalId": "e", "results": {"version": 3, "results": results}}))
    first, second = with_declared_names(read_history(tmp_path / "r.json"), manifest_of())
    a, b = first.outcomes["a"], second.outcomes["b"]
    assert (a.quality, a.cost_usd, a.latency_s, a.output_tokens, a.status) == (0.25, 0.002, 1.2, 20, None)
    assert (first.outcomes["b"].status, first.outcomes["b"].quality) == ("error", None)
    assert (second.messages, b.quality, b.latency_s) == (chat, None, None)


@pytest.mark.parametrize(
    "times",
    [
        {"STARTTIME": "2026-03-01T10:00:00Z", "ENDTIME": "2026-03-01T11:00:02+01:00"},
        {"start_time": 1772359200000, "end_time": 1772359202000},
        {"startTime": 46082.5, "endTime": 46082.5 + 2 / 86400},
    ],
)
def test_times_are_read_as_databases_and_spreadsheets_export_them(read, times):
    [row] = read(as_csv([{"model": "a", "spend": 0.1, "quality": 1} | times]))
    assert (row.outcomes["a"].latency_s, row.outcomes["a"].quality) == pytest.approx((2, 1))


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"usage_object": {"cache_read_input_tokens": 4}}, "model_map_information": {"model_map_key": "k"}},
        {"metadata": json.dumps({"status": "failure", "error_information": {"error_code": "429"}}), "status": None},
        {"metadata": [], "response_cost": float("nan"), "quality": 0.5},
    ],
)
def test_a_payload_reads_the_same_after_the_first_line_where_unused_fields_are_skipped(read, fields):
    assert read([payload(0), payload(1) | fields])[1:] == read([payload(1) | fields])
