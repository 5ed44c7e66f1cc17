import asyncio

import pytest
from yarl import URL

from signalbox.grading import Grader
from signalbox_schemas.records import Constraints
from tests.gateway.provider import Provider, fails, hangs, sends
from tests.grading.test_judge import BODY, case_of


@pytest.fixture
def server():
    server = Provider()
    server.otherwise = sends(b'{"quality": 1, "why": "It adds up."}')
    yield server
    server.close()


def graded(server, case, **options):
    async def grade():
        grader = Grader(URL(server.url), **options)
        try:
            return await grader.grade(case)
        finally:
            await grader.close()

    return asyncio.run(grade())


def test_answers_that_agree_cost_one_call(server):
    grades = graded(server, case_of(large="Four", small="four."), key="k")
    assert (grades.quality, grades.is_model_labelled) == ({"large": 1, "small": 1}, False)
    [call] = server.calls
    assert call.body == {"request": BODY, "model": "large", "answer": {"content": "Four"}}
    assert call.http.headers["authorization"] == "Bearer k"


@pytest.mark.parametrize(
    "behaviour",
    [
        *(sends(b'{"quality": %b}' % value) for value in (b"7", b"-0.1", b"NaN", b"null", b'"2 + 2"')),
        sends(b"2 + 2"),
        sends(b" " * 2**21 + b'{"quality": 1}'),
        fails(500, "2 + 2"),
        fails(307, headers={"location": "/elsewhere"}),
    ],
)
def test_a_failed_or_malformed_grade_is_no_grade_and_quotes_nothing(server, behaviour):
    server.will(behaviour)
    grades = graded(server, case_of(large="4"))
    assert (grades.quality, len(server.calls), len(grades.failures)) == ({}, 1, 1)
    assert "2 + 2" not in grades.failures[0]


def test_a_grader_that_hangs_gives_no_grade(server):
    server.will(hangs)
    assert graded(server, case_of(large="4"), timeout_s=0.05).quality == {}


@pytest.mark.parametrize("asked", [Constraints(region="eu"), Constraints(attributes={"pii": 1})])
def test_a_constrained_request_does_not_reach_the_grader(server, asked):
    assert (graded(server, case_of(asked=asked, large="4"), regions=["us"]).quality, server.calls) == ({}, [])
