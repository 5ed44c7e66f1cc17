"""With no grades at all."""

import random

import pytest

from signalbox.demo import answers
from tests.cascade.depot import LAMBDA, request, router_with, serve, serve_all, signal

SETTINGS = {
    "unfitted": ({"is_fitted": False, **LAMBDA}, False),
    "lambda": (LAMBDA, False),
    "allowance": ({"baseline": {"model": "large", "max_quality_loss": 0.15}}, False),
    "cascade": ({}, True),
}


def share_of(model, served):
    return sum(each.asked[0] == model for each in served) / len(served)


@pytest.mark.parametrize(("setting", "flaw"), list(zip(SETTINGS, answers.FLAWS * 2, strict=False)))
def test_a_model_that_breaks_loses_its_traffic_and_wins_it_back(setting, flaw):
    options, cascade = SETTINGS[setting]
    router = router_with(**options)
    before = serve_all(router, range(600), cascade=cascade)[-200:]
    model = max(router.manifest.names, key=lambda model: share_of(model, before))
    during = serve_all(router, range(600, 1000), broken={model: flaw}, cascade=cascade)
    after = serve_all(router, range(1000, 1900), cascade=cascade)

    assert share_of(model, during[30:80]) < 0.08
    assert share_of(model, during[30:]) < 0.05
    assert share_of(model, after[-300:]) > 0.8 * share_of(model, before)
    radii = [each.decision.trust_region.radius for each in (before[-1], during[50], after[-1])]
    assert radii[1] < 0.6 < 0.9 < min(radii[0], radii[2])


def test_stray_flaws_move_nothing():
    luck, router = random.Random(0), router_with(**LAMBDA)
    flaws = [{"small": "cut"} if luck.random() < 0.03 else None for _ in range(1000)]
    served = [serve(router, number, broken, cascade=False) for number, broken in enumerate(flaws)]
    expected = serve_all(router_with(**LAMBDA), range(1000), cascade=False)
    assert share_of("small", served) > share_of("small", expected) - 0.05 > 0.5
    assert min(each.decision.trust_region.radius for each in served) > 0.9


def test_requests_that_spoil_the_baselines_answers_move_nobody_to_an_unproven_model():
    router = router_with(is_fitted=False)
    served = serve_all(router, range(60), broken={"large": "empty"}) + serve_all(router, range(60, 100))
    assert share_of("large", served) == 1


@pytest.mark.parametrize(("tenants", "is_excluded"), [("x", False), ("xy", True)])
def test_one_tenants_burst_of_flaws_excludes_no_model(tenants, is_excluded):
    router = router_with(**LAMBDA)
    serve_all(router, range(100), cascade=False, tenant="usual")
    for number in range(100, 130):
        serve(router, number, {"small": "looping"}, tenant=tenants[number % len(tenants)], allowed_models=["small"])
    assert ("small" in router.route([request(130, tenant="usual")])[0].candidates.excluded) == is_excluded


def test_a_broken_model_still_answers_a_request_that_no_other_may():
    router = router_with(**LAMBDA)
    router.observe(signal(number, "small", flaw="empty") for number in range(10))
    free, tied = router.route([request(10), request(11, allowed_models=["small"])])
    assert (free.candidates.excluded, tied.model) == ({"small": ["flawed"]}, "small")
