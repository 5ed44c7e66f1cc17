import pytest

from signalbox.core.geometry.trust_region import adjusted
from signalbox_schemas.records import TrustRegion, Update
from tests.worlds import Traffic, router_of


def radii(drifts):
    region, seen = TrustRegion(), []
    for drift in drifts:
        seen.append((region := adjusted(region, drift, 0.1)).radius)
    return seen


@pytest.mark.parametrize("length", [3, 1000])
def test_it_shrinks_under_shock_and_recovers_as_fast_after_a_long_one(length):
    seen = radii([0.05] * 5 + [3.0] * length + [0.05] * 15)
    assert (seen[4], min(seen), seen[-1]) == (1.0, 0.1, 1.0)


def test_a_shift_in_traffic_shrinks_the_radius_which_limits_the_step_and_then_recovers():
    records = []
    traffic = Traffic(router_of(audit=records.extend, geometry={"kappa": 0.001}))
    traffic.run(1024, prompt="Tell me a story about a lighthouse keeper")
    traffic.run(7000, prompt="SELECT a, b FROM t WHERE (x > 10) AND y IN [1, 2, 3];\n" * 9)
    steps = [record.step for record in records if isinstance(record, Update) and record.step]
    radius = [step.trust_region.radius for step in steps]
    assert radius[2] == radius[-1] == 1.0
    assert min(radius) < 0.5
    assert all(step.moved <= 0.001 * step.trust_region.radius + 1e-12 for step in steps)
