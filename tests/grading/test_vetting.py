import asyncio
import json
import random
import re

import pytest

from signalbox.grading import Case, Judge, Verdict, agree
from signalbox.grading.spoiling import spoiled
from signalbox.grading.vetting import Credit, VettedJudge
from tests.grading.test_judge import MANIFEST

CASES = 300


def trusted(score):
    """For each case, whether its grades count. `score` gets an answer's text, its place, and the case's number."""

    async def ask(case, chat):
        prompt = chat["messages"][-1]["content"]
        shown = [json.loads(line)["content"] for line in re.findall(r"^Answer \w \w+: (.*)", prompt, re.MULTILINE)]
        a, b = (score(text, place, int(case.id)) for place, text in enumerate(shown))
        return Verdict(message={"content": f"{prompt.split()[1].rstrip(':')} A={a} B={b}"})

    async def judge_all():
        judge, results = VettedJudge(Judge("judge", ask), Credit()), []
        for n in range(CASES):
            answers = {"large": {"content": f"It is {2 * n}."}, "small": {"content": f"I think it is {2 * n + 1}."}}
            case = Case(id=str(n), body={"input": f"{n} + {n}"}, answers=answers, manifest=MANIFEST)
            results.append(not (await judge.grade(case)).is_doubted)
        return results

    return asyncio.run(judge_all())


def exact(text, _, n):
    return 10 * (f"is {2 * n}." in text)


def luck(*seed):
    return random.Random(repr(seed))


USELESS = {
    "lenient": lambda *_: 10,
    "harsh": lambda *_: 0,
    "likes the first place": lambda _, place, n: 10 - 10 * place,
    "guesses": lambda *seen: luck(*seen).choice([0, 10]),
    "guesses finely": lambda *seen: luck(*seen).randrange(11),
    "guesses alike in both orders": lambda text, *_: luck(text).choice([0, 10]),
    "likes long answers": lambda text, *_: min(len(text) // 4, 10),
    "likes short answers": lambda text, *_: max(12 - len(text) // 4, 0),
}


@pytest.mark.parametrize("kind", USELESS)
def test_a_judge_that_is_no_better_than_chance_gives_next_to_no_grades(kind):
    assert sum(trusted(USELESS[kind])) <= 0.03 * CASES


def test_a_sound_judge_is_trusted_from_its_first_case():
    assert all(trusted(exact))


def test_a_judge_that_errs_now_and_then_is_still_trusted():
    def fallible(*seen):
        return 10 - exact(*seen) if luck(*seen).random() < 0.05 else exact(*seen)

    assert sum(trusted(fallible)) > 0.95 * CASES


def test_a_judge_that_turns_lenient_loses_its_credit():
    results = trusted(lambda text, place, n: exact(text, place, n) if n < 100 else 10)
    assert (all(results[:100]), any(results[-100:])) == (True, False)


def call_with(arguments):
    return {"content": None, "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": arguments}}]}


@pytest.mark.parametrize(
    "answer",
    [{"content": text} for text in ("Paris", "B", "Yes.", "巴黎是首都", '{"a":true}', "So the answer is (J).")]
    + [call_with(arguments) for arguments in ("{}", '{"city": "Oslo"}', '{"n": 10}')],
)
def test_a_spoiled_copy_never_agrees_with_its_answer(answer):
    assert not agree(answer, spoiled(answer))
