import pytest

from signalbox.report.live import live_report
from tests.worlds import T0, router_of


@pytest.mark.parametrize(("graded_one_in", "quality"), [(1, 0.81), (20, 0.81), (None, None)])
def test_failures_do_not_outweigh_the_few_answers_that_are_graded(graded_one_in, quality):
    records = []
    router = router_of(["a"], records.extend)
    router.route({"id": str(number), "prompt": "x", "ts": T0} for number in range(2000))
    told = [{"status": "error"}] * 200 + [{"status": "ok"}] * 1800
    for number in range(200, 2000, graded_one_in) if graded_one_in else ():
        told[number] = {"status": "ok", "quality": 0.9}
    router.observe({"id": str(n), "request_id": str(n), "model": "a", "ts": T0} | each for n, each in enumerate(told))
    assert live_report(records).router.quality == pytest.approx(quality, abs=0.005)
