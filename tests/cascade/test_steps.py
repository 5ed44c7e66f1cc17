import pytest

from signalbox import InvalidInput
from signalbox.answers import agree
from signalbox.audit.verify import verify
from signalbox.demo import answers
from signalbox_schemas.records import CascadeStep
from tests.cascade.depot import LAMBDA, bill, loss, opened, request, router_with, saved, serve, serve_all, signal
from tests.worlds import T0


def steps_in(records):
    return [record for record in records if isinstance(record, CascadeStep)]


def test_checking_answers_saves_far_more_than_routing_within_the_same_allowance():
    checked, routed = (serve_all(router_with(), range(800), cascade=cascade) for cascade in (True, False))
    assert saved(checked) > 0.3 > 0.1 > saved(routed)
    assert loss(checked) < 0.01 + 0.015  # and two standard errors


def test_a_caller_that_takes_no_steps_is_routed_as_if_there_were_no_cascade():
    with_one, without = (router_with(cascade={"max_calls": calls}) for calls in (3, 1))
    own, expected = (serve_all(router, range(100), cascade=False) for router in (with_one, without))
    assert [each.asked for each in own] == [each.asked for each in expected]
    assert not any(each.decision.is_checked for each in own)


@pytest.mark.parametrize("calls", [1, 2, 3])
def test_no_request_gets_more_than_max_calls(calls):
    served = serve_all(router_with(cascade={"max_calls": calls}), range(150))
    assert max(len(each.asked) for each in served) == calls


def test_a_second_opinion_keeps_an_answer_that_it_agrees_with_and_no_other(monkeypatch):
    monkeypatch.setattr(answers, "_CHANCES_OF_HEDGING", {True: 0, False: 0})
    router = router_with(is_fitted=False).fit(answers.history(range(-1000, 0)))
    served = [each for each in serve_all(router, range(200)) if each.asked[:2] == ["small", "medium"]]
    for each in served:
        number = int(each.decision.request_id[1:])
        agreed = agree(*(answers.reply(number, model).message for model in ("small", "medium")))
        assert each.kept == ("small" if agreed else "large")
    assert len(served) > 20


@pytest.mark.parametrize("sections", [{}, LAMBDA])
@pytest.mark.parametrize("flaw", answers.FLAWS)
def test_a_flawed_answer_is_replaced(sections, flaw):
    router = router_with(**sections)
    number = opened(router)
    first = router.route([request(number)])[0].model
    step = router.step(signal(number, first, flaw=flaw))
    assert step.ask not in (None, first)
    assert step.rsi < 0


def test_a_cheap_models_refusal_is_put_to_the_baseline():
    router = router_with()
    refusal = signal(opened(router), "small", status="refused")
    assert router.step(refusal).ask == "large"


def test_with_lambda_a_doubtful_answer_is_replaced_and_a_sure_one_is_not():
    checked, routed = (serve_all(router_with(**LAMBDA), range(500), cascade=cascade) for cascade in (True, False))
    assert 0.1 < sum(len(each.asked) > 1 for each in checked) / 500 < 0.4

    def utility(served):
        return 0.25 * saved(served) - loss(served)

    assert utility(checked) > utility(routed) + 0.03


def test_with_lambda_the_first_choice_counts_on_its_second_chance():
    sections = LAMBDA | {"objective": LAMBDA["objective"] | {"lambda": 0.18}, "exploration": {"enabled": False}}
    records, runs = [], {}
    for cascade in True, False:
        runs[cascade] = serve_all(
            router_with(records.extend if cascade else None, **sections), range(300), cascade=cascade
        )
    firsts = {cascade: sum(each.asked[0] == "small" for each in served) / 300 for cascade, served in runs.items()}
    assert firsts[True] > 0.8 > 0.2 > firsts[False]
    assert 0.18 * saved(runs[True]) - loss(runs[True]) > 0.02
    assert verify((record, None) for record in records).fault is None


def test_a_ceiling_with_no_room_for_another_call_leaves_no_second_chance():
    router = router_with(**LAMBDA)
    [free] = router.route([request(1)])
    [capped] = router.route([request(1, id="again", max_latency_s=max(free.candidates.latency_high_s) + 0.01)])
    small = free.candidates.models.index("small")
    assert free.second_chances[small] > 0.01
    assert (capped.candidates.excluded, capped.second_chances[small]) == ({}, 0)


def test_a_first_answer_that_costs_more_than_predicted_raises_the_bill_expected_of_the_baseline():
    expected = []
    for output_tokens in 30, 90:
        records = []
        router = router_with(records.extend)
        router.step(signal(opened(router), "small", output_tokens=output_tokens))
        expected.append(next(own.cost_usd for own in steps_in(records)[0].options if own.model == "large"))
    assert expected[0] == pytest.approx(bill("large"), rel=0.15)
    assert 1.5 < expected[1] / expected[0] < 2


def test_the_first_answer_is_kept_if_the_baseline_then_fails():
    router = router_with(cascade={"max_calls": 2})
    number = opened(router)
    doubtful = signal(number, "small")
    doubtful["answer_terms"] |= {"hedging": 1.0}
    assert router.step(doubtful).ask == "large"
    assert router.step(signal(number, "large", status="error", answer_terms=None)).keep == "small"


def test_a_model_that_the_request_forbids_is_never_asked():
    served = serve_all(router_with(), range(150), allowed_models=["small", "large"])
    assert {model for each in served for model in each.asked} == {"small", "large"}
    assert any(len(each.asked) == 2 for each in served)


