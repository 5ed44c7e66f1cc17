from collections import Counter

import numpy as np
import pytest

from signalbox import Request
from signalbox.core.features.encoder import FIRST_TOPIC, Encoder
from signalbox.core.features.reading import read
from signalbox.core.features.terms import COUNTS
from tests.core.payloads import prose
from tests.worlds import router_of

ASK = "When is the last train?"
RULES = "Prove each step rigorously, derive the bound, and analyse the complexity of the algorithm. " * 23


def user(*parts):
    return {
        "role": "user",
        "content": [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts],
    }


def system(text):
    return {"role": "system", "content": text}


ANSWER = {"role": "assistant", "content": "Let me see."}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": RULES}
WRAPPINGS = {
    "tag after": lambda ask: [user(f"{ask}\n<system-reminder>{RULES}</system-reminder>")],
    "tag before": lambda ask: [user(f'<house_style version="2">Be `brief`.</house_style>{ask}')],
    "long tag of one word": lambda ask: [user(f"{ask} <preamble>{RULES}</preamble>")],
    "all in tags": lambda ask: [user(f"<task>\n{ask}\n</task>", "<environment_details>Linux</environment_details>")],
    "label": lambda ask: [user(f"{ask}\n\nREMINDER: {RULES}")],
    "own part": lambda ask: [user(ask, RULES)],
    "own message": lambda ask: [user(RULES), user(ask), user("[System note] Be brief.")],
    "late system message": lambda ask: [user(ask), system(RULES)],
    "tool message": lambda ask: [user(ask), ANSWER, {"role": "tool", "content": RULES}],
    "tool result and reminder": lambda ask: [user(ask), ANSWER, user(RESULT, RULES)],
    "result as text": lambda ask: [user(ask), ANSWER, user(f"Observation: {RULES}")],
    "second turn": lambda ask: [user(RULES), ANSWER, user(ask)],
    "sent each turn": lambda ask: [user("Hello", "Use metres."), ANSWER, user(ask, "Use metres.")],
    "go on": lambda ask: [user(ask), ANSWER, user("Yes, go ahead.")],
}


def ask_in(*messages):
    return read(Request(id="r", messages=list(messages))).ask


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_the_ask_is_found_among_boilerplate(wrapping):
    assert ask_in(system(prose(5000)), *WRAPPINGS[wrapping](ASK)) == ASK


@pytest.mark.parametrize(
    "text",
    [
        " Spaces stay. ",
        RULES,
        "Yes",
        "Fix this: <div class='a'><p>Hello</p></div>",
        "<problem>Show that 2 is prime.</problem> Solve it.",
        "Translate <poem>The rails are cold</poem>",
        "Why does this fail?\n```\n<my-button>Go</my-button>\n```",
        "Is List<String> faster if a < b and c > d?",
        "<system-reminder>Nothing else was sent.</system-reminder>",
    ],
    ids=lambda text: text[:20],
)
def test_a_persons_own_text_is_kept_whole(text):
    assert ask_in(user(text)) == text


def test_a_person_who_interrupts_a_tool_is_heard():
    assert ask_in(user("Fix the build."), ANSWER, user(RESULT, ASK)) == ASK


def test_a_stray_backtick_and_unclosed_tags_do_not_hide_a_reminder():
    ask = "What is ` in " + "List<String> " * 100
    assert ask_in(user(f"{ask}<system-reminder>Run `make`.</system-reminder>")) == ask.strip()


def test_with_no_user_the_system_prompt_is_the_ask():
    assert ask_in(system(ASK)) == ASK


def features_of(**fields):
    request = Request(id="r", **fields)
    return Encoder(None).encode([request], [read(request)])[0]


def test_what_surrounds_the_ask_moves_only_the_columns_of_the_task():
    bare = features_of(prompt=ASK)
    contexts = [
        features_of(messages=[system("Be brief."), user(ASK)]),
        features_of(messages=[system("Be kind."), user(ASK)]),
        features_of(messages=[user(ASK)], tools=[{"name": "timetable"}]),
        features_of(messages=[user(ASK)], tools=[{"name": "fares"}]),
        features_of(messages=[user("Hello"), ANSWER, user(ASK)]),
    ]
    assert len({features.tobytes() for features in [bare, *contexts]}) == 6
    for features in contexts:
        assert set(np.flatnonzero(features != bare)) <= set(range(COUNTS, FIRST_TOPIC))


def test_the_date_in_a_system_prompt_does_not_make_it_another():
    np.testing.assert_array_equal(*(features_of(messages=[system(f"It is 3/{day}."), user(ASK)]) for day in (9, 10)))


def easy(n):
    return f"What is the capital of country number {n}?"


def hard(n):
    return f"Prove rigorously that algorithm {n} is optimal, derive the bound and analyse its complexity."


@pytest.fixture(scope="module")
def router():
    models = {
        "cheap": {"capabilities": ["tools"]},
        "dear": {"capabilities": ["tools"], "input_usd_per_mtok": 10, "output_usd_per_mtok": 10},
    }
    rows = [
        {"prompt": ask(n), "outcomes": {"cheap": {"quality": quality}, "dear": {"quality": 0.95}}}
        for n in range(150)
        for ask, quality in ((easy, 0.95), (hard, 0.1))
    ]
    objective = {"lambda": 0.1, "cost_unit_usd": 0.02}
    return router_of(models, exploration={"enabled": False}, objective=objective).fit(rows)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(("ask", "model"), [(easy, "cheap"), (hard, "dear")])
def test_boilerplate_does_not_decide(router, wrapping, ask, model):
    requests = [
        {"id": f"{wrapping} {model} {n}", "messages": [system(RULES * 3), *WRAPPINGS[wrapping](ask(n))]}
        for n in range(50)
    ]
    assert Counter(certificate.model for certificate in router.route(requests)) == {model: 50}


def test_two_applications_are_told_apart_by_their_system_prompts():
    best = {"You write SQL.": "a", "You write poems.": "b"}
    rows = [
        {
            "messages": [system(text), user(easy(n))],
            "outcomes": {name: {"quality": float(name == model)} for name in "ab"},
        }
        for n in range(100)
        for text, model in best.items()
    ]
    router = router_of(exploration={"enabled": False}).fit(rows)
    certificates = router.route({"id": text, "messages": [system(text), user(easy(7))]} for text in best)
    assert [certificate.model for certificate in certificates] == list(best.values())
