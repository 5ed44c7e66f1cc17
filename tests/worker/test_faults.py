import pytest

from scripts.faults.run import Options, run

EVERY_KIND_OF_FAULT = 19


def test_nothing_is_lost_or_repeated(services, tmp_path):
    outcome = run(services, tmp_path, EVERY_KIND_OF_FAULT, Options(seed=1, rate=200, failover=True))
    assert outcome.violations == []
    assert len(outcome.resumed_s) == EVERY_KIND_OF_FAULT


def test_a_gateway_that_is_killed_mid_stream_bills_nothing_twice(services, tmp_path):
    assert run(services, tmp_path, ["kill-gateways"], Options(rate=50, gateways=True)).violations == []


@pytest.mark.parametrize(
    ("safeguard", "faults"), [("fencing", ["freeze-computed"]), ("journal", ["kill-committed", "kill-committed"])]
)
def test_the_suite_notices_a_missing_safeguard(services, tmp_path, safeguard, faults):
    violations = run(services, tmp_path, faults, Options(mutant=safeguard)).violations
    assert any("decisions repeated" in violation for violation in violations), violations
