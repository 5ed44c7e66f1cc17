import itertools

import pytest

from signalbox import InvalidInput
from signalbox_schemas.events import PastOutcome
from tests.history.samples import as_csv

FULL = PastOutcome(quality=0.5, cost_usd=0.002, latency_s=1.2)


def qualities(rows):
    return [(row.prompt, {model: outcome.quality for model, outcome in row.outcomes.items()}) for row in rows]


@pytest.mark.parametrize("ignore", [(), ("task",)])
def test_ids_that_restart_for_each_task_keep_outcomes_with_their_prompts(read, ignore):
    text = "task,id,prompt,model,quality\nmath,1,sum,a,1\ncode,1,sort,a,0\nmath,1,sum,b,0.75\ncode,1,sort,b,0.25\n"
    assert qualities(read(text, ignore=ignore)) == [("sum", {"a": 1, "b": 0.75}), ("sort", {"a": 0, "b": 0.25})]


def test_a_prompt_may_be_given_only_in_the_first_row_of_its_id(read):
    assert qualities(read("id,prompt,model,quality\n1,x,a,1\n1,,b,0\n")) == [("x", {"a": 1, "b": 0})]


def test_an_id_that_pandas_made_a_float_and_a_no_break_space_do_not_split_a_request(read):
    rows = read("id,prompt,model,quality\n1,x y,a,1\n1.0,x\u00a0y,b,0\n")
    assert qualities(rows) == [("x y", {"a": 1, "b": 0})]


def test_repeated_trials_read_alike_in_any_order(read):
    for lines in itertools.permutations(["x,a,1", "x,a,0", "x,b,0", "x,b,1"]):
        rows = read("\n".join(["prompt,model,quality", *lines]))
        assert qualities(rows) == [("x", {"a": 0, "b": 0}), ("x", {"a": 1, "b": 1})]


@pytest.mark.parametrize(
    "record",
    [
        {"model": "a", "quality": 0.5, "cost_usd": 0.002, "latency_ms": 1200},
        {"Model": "a", "Score": "50%", "Cost ($)": "$0.002", "Latency (ms)": "1200"},
        {"model": "a", "quality": 0.5, "cost": 0.002, "latency": 1.2},
        {"model": "a", "scores": {"helpful": 0.5}, "metrics": {"cost": 0.002, "latencyMs": 1200}},
        {"model": "a", "scores": [{"name": "helpful", "value": 0.5}], "cost": {"total": 0.002}, "duration_s": 1.2},
        {"response": {"model": "a", "cost": 0.002, "latency_s": 1.2}, "judge": {"model": "j", "cost": 1, "score": 0.5}},
        {"outcomes": {"a": {"quality": 0.5, "usage": {"cost_usd": 0.002}, "latency_ms": 1200, "answer": {"cost": 9}}}},
        {"outcomes": {"a": {"quality": "0.5", "cost_usd": 0.002, "latency_s": 1.2, "input_tokens": float("nan")}}},
        {"results": [{"model": "a", "score": 0.5, "cost": 0.002, "latency_ms": 1200}]},
        {"scores": {"a": 0.5}, "costs": {"a": 0.002}, "latency_ms": {"a": 1200}, "metadata": {"turns": 1}},
        {"a": {"quality": 0.5, "metrics": {"cost": 0.002, "latency_ms": 1200}}},
        {"a": 0.5, "a|total_cost": 0.002, "a|latency_ms": 1200},
        {"a": 0.5, "a|Cost (cents)": 0.2, "a|latency_ms": 1200},
        {"model": "a", "quality": 0.5, "cost_cents": 0.2, "latency_ms": 1200},
        {"a_score": 0.5, "a_cost_usd": 0.002, "latency_ms_a": 1200, "a_response": 1},
        {"outcomes.a.quality": 0.5, "outcomes.a.cost_usd": 0.002, "outcomes.a.latency_s": 1.2},
    ],
)
def test_cost_and_latency_are_found_wherever_they_stand(read, record):
    assert read([{"prompt": "x"} | record])[0].outcomes == {"a": FULL}


