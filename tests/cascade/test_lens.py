import itertools

import numpy as np
import pytest

from signalbox import InvalidInput, Router
from signalbox.demo import answers
from signalbox_schemas.records import Contrast
from signalbox_state import lessons
from tests.cascade.depot import LAMBDA, MANIFEST, request, router_with, serve_all, signal


def expected_and_true(router, numbers):
    """The quality that the small model's RSI stands for, and what it was, for each of these requests."""
    router.route(request(number, cascade=False) for number in numbers)
    records = router.observe(signal(number, "small") for number in numbers)
    expected = [(1 + record.rsi) / 2 for record in records if isinstance(record, Contrast)]
    return np.array(expected), np.array([answers.reply(number, "small").quality for number in numbers])


def taught_by_live_grades():
    router = router_with(is_fitted=False, **LAMBDA)
    serve_all(router, range(800), is_graded=True, cascade=False, allowed_models=["small"])
    return router


@pytest.mark.parametrize("make", [router_with, taught_by_live_grades])
def test_an_answers_rsi_says_how_often_such_answers_are_right(make):
    expected, true = expected_and_true(make(), range(1000, 2500))
    for alike in expected < 0.6, expected >= 0.6:
        assert alike.sum() > 200
        assert expected[alike].mean() == pytest.approx(true[alike].mean(), abs=0.08)
    assert true[expected < 0.6].mean() < 0.45 < 0.8 < true[expected >= 0.6].mean()


def test_a_grade_that_other_answers_helped_to_select_teaches_the_lens_nothing():
    router = router_with()
    for number in range(40):
        if router.route([request(number)])[0].is_checked:
            doubtful = signal(number, "small")
            doubtful["answer_terms"]["hedging"] = 0.5
            router.step(doubtful)
            router.step(signal(number, "large", "small"))
            router.observe([{"id": f"g{number}", "request_id": f"r{number}", "model": "small", "quality": 1}])
    router._shard.end_stride()
    assert router._shard.state.learning.lessons == {}


def test_with_no_grades_the_stock_weights_still_order_answers():
    expected, true = expected_and_true(router_with(is_fitted=False), range(500))
    assert expected[true == 1].mean() > expected[true == 0].mean()


def test_shards_lessons_add_up_to_the_same_bits_in_any_order():
    examples = lessons.as_examples(np.random.default_rng(0).uniform(-1, 1, (300, lessons.OUTCOME + 1)))
    examples[:, 0], subject = lessons.ONE, ("small", lessons.GRADED)
    parts = [lessons.taught({}, {subject: own}) for own in np.array_split(examples, 3)]
    totals = {lessons.pooled(order)[subject].gram.tobytes() for order in itertools.permutations(parts)}
    assert totals == {lessons.Lesson.of(examples).gram.tobytes()}


def test_a_history_whose_answers_are_plain_text_teaches_the_same():
    rows = list(answers.history(range(-300, 0)))
    as_messages = Router.from_manifest(MANIFEST).fit(rows)
    for outcome in (outcome for row in rows for outcome in row["outcomes"].values()):
        outcome["answer"] = outcome["answer"]["content"]
    as_text = Router.from_manifest(MANIFEST).fit(rows)
    own, expected = (expected_and_true(router, range(50))[0] for router in (as_text, as_messages))
    assert own.tolist() == expected.tolist()
    assert np.ptp(own) > 0.3


def test_a_new_fit_with_no_answers_keeps_what_the_last_one_learned_of_them():
    rows = list(answers.history(range(-300, 0)))
    for outcome in (outcome for row in rows for outcome in row["outcomes"].values()):
        del outcome["answer"]
    assert np.ptp(expected_and_true(router_with().fit(rows), range(50))[0]) > 0.3


@pytest.mark.parametrize("terms", [{"hedgeing": 1}, {"hedging": 2}])
def test_a_misspelt_term_or_one_out_of_range_is_refused(terms):
    with pytest.raises(InvalidInput, match="answer_terms"):
        router_with().observe([signal(0, "small", answer_terms=terms)])
