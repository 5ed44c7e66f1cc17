"""The choice under a baseline, which replaces the usual one wherever the baseline is feasible."""

from collections.abc import Sequence

import numpy as np

from signalbox.core.baseline import comparing
from signalbox.core.baseline.chances import Offers, chances
from signalbox.core.decision import choice, comparisons, openings
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.policy import Batch, Choice, Policy, Steering
from signalbox.core.learning.forecast import Forecast, Sizes
from signalbox_schemas.manifest import Baseline, Manifest
from signalbox_schemas.records import Allowance, Constraints, Opening, Rule
from signalbox_state.arrays import Flags, Floats, Integers

GROUPS = 256
"""A certificate tells only which of this many groups its conversation is in, so a log cannot confirm a guessed text."""

# Each of these is added to the manifest's seed, so that the draws are independent.
_HOLDOUT_DRAW, _GROUP_DRAW, _CHALLENGER_DRAW = 2, 3, 4


def is_held_out(seed: int, holdout: float, subject: str) -> bool:
    return choice.draw(seed + _HOLDOUT_DRAW, subject) < holdout


def group_of(seed: int, subject: str) -> int:
    return int(choice.draw(seed + _GROUP_DRAW, subject) * GROUPS)


def governed(manifest: Manifest, settings: Baseline, asked: Sequence[Constraints], feasible: Flags) -> Flags:
    """A request with its own lambda has asked for another trade, unless shadow mode forbids any change."""
    has_no_say = np.array([own.lambda_ is None or settings.shadow for own in asked])
    is_governed: Flags = feasible[:, manifest.places[settings.model]] & has_no_say
    return is_governed


def previous_flags(manifest: Manifest, asked: Sequence[Constraints]) -> Flags:
    places = np.array([manifest.places.get(own.previous_model or "", -1) for own in asked])
    flags: Flags = places[:, None] == np.arange(len(manifest.names))
    return flags


def settled(
    settings: Baseline, planned: Floats, baseline: int, is_holdout: Flags, shown: Sequence[Opening | None]
) -> tuple[Floats, list[Rule]]:
    """The probabilities and the rules, once the holdout and shadow mode have had their way."""
    only_baseline = np.arange(planned.shape[1]) == baseline
    rules: list[Rule] = ["holdout" if held else "shadow" if settings.shadow else "allowance" for held in is_holdout]
    for place, opening in enumerate(shown):
        if opening is not None and rules[place] == "allowance" and not planned[place, baseline]:
            rules[place] = "cascade"
    return np.where((is_holdout | settings.shadow)[:, None], only_baseline, planned), rules


def would_choose(
    settings: Baseline, names: Sequence[str], planned: Floats, is_holdout: Flags, draws: Sequence[float]
) -> list[str | None]:
    """What each request would get if shadow mode were off, or None if it is off."""
    if not settings.shadow:
        return [None] * len(draws)
    drawn = choice.drawn(planned, draws).tolist()
    return [settings.model if held else names[model] for held, model in zip(is_holdout, drawn, strict=True)]