@pytest.mark.parametrize("sections", [{}, LAMBDA])
@pytest.mark.parametrize("ceiling", [1.02, 1.1, 1.3])
def test_max_cost_is_for_all_of_a_requests_calls(sections, ceiling):
    served = serve_all(router_with(**sections), range(100), max_cost_usd=ceiling * bill("large"))
    assert max(sum(map(bill, each.asked)) for each in served) <= ceiling * bill("large")


@pytest.mark.parametrize(
    ("limit", "late"),
    [({"max_latency_s": 5.0}, {"latency_s": 4.5}), ({"deadline_ts": T0 + 1000}, {"ts": T0 + 999.5})],
)
def test_a_slow_first_answer_leaves_no_time_for_another(limit, late):
    records = []
    router = router_with(records.extend)
    assert router.step(signal(opened(router, **limit), "small", flaw="cut", **late)).keep == "small"
    assert set(steps_in(records)[0].excluded.values()) == {next(iter(limit)).removesuffix("_ts")}


def test_further_calls_reserve_their_cost_so_a_burst_of_them_cannot_pass_the_cap():
    cap, records = 12 * bill("large"), []
    router = router_with(records.extend, budget={"cap_usd": cap, "period_s": 1e9})
    numbers = [number for number in range(60) if router.route([request(number)])[0].is_checked]
    steps = [router.step(signal(number, "small", flaw="cut")) for number in numbers]
    reserved = sum(bill(step.ask) for step in steps if step.ask)
    assert cap / 2 < reserved + len(numbers) * bill("small") <= cap
    assert steps_in(records)[-1].excluded["large"] == "budget_cap"


def test_the_bill_of_a_further_call_replaces_its_reservation():
    records = []
    served = serve_all(router_with(records.extend), range(60))
    charges = [record.charge for record in records if getattr(record, "charge", None)]
    predicted = sum(each.decision.estimate.cost_usd for each in served) + sum(own.reserved_usd for own in charges)
    assert predicted == pytest.approx(0, abs=1e-12)
    assert sum(own.billed_usd for own in charges) == pytest.approx(sum(bill(m) for each in served for m in each.asked))


def test_a_model_that_is_out_is_not_asked():
    router = router_with(cascade={"max_calls": 2})
    number = opened(router)
    router.observe([{"id": "out", "model": "large", "status": "rate_limited", "retry_after_s": 600, "ts": T0}])
    assert router.step(signal(number, "small", flaw="empty")).ask == "medium"


def test_a_request_with_a_tool_on_the_providers_servers_is_never_sent_twice():
    models = {name: {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1, "capabilities": ["tools"]} for name in "ab"}
    router = router_with(is_fitted=False, models=models, baseline=None)
    tools = {"own": {"type": "function", "function": {"name": "f"}}, "theirs": {"type": "web_search"}}
    own, theirs = router.route(request(0, id=id, body={"input": "Hi", "tools": [tools[id]]}) for id in tools)
    assert (own.is_checked, theirs.is_checked, theirs.model is None) == (True, False, False)


def test_a_repeated_request_and_a_repeated_signal_get_the_same_answers_and_no_records():
    records = []
    router = router_with(records.extend)
    number = opened(router)
    said = signal(number, "small", flaw="cut")
    step, length = router.step(said), len(records)
    assert (router.step(said), len(records)) == (step, length)
    assert router.route([request(number)])[0].is_checked


def test_a_request_that_is_not_checked_keeps_its_answer():
    assert router_with().step(signal(0, "small")).keep == "small"
    with pytest.raises(InvalidInput, match="needs a `request_id`"):
        router_with().step({"id": "s", "model": "small"})


def test_shadow_mode_changes_no_answer():
    served = serve_all(router_with(baseline={"model": "large", "shadow": True}), range(50))
    assert {tuple(each.asked) for each in served} == {("large",)}


def test_with_no_evidence_the_baseline_answers_everything():
    served = serve_all(router_with(is_fitted=False), range(100))
    assert {tuple(each.asked) for each in served} == {("large",)}


def test_comparisons_alone_teach_a_cascade_that_keeps_the_promise():
    records, baseline = [], {"model": "large", "compare": 0.3, "max_quality_loss": 0.05}
    served = serve_all(router_with(records.extend, is_fitted=False, baseline=baseline), range(2500), has_grader=True)
    controls = [number for number, each in enumerate(served) if each.decision.baseline.is_control]
    assert 20 < len(controls) < 250
    assert all(served[n].asked == ["large"] and served[n].decision.compare for n in controls)
    assert sum(bool(each.decision.compare) for each in served) < 0.3 * 2500
    assert verify((record, None) for record in records).fault is None
    assert sum(each.decision.is_checked for each in served[-500:]) > 250
    assert saved(served[-500:]) > 0.25
    assert loss(served) < 0.05


def test_a_model_that_goes_wrong_with_no_sign_of_it_is_found_out_by_grades():
    router, kept = router_with(), []
    for number in range(60):
        kept.append(serve(router, number).kept)
        grade = {"id": f"g{number}", "request_id": f"r{number}", "model": kept[-1], "ts": T0 + number}
        router.observe([grade | {"quality": float(kept[-1] != "small")}])
    assert "small" in kept[:10]
    assert kept[10:].count("small") <= 3  # It is tried again after a pause.


def test_finished_cascades_are_forgotten_with_their_requests():
    router = router_with(windows={"requests": 10})
    serve_all(router, range(1500))
    windows = router._shard.state.windows
    assert windows.cascades.rows.keys() <= windows.requests.serials.keys()
    assert len(windows.requests.serials) < 1200
