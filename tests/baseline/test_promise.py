from itertools import pairwise

import numpy as np
import pytest

from signalbox import Router
from tests.baseline.office import Office, always, manifest_with
from tests.worlds import T0


def test_with_no_evidence_the_baseline_answers_everything():
    assert Office().serve(Router.from_manifest(manifest_with()), 600).moved == 0


def test_a_history_that_never_grades_two_models_on_one_row_moves_nothing():
    office = Office()
    rows = [row | {"outcomes": dict([list(row["outcomes"].items())[i % 2]])} for i, row in enumerate(office.history())]
    assert office.serve(Router.from_manifest(manifest_with()).fit(rows), 300).moved == 0


def test_after_a_fit_it_saves_from_the_first_request_and_stays_within_the_allowance():
    office = Office()
    router = office.fitted()
    assert office.serve(router, 100).saved > 0.2
    run = office.serve(router, 2000)
    assert run.saved > 0.25
    assert run.loss < 0.01


def test_a_larger_allowance_buys_a_lower_bill():
    office = Office()
    run = office.serve(office.fitted({"max_quality_loss": 0.1}), 1000)
    assert run.saved > 0.5
    assert 0.05 < run.loss < 0.11


def test_a_baseline_named_after_the_fit_still_has_its_evidence():
    office = Office()
    router = office.fitted({"model": "cheap"})
    office.serve(router, 100)
    router.publish(manifest_with())
    assert 0.3 < office.serve(router, 500).moved < 0.6


def test_live_grades_move_traffic_by_steps_that_the_trust_radius_bounds():
    office, router = Office(proof=0.9), Router.from_manifest(manifest_with({"max_quality_loss": 0.1}))
    plans = [c.baseline for c in office.serve(router, 1500, always, block=10).certificates]
    assert plans[0].reach == 0
    assert plans[-1].share > 0.8
    assert all(after.reach <= max(before.share + 0.1, before.reach) + 1e-9 for before, after in pairwise(plans))


@pytest.mark.parametrize(
    ("graded", "late"),
    [
        pytest.param(lambda _, quality: 0.03 if quality else 0.3, 0, id="mostly from the unhappy"),
        pytest.param(lambda _, quality: 0.0 if quality else 0.5, 0, id="only from the unhappy"),
        pytest.param(lambda model, _: float(model == "dear"), 0, id="missing for the cheap model"),
        pytest.param(lambda *_: 0.3, 10, id="late"),
    ],
)
def test_skewed_grades_do_not_pass_a_worse_model_off_as_good(graded, late):
    run = Office(letter=0.6, proof=0.6).serve(Router.from_manifest(manifest_with()), 8000, graded, 200, late)
    assert run.moved > 0
    assert run.loss < 0.01


def test_traffic_is_back_within_30_grades_of_a_silent_break_and_returns_after_the_repair():
    office = Office()
    router = office.fitted()
    assert office.serve(router, 400, always, block=5).moved > 0.25
    office.cheap["letter"] = 0.0
    office.serve(router, 30, always, block=1)
    assert office.serve(router, 100, always, block=5).moved < 0.05
    office.cheap["letter"] = 0.9
    office.serve(router, 3000, always)
    assert office.serve(router, 500, always).moved > 0.2


@pytest.mark.parametrize("seed", range(5))
def test_a_break_of_a_model_with_a_fifth_of_the_traffic_is_caught_within_30_grades(seed):
    office = Office(seed, letter=0.75, proof=0.75)
    router = office.fitted({"max_quality_loss": 0.06})
    assert 0.14 < office.serve(router, 300, always).moved < 0.4
    office.cheap = {"letter": 0.0, "proof": 0.0}
    office.serve(router, 30, always, block=1)
    assert office.serve(router, 100).moved == 0


def test_a_false_alarm_is_a_short_pause_and_the_traffic_need_not_climb_back():
    office = Office()
    router = office.fitted()
    office.serve(router, 100, always, block=5)
    run = office.serve(router, 200)
    moved, kept = ([c for c in run.certificates if c.model == model] for model in ("cheap", "dear"))
    grades = [(c, 1) for c in kept[:28]] + [(c, 0) for c in moved[:2]]
    router.observe(
        {"id": f"g{c.request_id}", "request_id": c.request_id, "model": c.model, "quality": quality, "ts": c.ts}
        for c, quality in grades
    )
    assert office.serve(router, 50).moved == 0
    later = office.serve(router, 50, always, block=5).certificates
    assert next(c.baseline.reach for c in later if c.baseline.reach) > 0.8 * run.moved


def test_the_first_complaints_of_callers_who_never_praise_do_not_end_the_saving():
    office = Office(proof=0.9)
    assert office.serve(office.fitted(), 1000, lambda _, quality: 1 - quality, block=5).moved > 0.4


def test_voting_again_on_good_answers_raises_no_alarm():
    office = Office()
    router = office.fitted()
    moved = [c for c in office.serve(router, 100).certificates if c.model == "cheap"]
    votes = [(c.request_id, n) for c in moved for n in range(4)]
    router.observe({"id": f"{id}v{n}", "request_id": id, "model": "cheap", "quality": 1, "ts": T0} for id, n in votes)
    assert office.serve(router, 200).moved > 0.25


def test_a_break_is_caught_even_if_every_grade_is_a_complaint():
    office, unhappy = Office(), lambda _, quality: 0.0 if quality else 0.5
    router = office.fitted()
    assert office.serve(router, 2000, unhappy).moved > 0.2
    office.cheap["letter"] = 0.0
    office.serve(router, 400, unhappy, block=10)
    assert office.serve(router, 4000, unhappy).moved < 0.05


def test_traffic_that_turns_to_what_the_cheap_model_is_bad_at_does_not_overspend():
    office = Office(letter=0.89)
    router = office.fitted({"max_quality_loss": 0.03})
    runs = [office.serve(router, count, topic=topic) for topic, count in (("letter", 600), ("proof", 4000))]
    assert np.mean(runs[0].losses + runs[1].losses) < 0.036
