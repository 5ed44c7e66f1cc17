import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from signalbox.core.geometry import landscape
from signalbox.core.geometry.coherence import CLIP, RESERVOIR, Coherence
from signalbox_state.arrays import STEPS, WIDTH
from tests.worlds import Traffic, router_of

SEEDS = st.integers(0, 10_000)


def cloud(seed):
    """A symmetric cloud that belongs to one model, and a direction."""
    generator = np.random.default_rng(seed)
    half, direction = generator.normal(size=(500, 4)), generator.normal(size=4)
    return Coherence(np.vstack([half, -half]), np.zeros(1000, int), 1), direction / np.linalg.norm(direction)


@given(SEEDS)
def test_density_falls_outward_and_its_slope_points_inward(seed):
    coherence, direction = cloud(seed)
    assert (np.diff(coherence.densities(np.array([0, 1.5, 3, 6])[:, None] * direction)[:, 0]) < 0).all()
    inner, outer = coherence.densities(np.array([1.5, 1.501])[:, None] * direction)[:, 0]
    assert inner > outer


@given(SEEDS)
def test_density_is_symmetric(seed):
    coherence, direction = cloud(seed)
    np.testing.assert_allclose(coherence.densities(direction[None]), coherence.densities(-direction[None]))


@given(SEEDS)
def test_each_model_is_most_coherent_in_its_own_part_of_a_mixture(seed):
    owners, centres = np.arange(120) % 2, np.array([[2.0] * 4, [-2.0] * 4])
    scores = Coherence(centres[owners] + np.random.default_rng(seed).normal(size=(120, 4)), owners, 3)(centres)
    assert scores[0, 0] > 0 > scores[0, 1]
    assert scores[1, 1] > 0 > scores[1, 0]
    assert np.abs(scores).max() <= CLIP
    np.testing.assert_allclose(scores[:, 2], 0, atol=1e-12)


def test_traffic_feeds_the_reservoir_and_the_clip_does_not_always_bind():
    traffic = Traffic(router_of())
    scores = np.array([c.candidates.coherence for c in traffic.run(1500, traffic.graded(a=0.6, b=0.6))[-500:]])
    assert len(traffic.router._shard.state.learning.geometry.points) == RESERVOIR
    assert scores.std() > 0.01
    assert (np.abs(scores) == CLIP).mean() < 0.5


def test_stored_points_are_whitened_anew_when_the_metric_moves():
    points = np.zeros((40, WIDTH), np.int8)
    points[:20, 0], points[20:, 0] = 40, -40
    blind = replace(landscape.initial(2), points=points, owners=["a"] * 20 + ["b"] * 20)
    seeing = replace(blind, factor=np.eye(WIDTH, 2) / np.sqrt(2))
    scores = [landscape.Landscape(shape, 0.01, ["a", "b"])(points[:1] / STEPS)[1][0, 0] for shape in (blind, seeing)]
    assert abs(scores[0]) < 1e-9 < 0.5 < scores[1]
