from collections import Counter

import pytest

from signalbox.report import summary
from signalbox.report.live import live_report
from tests.cascade.depot import bill, loss, router_with, serve_all


def test_the_report_counts_every_call_and_credits_the_answer_that_was_kept():
    records = []
    served = serve_all(router_with(records.extend), range(600), is_graded=True)
    report, kept = live_report(records), Counter(each.kept for each in served)
    spent, saved = sum(bill(model) for each in served for model in each.asked), report.savings.saved_usd
    assert (report.savings.spent_usd, report.spend.reserved_usd) == (pytest.approx(spent), 0)
    assert saved.low < 600 * bill("large") - spent < saved.high
    assert report.savings.quality_change.low < -loss(served) < report.savings.quality_change.high
    assert {point.name: round(600 * point.share) for point in report.models} == kept
    assert report.savings.by_model["large"] < 0 < sum(report.savings.by_model.values()) == pytest.approx(saved.estimate)
    assert report.savings.grades == 600
    assert report.checks.requests == sum(len(each.asked) > 1 for each in served) > 20
    assert report.checks.discarded_usd == pytest.approx(spent - sum(bill(each.kept) for each in served))
    assert "took more than one call" in " ".join(summary.headlines(report))


def test_the_reliability_curve_of_answers_follows_their_grades():
    records = []
    serve_all(router_with(records.extend, cascade={"max_calls": 1}), range(600), is_graded=True)
    curve = live_report(records).answer_reliability
    assert len(curve) > 1
    assert curve[0][1] < curve[-1][1] == pytest.approx(curve[-1][0], abs=0.1)