def steer(
    policy: Policy,
    batch: Batch,
    asked: Sequence[Constraints],
    x: Floats,
    sizes: Sizes,
    forecast: Forecast,
    made: Choice,
) -> None:
    """Change the choice that was `made`, in place."""
    manifest, settings, pricing = policy.manifest, policy.manifest.baseline, policy.pricing
    assert settings is not None
    assert pricing is not None
    rows = np.flatnonzero(governed(manifest, settings, asked, made.feasible))
    if not len(rows):
        return
    baseline, seed = pricing.baseline, manifest.seed
    ids = [batch.requests[row].id for row in rows.tolist()]
    keys = [batch.readings[row].conversation_key for row in rows.tolist()]
    is_holdout = np.array([is_held_out(seed, settings.holdout, key or id) for key, id in zip(keys, ids, strict=True)])
    cost = forecast.cost[0, rows]
    offers = Offers(loss=pricing.charges.loss(x[rows], cost), cost_usd=cost, feasible=made.feasible[rows])
    is_previous = previous_flags(manifest, asked)[rows]
    planned = chances(CONSTANTS.baseline, offers, baseline, pricing.quote.price, is_previous)
    is_far = pricing.is_far(x)[rows]
    planned[is_far] = np.arange(planned.shape[1]) == baseline
    course = openings.Course(
        chances=planned,
        loss=(planned * offers.loss).sum(1),
        aim=np.ones(len(rows)),
        escalation=np.zeros(len(rows)),
        is_control=np.zeros(len(rows), bool),
        quotes=[pricing.quote] * len(rows),
        openings=[None] * len(rows),
    )
    openings.follow_lineup(policy, batch, asked, x, forecast, made.feasible, rows, course)
    probability, rules = settled(settings, planned, baseline, is_holdout, course.openings)
    is_free = ~(is_holdout | settings.shadow)
    draws = np.array(made.draws)[rows]
    made.probability[rows], made.chosen[rows] = probability, choice.drawn(probability, draws)

    rivals = planned * (np.arange(planned.shape[1]) != baseline)
    move_chance = np.minimum(rivals.sum(1), 1)  # Rounding may take the sum past 1.
    by_chance = choice.drawn(rivals, [choice.draw(seed + _CHALLENGER_DRAW, id) for id in ids])
    # A later turn's previous model shows whether it is in the holdout, so there the holdout is no fair control.
    outside_holdout = np.where(is_previous.any(1), ~is_holdout, 1 - settings.holdout)
    would = would_choose(settings, manifest.names, planned, is_holdout, draws.tolist())
    costs = _cost_had_it_stayed(policy, sizes, forecast)[rows, baseline].tolist()
    compared = _compared(policy, batch, asked, forecast, offers, made, rows, course, is_holdout)
    allowances = []
    for place, row in enumerate(rows.tolist()):
        made.rules[row], key = rules[place], keys[place]
        allowance = Allowance(
            model=settings.model,
            max_quality_loss=settings.max_quality_loss,
            shadow_price=course.quotes[place].price,
            bound=max(course.quotes[place].loss, 0.0),
            share=course.quotes[place].share,
            reach=pricing.reach,
            loss=offers.loss[place].tolist(),
            move_chance=float(move_chance[place]),
            holdout=settings.holdout,
            is_holdout=bool(is_holdout[place]),
            conversation=None if key is None else group_of(seed, key),
            cost_usd=costs[place],
            would_choose=would[place],
            compare=compared[place],
            is_far=bool(is_far[place]),
            is_control=bool(course.is_control[place]),
            opening=course.openings[place],
        )
        allowances.append(allowance)
    made.checked += [row for row in rows.tolist() if made.rules[row] == "cascade"]
    made.steering = Steering(
        rows=rows,
        baseline=baseline,
        allowances=allowances,
        challenger=np.where(made.chosen[rows] == baseline, by_chance, made.chosen[rows]),
        move_chance=move_chance * outside_holdout * (not settings.shadow),
        is_holdout=is_holdout,
        excess_loss=course.loss * is_free - course.aim * settings.max_quality_loss,
    )


def _compared(
    policy: Policy,
    batch: Batch,
    asked: Sequence[Constraints],
    forecast: Forecast,
    offers: Offers,
    made: Choice,
    rows: Integers,
    course: openings.Course,
    is_holdout: Flags,
) -> list[list[str]]:
    manifest, pricing = policy.manifest, policy.pricing
    if manifest.baseline is None or pricing is None or not manifest.baseline.compare:
        return [[] for _ in rows]
    most, chosen, escalation = manifest.baseline.compare, made.chosen[rows], course.escalation * ~is_holdout
    wanted = comparing.chances(offers, pricing.baseline, chosen, pricing.stake, pricing.judge_usd, most, escalation)
    inside, outside = pricing.holdout.split(wanted)
    outside[:, pricing.baseline] = np.minimum(wanted[:, pricing.baseline], pricing.holdout.split(most)[1])
    if pricing.checking is not None:
        first = outside[:, pricing.checking.lineup.first]
        np.maximum(first, pricing.controls, out=first, where=course.is_control)
    wanted = np.where(is_holdout[:, None], inside, outside)
    return [
        comparisons.drawn(manifest, batch.requests[row], asked[row], own, forecast.cost[2, row], made.chosen[row])
        for row, own in zip(rows.tolist(), wanted, strict=True)
    ]


def _cost_had_it_stayed(policy: Policy, sizes: Sizes, forecast: Forecast) -> Floats:
    """(requests, models), had each conversation been on that model all along, and so been in its cache."""
    if sizes.seen is None:
        cost: Floats = forecast.cost[0]
        return cost
    cached = sizes.seen.sum(1, keepdims=True) * policy.forecaster.standing.hit_rate
    return policy.forecaster.cost(sizes, forecast.output_tokens[0], cached)
