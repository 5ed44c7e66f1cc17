import numpy as np
import pytest

from signalbox import InvalidInput, Router
from signalbox.audit.verify import verify
from signalbox.report.live import live_report
from tests.baseline.office import Office, manifest_with
from tests.worlds import T0, one


def comparing(share=0.5, audit=None, baseline=None, **sections):
    return Router.from_manifest(manifest_with({"compare": share} | (baseline or {}), **sections), audit=audit)


def compared(run):
    return np.mean([bool(c.compare) for c in run.certificates])


def test_pairs_move_traffic_with_no_other_grade_and_the_saving_is_net_of_them():
    records, office = [], Office(proof=0.9)
    run = office.serve(comparing(audit=records.extend), 2000)
    savings = live_report(records).savings
    assert run.saved > 0.5
    assert savings.spent_usd == pytest.approx(run.spent_usd)
    assert savings.saved_usd.low < run.baseline_usd - run.spent_usd < savings.saved_usd.high
    assert verify((record, None) for record in records).fault is None


@pytest.mark.parametrize("has_grader", [True, False])
def test_comparisons_fade_where_the_cheap_model_is_no_good_and_never_pass_their_share(has_grader):
    office, router = Office(letter=0.4, has_grader=has_grader), comparing(0.2)
    early, _, late = (office.serve(router, count) for count in (300, 1500, 1500))
    assert 0.1 < compared(early) < 0.26
    assert compared(late) < compared(early) / 2
    assert 0.5 * np.mean([c.candidates.probability[0] for c in late.certificates]) < 0.012  # One run has luck.
    assert late.saved > -0.01


def test_the_holdout_is_compared_first_since_the_baseline_answers_it_in_any_case():
    certificates = Office().serve(comparing(0.2), 600).certificates
    held = [bool(c.compare) for c in certificates if c.baseline.is_holdout]
    assert np.mean(held) > 0.7
    assert np.mean([bool(c.compare) for c in certificates]) < 0.2 + 0.03


def test_a_holdout_that_one_conversation_swells_is_still_compared_within_the_share():
    router, talk = comparing(0.1, baseline={"holdout": 0.05}), [{"role": "user", "content": "Hello"}]
    for number in range(1000):
        talk[0]["content"] = f"Hello {number}"
        if router.route([{"id": f"p{number}", "messages": talk, "ts": T0}])[0].baseline.is_holdout:
            break
    turns = router.route({"id": f"r{number}", "messages": talk, "ts": T0} for number in range(1500))
    assert all(c.baseline.is_holdout for c in turns)
    assert 0.05 < np.mean([bool(c.compare) for c in turns[500:]]) < 0.1 + 0.03


def test_with_no_grades_a_model_is_charged_for_every_answer_that_differs():
    run = Office(letter=0.7, proof=0.7, has_grader=False).serve(comparing(), 1500)
    assert 0.15 < np.mean([c.baseline.loss[0] for c in run.certificates[-100:]]) < 0.35


def test_a_break_is_found_by_comparisons_alone_within_30_of_them():
    office, router = Office(proof=0.9), comparing()
    office.serve(router, 1500)
    assert office.serve(router, 200).moved > 0.7
    office.cheap, seen = {"letter": 0.0, "proof": 0.0}, 0
    while seen < 30:
        seen += sum(bool(c.compare) for c in office.serve(router, 20, block=20).certificates)
    assert office.serve(router, 200).moved < 0.05


def test_shadow_mode_learns_from_comparisons_and_still_changes_no_answer():
    office, router = Office(proof=0.9), comparing(baseline={"shadow": True})
    run = office.serve(router, 1500)
    assert run.moved == 0
    assert np.mean([c.baseline.would_choose == "cheap" for c in run.certificates[-200:]]) > 0.6


@pytest.mark.parametrize(
    "fields",
    [
        {"allowed_models": ["dear"]},
        {"prompt": None, "body": {"input": "Hello", "tools": [{"type": "web_search"}]}},
        {"prompt": None, "body": {"input": "Hello", "previous_response_id": "resp_1"}, "previous_model": "dear"},
    ],
)
def test_what_may_not_be_sent_to_another_model_or_twice_is_never_compared(fields):
    router = comparing(1.0, capabilities=["tools"])
    assert any(one(router, f"free{i}").decision().compare == ["cheap"] for i in range(10))
    assert not any(one(router, f"r{i}", **fields).compare for i in range(30))


def test_a_cost_ceiling_is_for_all_of_a_requests_calls():
    router = comparing(1.0)
    ceiling = one(router).candidates.cost_high_usd[1] * 1.01
    answers = [one(router, f"r{i}", max_cost_usd=ceiling) for i in range(30)]
    assert {(c.model, *c.compare) for c in answers} == {("dear",)}


def test_the_end_of_a_cap_is_kept_for_callers():
    run = Office(letter=0.4).serve(comparing(1.0, budget={"cap_usd": 1.5}), 400, block=5)
    rooms = [c.cap_room_usd for c in run.certificates if c.compare]
    assert len(rooms) > 20
    assert min(rooms) >= 0.3 > run.certificates[-1].cap_room_usd


@pytest.mark.parametrize(
    "fields", [{"agrees": True}, {"role": "judge", "quality": 1}, {"role": "comparison", "quality": 1}]
)
def test_a_verdict_that_is_not_whole_is_refused(fields):
    with pytest.raises(InvalidInput):
        comparing().observe([{"id": "s", "request_id": "r", "model": "cheap"} | fields])


def test_pairs_alone_teach_which_requests_the_cheap_model_is_good_at():
    office, router = Office(), comparing(1.0)
    office.serve(router, 3000)
    letters, proofs = (office.serve(router, 100, topic=topic).certificates for topic in ("letter", "proof"))
    assert np.mean([c.baseline.loss[0] for c in letters]) < np.mean([c.baseline.loss[0] for c in proofs]) / 1.5


def test_a_repair_is_found_by_comparisons_alone():
    office, router = Office(proof=0.9), comparing()
    office.serve(router, 1500)
    office.cheap = {"letter": 0.0, "proof": 0.0}
    office.serve(router, 1000)
    office.cheap = {"letter": 0.9, "proof": 0.9}
    before = office.serve(router, 100).moved
    office.serve(router, 4000)
    assert before < 0.03 < 0.1 < office.serve(router, 500).moved


@pytest.mark.parametrize("role", ["comparison", "judge"])
def test_a_call_that_is_announced_reserves_its_cost_until_it_ends(role):
    router = comparing(budget={"cap_usd": 1.0})
    about = {"request_id": one(router, "r").request_id, "model": "cheap", "attempt": 2, "role": role, "ts": T0}
    router.observe([{"id": "own", "request_id": "r", "model": "dear", "status": "ok", "cost_usd": 0.0, "ts": T0}])
    router.observe([about | {"id": "begun"}])
    assert one(router, "during", max_cost_usd=1e-12).cap_room_usd < 1
    router.observe([about | {"id": "ended", "status": "error"}])
    assert one(router, "after").cap_room_usd == pytest.approx(1)