def test_nested_fields_can_be_named_and_two_candidates_must_be(read):
    record = {"input": {"text": "x"}, "model": "a", "scores": {"fluent": 1, "right": 0.5}}
    with pytest.raises(InvalidInput, match=r"'scores.fluent' and 'scores.right'.*--column quality=NAME"):
        read([record], columns={"prompt": "input.text"})
    rows = read([record], columns={"prompt": "input.text", "quality": "scores.right"})
    assert qualities(rows) == [("x", {"a": 0.5})]


@pytest.mark.parametrize("empty", [{}, [], None, ""])
@pytest.mark.parametrize("columns", [{}, {"outcomes": "scores"}])
def test_an_empty_scores_is_a_prompt_with_no_outcome(read, empty, columns):
    rows = read([{"prompt": "x", "scores": empty}, {"prompt": "y", "scores": {"a": 1}}], columns=columns)
    assert qualities(rows) == [("x", {}), ("y", {"a": 1})]


@pytest.mark.parametrize("text", ["prompt,model,quality,latency\nx,a,1,1200\n", "prompt,a,a|latency\nx,1,1200\n"])
def test_a_latency_of_1200_is_not_taken_for_seconds(read, text):
    with pytest.raises(InvalidInput, match="--column latency_ms=NAME"):
        read(text)
    assert read(text, columns={"latency_ms": "latency"})[0].outcomes["a"].latency_s == 1.2
    assert read(text, columns={"latency_s": "latency"})[0].outcomes["a"].latency_s == 1200


def test_a_cost_that_was_not_read_is_pointed_out(read):
    warnings = []
    read("prompt,model,quality,cost_billed\nx,a,1,3\n", warnings.append)
    assert warnings == ["'cost_billed' was not read. If it is the `cost_usd`, pass --column cost_usd=NAME"]


@pytest.mark.parametrize(
    "content",
    ["prompt,a,b\nx,1,10\n", "prompt,model,score\nx,a,1\nx,b,10\n", [{"prompt": "x", "outcomes": {"a": 1, "b": 10}}]],
)
def test_scores_from_1_to_10_need_their_scale(read, content):
    with pytest.raises(InvalidInput, match="--scale 1-10"):
        read(content)
    assert qualities(read(content, scale=(1, 10))) == [("x", {"a": 0, "b": 1})]


def test_settings_and_flags_are_not_scored_as_models(read):
    rows = read("prompt,temperature,reviewed,is_hard,top_p,alpha,beta\nx,0.7,true,1,0.9,1,0\n")
    assert qualities(rows) == [("x", {"alpha": 1, "beta": 0})]


def test_a_column_that_may_or_may_not_be_a_model_is_asked_about(read):
    text = "prompt,gpt-4o,llama-3-8b,ours\nx,1,0,0.5\n"
    with pytest.raises(InvalidInput, match=r"'ours'.*--ignore.*--model"):
        read(text)
    assert set(read(text, ignore=("ours",))[0].outcomes) == {"gpt-4o", "llama-3-8b"}
    assert set(read(text, models=("openai/gpt-4o", "Ours"))[0].outcomes) == {"gpt-4o", "ours"}


@pytest.mark.parametrize("as_file", [list, as_csv])
def test_tools_bodies_cache_counts_and_invalid_calls_are_kept(read, as_file):
    tools, body = [{"type": "function", "function": {"name": "f"}}], {"messages": [{"role": "user", "content": "y"}]}
    first, second = read(
        as_file(
            [
                {"prompt": "x", "tools": tools, "max_tokens": 9, "model": "a", "status": 400},
                {"body": body, "model": "a", "usage": {"input_tokens": 10, "cache_read_input_tokens": 90}},
            ]
        )
    )
    assert (first.tools, first.max_tokens, first.outcomes["a"].status) == (tools, 9, "invalid")
    assert (second.body, second.outcomes["a"]) == (body, PastOutcome(input_tokens=100, cached_input_tokens=90))


def test_real_model_names_are_not_taken_for_settings_or_measures(read):
    names = ["meta-llama/Llama-3-8B", "amazon.nova-pro-v1:0", "gpt-4.1", "o3", "MiniMax-M2", "RouteLLM weak"]
    assert list(read([{"prompt": "x"} | dict.fromkeys(names, 1)])[0].outcomes) == names
