import json
from pathlib import Path

import pytest

from signalbox import Router
from signalbox.report.live import live_report
from signalbox.report.opening import opening
from signalbox_schemas.codec import encode
from tests.baseline.office import WORDS, Office, always, manifest_with


def reported(office, count, *graded, baseline=None, then=None, **fields):
    records = []
    router = office.fitted(baseline, audit=records.extend)
    office.cheap |= then or {}
    run = office.serve(router, count, *graded, **fields)
    return run, live_report(records).savings, records


@pytest.mark.parametrize("seed", range(4))
def test_the_intervals_cover_the_truth_and_the_saving_is_narrow(seed):
    run, savings, _ = reported(Office(seed), 2000, always)
    saved, change = savings.saved_usd, savings.quality_change
    assert savings.spent_usd == pytest.approx(run.spent_usd)
    assert saved.low < run.baseline_usd - run.spent_usd < saved.high
    assert saved.high - saved.low < 0.35 * run.baseline_usd
    assert change.low < -run.loss < change.high
    assert sum(savings.by_model.values()) == sum(savings.by_week.values()) == pytest.approx(saved.estimate)


def test_the_baselines_cost_rests_on_its_own_bills_when_its_predictions_are_wrong():
    records, office = [], Office()
    history = office.history()
    for row in history:
        row["outcomes"]["dear"]["output_tokens"] *= 5
    run = office.serve(Router.from_manifest(manifest_with(), audit=records.extend).fit(history), 2000)
    saved = live_report(records).savings.saved_usd
    assert saved.low < run.baseline_usd - run.spent_usd < saved.high < 0.8 * run.baseline_usd


def test_the_saving_is_covered_when_only_the_moved_requests_are_shorter_than_predicted():
    records, office = [], Office()
    history = office.history()
    for row in history:
        for outcome in row["outcomes"].values():
            outcome["output_tokens"] *= 2 if row["prompt"].split()[0] in WORDS["letter"] else 1
    run = office.serve(Router.from_manifest(manifest_with(), audit=records.extend).fit(history), 600)
    saved = live_report(records).savings.saved_usd
    assert 0 < saved.low < run.baseline_usd - run.spent_usd < saved.high


def test_later_turns_are_compared_by_the_holdout():
    run, savings, _ = reported(Office(), 2000, always, previous_model="cheap")
    assert 0 < savings.saved_usd.low < run.baseline_usd - run.spent_usd < savings.saved_usd.high


def test_a_loss_that_only_unhappy_users_tell_of_is_covered_and_is_not_taken_for_none():
    settings, unhappy = {"max_quality_loss": 0.5, "holdout": 0.3}, lambda _, quality: 0.03 if quality else 0.3
    run, savings, _ = reported(Office(letter=0.5), 6000, unhappy, baseline=settings)
    assert savings.quality_change.low < -run.loss < savings.quality_change.high < 0


def test_a_long_good_record_hides_no_new_loss_and_a_past_loss_is_no_risk():
    records, office = [], Office()
    router = office.fitted({"holdout": 0.2}, audit=records.extend)
    office.serve(router, 12_000, always)
    assert not live_report(records).savings.is_at_risk

    office.cheap["letter"] = 0.4  # The grades come too late for the router to turn back in time.
    office.serve(router, 600, always, block=600)
    savings = live_report(records).savings
    assert savings.is_at_risk
    assert savings.recent_quality_change.high < 0 < savings.quality_change.high
    assert "The promise is at risk" in " ".join(opening(savings))

    office.cheap["letter"] = 0.9
    office.serve(router, 2500, always)
    assert not live_report(records).savings.is_at_risk


@pytest.mark.parametrize("letter", [0.9, 0.6])
def test_comparisons_alone_give_an_interval_on_quality_that_covers_the_truth(letter):
    settings = {"max_quality_loss": 0.1, "compare": 0.5, "holdout": 0.2}
    run, savings, _ = reported(Office(), 3000, baseline=settings, then={"letter": letter, "proof": 0.7})
    change = savings.quality_change
    assert (savings.grades, savings.quality_source) == (0, "comparisons")
    assert change.low < -run.loss < change.high < change.low + 0.25
    assert "by the comparisons" in " ".join(opening(savings))


def test_answers_that_differ_and_have_no_grades_are_not_taken_for_no_loss():
    settings = {"max_quality_loss": 0.1, "compare": 0.5, "holdout": 0.2}
    _, savings, _ = reported(Office(letter=0.6, has_grader=False), 2000, baseline=settings)
    assert savings.comparisons > 50
    assert savings.quality_change is None


def test_with_few_grades_it_says_how_many_more_it_needs():
    _, savings, _ = reported(Office(), 500, lambda *_: 0.03)
    assert savings.quality_change is None
    assert 100 < savings.more_grades_needed < 1000
    assert f"too few grades to tell. It needs about {savings.more_grades_needed} more" in " ".join(opening(savings))


def test_shadow_mode_saves_nothing_and_predicts_what_it_would():
    run, savings, _ = reported(Office(), 1000, baseline={"shadow": True})
    assert savings.saved_usd.low == savings.saved_usd.high == 0
    assert savings.shadow.saved_usd / run.baseline_usd == pytest.approx(reported(Office(), 1000)[0].saved, abs=0.05)


def test_comparisons_in_shadow_mode_show_the_loss_that_switching_on_would_bring():
    settings = {"shadow": True, "compare": 1.0, "max_quality_loss": 0.2}
    run, savings, _ = reported(Office(letter=0.6, proof=0.6), 3000, baseline=settings)
    change = savings.shadow.quality_change
    assert run.moved == 0
    assert change.low < -0.3 * savings.shadow.moved_share < change.high < 0


def test_the_report_opens_with_the_saving_in_every_form_and_names_stay_text(cli):
    Path("log").write_bytes(b"".join(map(encode, reported(Office(), 300, tenant="<b>acme")[2])))
    savings = json.loads(cli("audit", "report", "log", "--json")[1])["savings"]
    assert (list(savings["saved_usd"]), savings["quality_change"]) == (["low", "estimate", "high"], None)
    assert cli("audit", "report", "log", "--html", "page.html")[1].startswith("Spent: $")
    page = Path("page.html").read_text()
    assert page.index("dear alone would have cost") < page.index("&lt;b&gt;acme") < page.index("CEI")
