"""From utilities to one model, with its exact probability. Only feasible models ever get any.

With an optimistic value v = utility + optimism * doubt, a model's weight is

    exp(-z - z^2),   z = (best v - its v) / (temperature * hypot(its doubt, the leader's))

which tracks the chance that a tempered posterior draw would put it first, and can be recomputed from a certificate.
A small floor goes to every feasible model, less where it would cost more.
"""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constants, Rule
from signalbox_state.arrays import Flags, Floats, Integers, cells


def draw(seed: int, request_id: str) -> float:
    """In [0, 1): the top 53 bits of the id's XXH3-64 under the manifest's seed."""
    return (xxh3_64_intdigest(request_id.encode(), seed) >> 11) / 2**53


def probabilities(
    manifest: Manifest,
    constants: Constants,
    utility: Floats,
    doubt: Floats,
    feasible: Flags,
    floor: Floats,
    is_boundary: Flags,
    previous: Sequence[str | None],
) -> tuple[Floats, list[Rule]]:
    """(requests, models), and the rule behind each row. A row with nothing feasible is all 0.

    The first rule that applies is used: refuse; stay with a feasible previous model unless another wins by the
    margin; defer a boundary case; explore; take the argmax.
    """
    rules: list[Rule]
    if manifest.exploration.enabled:
        probability, rules = _exploring(constants, utility, doubt, feasible, floor), ["explore"] * len(utility)
    else:
        probability = (_best(utility, feasible)[:, None] == np.arange(utility.shape[1])) * feasible * 1.0
        rules = ["argmax"] * len(utility)

    def fix(row: int, model: int, rule: Rule) -> None:
        probability[row], rules[row] = np.arange(utility.shape[1]) == model, rule

    if manifest.boundary.defer_to is not None:
        model = manifest.places[manifest.boundary.defer_to]
        for row in np.flatnonzero(is_boundary & feasible[:, model]).tolist():
            fix(row, model, "defer")
    for row, name in enumerate(previous) if any(previous) else ():
        if name in manifest.places and feasible[row, model := manifest.places[name]]:
            best = int(_best(utility[row], feasible[row]))
            if utility[row, best] - utility[row, model] <= manifest.conversation.switch_margin:
                fix(row, model, "stay")
            else:
                fix(row, best, "argmax")
    for row in np.flatnonzero(~feasible.any(1)).tolist() if np.count_nonzero(feasible) < feasible.size else ():
        rules[row] = "refuse"
    return probability, rules


def _best(utility: Floats, feasible: Flags) -> Integers:
    best: Integers = np.where(feasible, utility, -np.inf).argmax(-1)
    return best


def _exploring(constants: Constants, utility: Floats, doubt: Floats, feasible: Flags, floor: Floats) -> Floats:
    value = np.where(feasible, utility + constants.optimism * doubt, -1e300)
    leader, allowed = cells(value, value.argmax(1))[:, None], feasible.astype(float)
    gap = np.minimum(value.take(leader) - value, 1e6)
    z = np.minimum(gap / (constants.temperature * np.hypot(doubt, doubt.take(leader)) + 1e-12), 10.0)
    weights = np.exp(-z - z * z) * allowed
    spread = allowed / (1 + gap / constants.floor_gap)
    weights *= ((1 - floor) / (weights.sum(1) + 1e-300))[:, None]
    weights += spread * (floor / (spread.sum(1) + 1e-300))[:, None]
    mixed: Floats = weights
    return mixed


def drawn(probability: Floats, draws: Floats | Sequence[float]) -> Integers:
    """The first model at which the running sum of probabilities passes `draw` times their total."""
    cumulative = probability.cumsum(1)
    chosen: Integers = (cumulative > (cumulative[:, -1] * draws)[:, None]).argmax(1)
    return chosen
