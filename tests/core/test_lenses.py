"""The figures are those of SSM-AI v1.8's worked examples, recomputed with penalties lowering the score."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signalbox.core.learning.lenses import band, clamp, evidence, gate_factor, gated
from signalbox_schemas.manifest import STOCK_LENSES, Gate, Lens
from signalbox_state.pools import ONE, Pool

PLAIN = Lens({"out": 1.0}, {"in": 1.0})
VALUES = st.floats(0, 50)


def near(value):
    return pytest.approx(value, abs=1e-9)


def pooled(alignments, weights):
    return sum((Pool.of(math.atanh(a), w) for a, w in zip(alignments, weights, strict=True)), Pool())


@pytest.mark.parametrize(
    ("support", "penalty", "e", "rsi", "named", "rsi_env"),
    [
        ([(1, 0.7), (1, 0.4), (1, 0.3)], [(1, 0.2), (1, 0), (1, 0.1)], 1.1, 0.800499021761, "A+", None),
        ([(1, 0.9), (0.5, 0.6), (0.7, 0.7)], [(0.8, 0.2)], 1.53, 0.9104245939, "A++", 0.72833967512),
        ([(1, 0.8), (0.5, 0.2), (0.7, 0.5)], [(0.8, 0.5)], 0.85, 0.691069469833, "A+", 0.552855575866),
        ([(1, 0.4), (0.5, 0.2), (0.7, 0.4)], [(0.8, 0.6)], 0.3, 0.291312612452, "A0", 0.233050089961),
        ([(1, 0.8), (1, 0.6)], [(1, 0.3), (1, 0.2), (1, 0.1), (1, 0.2)], 0.6, 0.537049566998, "A0", None),
        ([(1, 0.9), (0.5, 0.6), (0.4, 0.5)], [(0.8, 0.2), (0.5, 0.1)], 1.19, 0.830578868539, "A+", None),
        ([(1, 0.8), (0.5, 0.2), (0.4, 0.3)], [(0.8, 0.5), (0.5, 0.1)], 0.57, 0.515359278007, "A0", None),
    ],
)
def test_worked_lenses(support, penalty, e, rsi, named, rsi_env):
    sides = [{f"{side}{i}": pair for i, pair in enumerate(pairs)} for side, pairs in (("p", support), ("n", penalty))]
    lens = Lens(*({term: weight for term, (weight, _) in side.items()} for side in sides))
    seen = evidence(lens, {term: value for side in sides for term, (_, value) in side.items()})
    assert (seen.e, seen.rsi, seen.band) == (near(e), near(rsi), named)
    assert rsi_env is None or gated(seen.rsi, 0.8) == near(rsi_env)


@pytest.mark.parametrize(
    ("name", "values", "e"),
    [
        ("decoding", (0.7, 0.4, 0.3, 0.2, 0.0, 0.1), 1.1),
        ("search", (0.9, 0.6, 0.7, 0.2), 1.53),
        ("search", (0.8, 0.2, 0.5, 0.5), 0.85),
        ("tools", (0.8, 0.6, 0.2, 0.3, 0.2, 0.1), 0.6),
    ],
)
def test_the_stock_lenses_give_the_worked_examples(name, values, e):
    lens = STOCK_LENSES[name]
    assert evidence(lens, dict(zip([*lens.support, *lens.penalty], values, strict=True))).e == near(e)


def test_clamp_alignments_and_two_channels():
    assert (clamp(math.atanh(0.9999999)), clamp(math.atanh(0.5))) == (near(7.254328619262), near(0.549306144334))
    seen = evidence(PLAIN, {"in": 0.5, "out": 0.7})
    assert (seen.a_in, seen.a_out) == (near(-0.46211715726), near(0.604367777117))
    assert evidence(Lens(penalty={"in": 1.0}, c=0.8), {"in": 1.0}).a_in == near(-0.664036770268)
    assert evidence(PLAIN, {"in": 0.8, "out": 0.3}).rsi == near(-0.46211715726)
    assert evidence(PLAIN, {"in": 1.0, "out": 0.8}).rsi == near(-0.197375320225)


@pytest.mark.parametrize(
    ("alignments", "weights", "total", "rsi", "named"),
    [
        ([0.197375320224904, 0.3799489622552249], [1, 1], 0.6, 0.291312612452, "A0"),
        ([0.197375320224904, 0.3799489622552249, -0.09966799462495582], [1, 2, 0.5], 0.95, 0.264953622632, "A0"),
        ([0.9104245939004265, 0.6910694698329305, 0.2913126124515909], [1, 1, 1], 2.68, 0.713036227393, "A+"),
        ([0.6043677771171636, 0.2913126124515909], [2, 1], 1.7, 0.512907058461, "A0"),
        ([0.6043677771171636, 0.2913126124515909], [1, 1], 1.0, 0.46211715726, "A0"),
    ],
)
def test_worked_pools(alignments, weights, total, rsi, named):
    pool = pooled(alignments, weights)
    assert (pool.sum_wu / ONE**2, pool.rsi, band(pool.rsi)) == (near(total), near(rsi), named)


@pytest.mark.parametrize(
    ("rsi", "g", "multiplied", "scaled"),
    [
        (0.7, 0.81, 0.567, 0.605960725916),
        (0.6043677771171636, 0.81, 0.489537899465, 0.513152658578),
        (0.7130362273932256, 0.8, 0.570428981915, 0.61359484025),
    ],
)
def test_worked_gating(rsi, g, multiplied, scaled):
    assert (gated(rsi, g), gated(rsi, g, "u_scale")) == (near(multiplied), near(scaled))


@pytest.mark.parametrize(
    ("lanes", "weights", "g_min", "s_thr", "mode", "rsi", "g", "rsi_env"),
    [
        ([0.2, 0.1, 0.3, 0.15, 0.2, 0], [1, 1, 1, 1, 1, 0], 0, None, "mul", 0.7, 0.81, 0.567),
        (
            [0.2, 0.1, 0.3, 0.15, 0.2, 0],
            [1.5, 1, 1.5, 1.5, 0.5, 0.5],
            0.1,
            0.7,
            "u_scale",
            0.7,
            0.819230769231,
            0.611002355479,
        ),
        (
            [0.85, 0.1, 0.1, 0.05, 0.1, 0],
            [1.5, 1, 1, 1.5, 0.5, 0.5],
            0.2,
            0.8,
            "mul",
            0.62,
            0.733333333333,
            0.454666666667,
        ),
    ],
)
def test_worked_gates(lanes, weights, g_min, s_thr, mode, rsi, g, rsi_env):
    factor = gate_factor(
        *(dict(zip("FDLEVQ", values, strict=True)) for values in (lanes, weights)), Gate(g_min=g_min, s_thr=s_thr)
    )
    assert (factor, gated(rsi, factor, mode)) == (near(g), near(rsi_env))


@pytest.mark.parametrize(
    ("scores", "plain", "after_the_gate"),
    [
        ([0.6043677771171636, 0.2913126124515909, 0.9104245939004265], 0.687570581918, 0.51047820087),
        ([0.6910694698329305, 0.46211715726000974, 0.2913126124515909], 0.50052021119, 0.393545503257),
    ],
)
def test_worked_gated_pools(scores, plain, after_the_gate):
    assert pooled(scores, [1] * 3).rsi == near(plain)
    assert pooled([gated(score, 0.8) for score in scores], [1] * 3).rsi == near(after_the_gate)


def test_bands_at_their_edges():
    scores = [0.910425, 0.691069, 0.291313, -0.875, 0, 0.915, 0.9, 0.6, -0.6, -0.9]
    assert list(map(band, scores)) == ["A++", "A+", "A0", "A-", "A0", "A++", "A++", "A+", "A-", "A--"]


@given(VALUES, VALUES, st.floats(1e-3, 1))
def test_support_raises_and_a_penalty_lowers_by_no_more_than_the_change(support, penalty, more):
    base, supported, penalised = (
        evidence(PLAIN, {"out": support + a, "in": penalty + b}) for a, b in ((0, 0), (more, 0), (0, more))
    )
    assert penalised.e < base.e < supported.e
    assert base.rsi - more - 1e-12 <= penalised.rsi <= base.rsi <= supported.rsi <= base.rsi + more + 1e-12
    assert -1 < base.rsi < 1


def test_a_support_of_8_does_not_cancel_a_penalty_of_30():
    assert evidence(PLAIN, {"out": 8, "in": 30}).band == "A--"


def test_the_gate_does_not_soften_a_bad_score():
    assert gated(-0.95, 0.1) == gated(-0.95, 0.1, "u_scale") == -0.95
