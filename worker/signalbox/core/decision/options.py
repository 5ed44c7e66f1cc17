"""The ways on from an answer in hand: keep one that the caller holds, or ask another model. Nothing is changed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from signalbox.core.baseline.lineups import Confirmation
from signalbox.core.decision.policy import Policy
from signalbox.core.learning.answer_lens import AnswerLens, inputs_of
from signalbox.core.learning.answer_scores import SHARED_TROUBLE
from signalbox.core.learning.checking import Checking
from signalbox_schemas.answer_terms import is_flawed
from signalbox_schemas.events import Signal
from signalbox_schemas.records import Option
from signalbox_state.cascades import Cascade, Held, Offer

ALL_LOST = 1.0
"""The loss of an answer that has a flaw."""
SHARED_LENGTH, MOST_STRETCH = 0.5, 3.0
"""The share of one model's surprise in its bill that is expected of another's, and the most that is believed of it."""


def cheapest(options: Sequence[Option], per_usd: float, per_s: float) -> Option | None:
    """Of equals it is the first, and answers in hand are listed first."""
    return min(options, key=lambda own: own.full_cost(per_usd, per_s), default=None)


def with_answer(
    policy: Policy, lens: AnswerLens, cascade: Cascade, signal: Signal, tilts: Sequence[float]
) -> list[Held]:
    """The answers in hand, with the signal's. With no terms, it is taken to be as its certificate expected."""
    model = signal.model
    terms: Mapping[Any, float] | None = signal.answer_terms
    held, place = [each for each in cascade.held if each.model != model], policy.manifest.places.get(model)
    new = Held(model=model, loss=next((offer.loss for offer in cascade.offers if offer.model == model), ALL_LOST))
    if signal.status == "refused" and cascade.baseline not in (None, model):
        # Refusals may be too rare for any score to know them, and the baseline might have answered.
        return [*held, replace(new, loss=ALL_LOST, is_flawed=True)]
    if terms is None or place is None:
        return [*held, new]
    new = replace(new, lift=lens.lift(place, terms))
    if is_flawed(terms):
        return [*held, replace(new, loss=ALL_LOST, is_flawed=True)]
    if cascade.baseline is None:
        return [*held, replace(new, loss=_bounded(_after_trouble(new.loss, held) - new.lift))]
    if model == cascade.baseline or (checking := _checking(policy, cascade)) is None:
        return [*held, new]
    if (second := checking.lineup.second) and place == second.model and _may_be_confirmed(policy, checking, held):
        # It was asked only for its opinion. If it differs, nothing says which of the two is right.
        score = second.revised(held[0].score, terms.get("agreement", 0.0))
        first = replace(held[0], loss=checking.lineup.usual_loss + score)
        return [first, replace(new, loss=max(new.loss, first.loss))]
    if not held and place in checking.scorers:
        inputs = inputs_of(terms, tilts[place], tilts[policy.manifest.places[cascade.baseline]])
        score = float(checking.scorers[place].weights @ inputs)
        return [replace(new, loss=float(checking.usual_loss[place]) + score, score=score)]
    return [*held, new]


def repriced(offers: list[Offer], model: str, billed_usd: float) -> list[Offer]:
    """The offers once the first answer's bill is known. A request that needed a long answer will need one again."""
    predicted_usd = next((offer.cost_usd for offer in offers if offer.model == model), 0.0)
    if billed_usd <= 0 or predicted_usd <= 0:
        return offers
    factor = 1 + SHARED_LENGTH * (min(billed_usd / predicted_usd, MOST_STRETCH) - 1)
    return [replace(offer, cost_usd=offer.cost_usd * factor) for offer in offers]


def options_for(policy: Policy, cascade: Cascade, offers: Sequence[Offer], calls_left: int) -> list[Option]:
    """`offers` are of the models that may still be asked."""
    options = [Option(model=each.model, is_held=True, loss=each.loss) for each in cascade.held]
    if (baseline := next((offer for offer in offers if offer.model == cascade.baseline), None)) is not None:
        confirming = _confirming(policy, cascade, offers, baseline) if calls_left > 1 else []
        return [*options, _asking(baseline, baseline.loss), *confirming]
    is_stranded = all(each.is_flawed for each in cascade.held)
    if is_stranded or (cascade.baseline is None and not cascade.is_exploring):
        options += [_asking(offer, _bounded(_after_trouble(offer.loss, cascade.held))) for offer in offers]
    return options


def _asking(offer: Offer, loss: float) -> Option:
    return Option(model=offer.model, is_held=False, loss=loss, cost_usd=offer.cost_usd, latency_s=offer.latency_s)


def _after_trouble(loss: float, held: Sequence[Held]) -> float:
    """What made the first sound answer look worse or better is partly the request's doing. A flaw is its model's."""
    return loss - SHARED_TROUBLE * next((each.lift for each in held if not each.is_flawed), 0.0)


def _bounded(loss: float) -> float:
    """No sound answer is as bad as a flawed one."""
    return min(max(loss, 0.0), 0.99 * ALL_LOST)


def _checking(policy: Policy, cascade: Cascade) -> Checking | None:
    """None if the plan has changed so much since the request was decided that its answers cannot be scored."""
    pricing = policy.pricing
    return pricing.checking if pricing and policy.manifest.names[pricing.baseline] == cascade.baseline else None


def _may_be_confirmed(policy: Policy, checking: Checking, held: Sequence[Held]) -> bool:
    return len(held) == 1 and held[0].model == policy.manifest.names[checking.lineup.first] and not held[0].is_flawed


def _confirming(policy: Policy, cascade: Cascade, offers: Sequence[Offer], baseline: Offer) -> list[Option]:
    checking = _checking(policy, cascade)
    if checking is None or checking.lineup.second is None or not _may_be_confirmed(policy, checking, cascade.held):
        return []
    model = policy.manifest.names[checking.lineup.second.model]
    if (second := next((offer for offer in offers if offer.model == model), None)) is None:
        return []
    score, second_usd, baseline_usd = np.array([cascade.held[0].score, second.cost_usd, baseline.cost_usd])
    outlook = Confirmation(checking.lineup, score, second_usd, baseline_usd).at(cascade.per_usd)
    return [Option(model=model, is_held=False, loss=float(outlook.loss), cost_usd=float(outlook.cost_usd))]
