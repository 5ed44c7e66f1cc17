import json
import random

import msgspec
import pytest

from signalbox.answers import Question, terms_in, terms_of
from signalbox.answers.conformance import Conformance
from signalbox_schemas.answer_terms import FLAWS, AnswerTerms

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "unit": {"enum": ["C", "F"]}, "days": {"type": "integer"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOL = {"name": "weather", "description": "The weather in a city."}
ASKED = {"messages": [{"role": "user", "content": "What is the weather in Oslo for 3 days?"}]}
TOOLS = {
    "chat": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
    "responses": [TOOL | {"type": "function", "parameters": SCHEMA}],
    "messages": [TOOL | {"input_schema": SCHEMA}],
}


def call(arguments, name="weather"):
    return {"content": None, "tool_calls": [{"id": "1", "function": {"name": name, "arguments": arguments}}]}


def flaws(message, ending=None, **body):
    return FLAWS & terms_of(Question(ASKED | body), message, ending=ending).keys()


@pytest.mark.parametrize("api", TOOLS)
@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (call('{"city": "Oslo", "days": 3.0}'), set()),
        (call('{"city": "Oslo"'), {"malformed"}),
        (call('{"days": 3}'), {"malformed"}),
        (call('{"city": "Oslo", "days": true}'), {"malformed"}),
        (call('{"city": "Oslo", "unit": "K"}'), {"malformed"}),
        (call('{"city": "Oslo", "wind": 1}'), {"malformed"}),
        (call('{"city": "Oslo"}', name="climate"), {"malformed"}),
        ({"content": "Which Oslo?"}, set()),
    ],
)
def test_a_call_that_breaks_its_schema_is_flawed_in_every_api(api, message, expected):
    assert flaws(message, tools=TOOLS[api]) == expected


@pytest.mark.parametrize(
    "body",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    ],
)
def test_text_must_fit_the_schema_that_was_asked_for(body):
    assert flaws({"content": '{"city": "Oslo"}'}, **body) == set()
    assert flaws({"content": '{"town": "Oslo"}'}, **body) == flaws({"content": "Oslo"}, **body) == {"malformed"}


def test_words_in_place_of_a_required_call_are_flawed():
    assert flaws({"content": "Sunny."}, tools=TOOLS["chat"], tool_choice="required") == {"malformed"}


@pytest.mark.parametrize("phrase", ["It will rain and then ", "明天会下雨，然后", "и снова дождь, "])  # noqa: RUF001
def test_a_loop_is_seen_in_any_language(phrase):
    assert flaws({"content": "Well. " + phrase * 200}) == {"looping"}


def test_a_table_or_a_list_of_records_is_no_loop():
    rows = [{"id": i, "name": f"user {i}", "is_active": True, "role": "member of the staff"} for i in range(60)]
    table = "\n".join(f"| {i} | row number {i} of the table | yes | no | not known |" for i in range(60))
    assert flaws({"content": json.dumps(rows, indent=2)}) == flaws({"content": table}) == set()


def test_an_empty_answer_is_flawed_but_a_picture_or_a_refusal_is_not():
    assert flaws({"content": None}) == flaws({"content": " \n"}) == {"empty"}
    assert flaws({"content": None, "images": [{}]}) == flaws({"content": None, "refusal": "No."}) == set()


def test_the_callers_own_limit_is_no_flaw_of_the_model():
    assert flaws({"content": "Sun"}, "length", max_tokens=1) == set()
    assert flaws({"content": "Sun"}, "length", max_tokens=900) == flaws({"content": "Sun"}, "length") == {"cut"}


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"content": "It is"}, "finish_reason": "length"}]},
        {"content": [{"type": "text", "text": "It is"}], "stop_reason": "max_tokens"},
        {
            "output": [{"type": "message", "content": [{"type": "output_text", "text": "It is"}]}],
            "incomplete_details": {"reason": "max_output_tokens"},
        },
    ],
)
def test_the_same_answer_has_the_same_terms_in_every_api(reply):
    assert terms_in(Question(ASKED), reply) == terms_of(Question(ASKED), {"content": "It is"}, ending="length")


