import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signalbox.core.geometry import metric

SEEDS = st.integers(0, 10_000)
WIDTH, RANK, DELTA = 20, 4, 0.01


def case(seed):
    generator = np.random.default_rng(seed)
    factor = np.linalg.qr(generator.normal(size=(WIDTH, RANK)))[0] / np.sqrt(RANK)
    return factor, generator.normal(size=(30, WIDTH)) * generator.uniform(0.1, 5, WIDTH), generator


def distances(factor, a, b):
    return metric.Distances(factor, DELTA, b)(a, a @ factor)


@given(SEEDS)
def test_distance_is_that_of_the_matrix(seed):
    factor, points, _ = case(seed)
    offset = points[0] - points[1]
    assert distances(factor, points[:1], points[1:2]).item() == pytest.approx(
        np.sqrt(offset @ metric.matrix(factor, DELTA) @ offset)
    )


@given(SEEDS)
def test_triangle_inequality(seed):
    factor, points, _ = case(seed)
    d = distances(factor, points, points)
    assert (d[:, None, :] <= d[:, :, None] + d[None, :, :] + 1e-6).all()


@given(SEEDS)
def test_distance_rises_along_a_ray(seed):
    factor, points, _ = case(seed)
    assert (
        np.diff(distances(factor, points[0] + np.linspace(0, 5, 12)[:, None] * points[1], points[:1])[:, 0]) > 0
    ).all()


@given(SEEDS, st.floats(0.001, 1))
def test_steps_are_bounded_and_keep_the_eigenvalues(seed, reach):
    factor, offsets, generator = case(seed)
    for _ in range(10):
        move = metric.step(factor, offsets, generator.normal(size=30), reach, DELTA)
        assert move.eta <= reach / (move.gradient_norm + metric.EPSILON)
        assert np.linalg.norm(move.factor - factor) <= reach + 1e-12
        factor = move.factor
    values = np.linalg.eigvalsh(metric.matrix(factor, DELTA))
    assert (values[0], values[-1]) == pytest.approx((DELTA, 1 / RANK + DELTA))


@given(SEEDS, st.sampled_from([1.0, -1.0]))
def test_good_answers_pull_bad_ones_push_and_the_factor_never_collapses(seed, sign):
    factor, offsets, _ = case(seed)
    energies = []
    for _ in range(50):
        energies.append(((offsets @ factor) ** 2).sum())
        factor = metric.step(factor, offsets, np.full(30, sign), 0.01, DELTA).factor
    assert (sign * np.diff(energies) < 0).all()
    assert np.linalg.norm(factor) == pytest.approx(1)