def test_unlikely_tokens_are_a_surprise():
    reply = {"choices": [{"message": {"content": "Rain"}, "logprobs": {"content": [{"logprob": -0.694}]}}]}
    assert terms_in(Question(ASKED), reply)["surprise"] == 0.5


@pytest.mark.parametrize(
    ("text", "wavers"),
    [
        ("The answer is 4.\nNo, 2 and 3 make 5. The answer is 5.", True),
        ("The answer is 5.\nTo check, 5 less 3 is 2. So the answer is **5**.", False),
        ("答案是4。\n不对。所以答案是5。\n答案是5。", True),
        ("First \\boxed{4}.\n\\boxed{5}", True),
    ],
)
def test_an_answer_that_states_different_conclusions_wavers(text, wavers):
    terms = terms_of(Question(ASKED), {"content": text})
    assert (terms["concluded"], "wavering" in terms) == (1.0, wavers)


def test_the_parameters_that_a_call_leaves_out_are_counted():
    question = Question(ASKED | {"tools": TOOLS["chat"]})
    assert terms_of(question, call('{"city": "Oslo"}'))["omitted"] == 0.666
    assert "omitted" not in terms_of(question, call('{"city": "Oslo", "days": 3, "unit": "C", "other": 1}'))


def test_arguments_and_tools_are_held_against_the_ask():
    asked, other = (Question({"tools": TOOLS["chat"]}, ask) for ask in ("The weather in Oslo?", "Book me a table."))
    fitting, stray = (terms_of(question, call('{"city": "Oslo"}')) for question in (asked, other))
    assert ("invented" in fitting, stray["invented"]) == (False, 1)
    assert fitting["off_topic"] < stray["off_topic"]


@pytest.mark.parametrize(
    ("one", "other", "least", "most"),
    [
        ("六乘七。所以答案是42。", "Six sevens. The answer is 42.", 1, 1),
        ("Six sevens. The answer is 42.", "Six sevens. The answer is 41.", 0, 0),
        ("明天奥斯陆会下雨。\n请带伞。", "奥斯陆明天会下雨。\n请记得带伞。", 0.7, 0.9),
        ("It will rain in Oslo.\nTake a coat.", "Bake the bread.\nLet it cool.", 0, 0.1),
    ],
)
def test_agreement_is_exact_for_conclusions_and_graded_for_free_text(one, other, least, most):
    terms = terms_of(Question(ASKED), {"content": one}, first={"content": other})
    assert least <= terms.get("agreement", 0) <= most


def test_a_schema_that_links_to_itself_cannot_hold_up_the_caller():
    assert Conformance().fits({}, {"allOf": [{"$ref": "#"}] * 50})


def test_a_local_link_is_followed():
    schema = {"$defs": {"day": {"type": "integer"}}, "items": {"anyOf": [{"$ref": "#/$defs/day"}, {"type": "null"}]}}
    assert [Conformance().fits(value, schema) for value in ([1, None], [1, "2"])] == [True, False]


def test_any_json_in_any_place_gives_terms_that_a_signal_takes():
    rng = random.Random(0)
    keys = ["type", "function", "name", "arguments", "parameters", "properties", "items", "required", "enum", "anyOf"]
    keys += ["allOf", "$ref", "const", "content", "text", "tool_calls", "format", "schema", "additionalProperties"]

    def anything(depth=0):
        if (kind := rng.randrange(4 if depth < 4 else 2)) < 2:
            return rng.choice([None, True, 0, 1.5, "", "weather", "{}", "[1]", "#", "\ud800", "object", "1e999"])
        values = [anything(depth + 1) for _ in range(rng.randrange(4))]
        return values if kind == 2 else {rng.choice(keys): value for value in values}

    for _ in range(3000):
        tools = rng.choice([anything(), [{"name": "weather", "parameters": anything(), "description": anything()}]])
        body = {
            "tools": tools,
            "tool_choice": anything(),
            "response_format": rng.choice([anything(), {"schema": tools}]),
        }
        messages = [{"content": anything(), "tool_calls": anything()}, call(anything()), call(json.dumps(anything()))]
        terms = terms_of(Question(body, "Oslo \ud800 3"), rng.choice(messages), first=rng.choice(messages))
        assert msgspec.convert(terms, AnswerTerms) == terms
