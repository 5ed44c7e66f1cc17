"""A certificate's place in the trial against the baseline: its arm, its weight and what was predicted for it."""

from typing import NamedTuple

import numpy as np

from signalbox.core.baseline.chances import BASELINE_CONSTANTS, Offers, chances
from signalbox.core.decision.steering import GROUPS, group_of
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.records import Allowance, Certificate

TREATED, CONTROL, BYSTANDER = range(3)


class Entrant(NamedTuple):
    """What is kept of a certificate until its result is known."""

    allowance: Allowance
    arm: int
    weight: float
    group: int
    chances: dict[str, float]  # of being moved to each other model; empty unless it may be compared, and is no cascade
    chosen: str  # the model that was asked first
    predicted_usd: float  # for that model
    would_cost: float  # the share of the baseline's bill that would have been paid out of shadow mode
    would_lose: float
    tenant: str | None
    ts: float


def entrant_of(c: Certificate) -> Entrant | None:
    if (shown := c.baseline) is None or c.model is None or c.estimate is None:
        return None
    if not _is_sound(c, shown):
        raise InvalidInput(f"record {c.seq} of shard {c.shard} has a damaged allowance: run `audit verify`")
    models, costs = c.candidates.models, c.candidates.cost_usd
    is_treated, chance = c.model != shown.model, (1 - shown.holdout) * shown.move_chance
    if shown.would_choose is not None:
        is_treated, chance = False, 0.0
    elif c.constraints.previous_model is not None and shown.holdout > 0 and shown.share > 0:
        # A later turn depends on the earlier ones, so whole conversations are compared: the holdout with all the rest.
        is_treated, chance = not shown.is_holdout, 1 - shown.holdout
    would, usual_usd = models.index(shown.would_choose or shown.model), costs[models.index(shown.model)]
    would_usd, would_lose = costs[would], shown.loss[would]
    if shown.opening is not None and shown.would_choose == shown.opening.first:
        would_usd, would_lose = shown.opening.cost_usd, shown.opening.loss
    return Entrant(
        allowance=shown,
        arm=TREATED if is_treated else CONTROL,
        weight=1.0 if is_treated else chance / max(1 - chance, 1e-9),
        group=group_of(0, c.request_id) if shown.conversation is None else shown.conversation % GROUPS,
        chances=_chances(c, shown) if shown.compare and shown.opening is None else {},
        chosen=c.model,
        predicted_usd=c.estimate.cost_usd,
        would_cost=would_usd / usual_usd if usual_usd else 1.0,
        would_lose=would_lose,
        tenant=c.constraints.tenant,
        ts=c.ts,
    )


def _chances(c: Certificate, shown: Allowance) -> dict[str, float]:
    """As they were before the holdout and shadow mode had their way."""
    rivals, planned = c.candidates, c.candidates.probability
    if c.rule != "allowance":
        feasible = [model not in rivals.excluded for model in rivals.models]
        offers = Offers(
            loss=np.array([shown.loss]), cost_usd=np.array([rivals.cost_usd]), feasible=np.array([feasible])
        )
        planned = chances(BASELINE_CONSTANTS, offers, rivals.models.index(shown.model), shown.shadow_price)[0].tolist()
    return {m: (1 - shown.holdout) * own for m, own in zip(rivals.models, planned, strict=True) if m != shown.model}


def _is_sound(c: Certificate, shown: Allowance) -> bool:
    models = c.candidates.models
    is_named = {shown.model, shown.would_choose or shown.model} <= set(models)
    is_whole = len(shown.loss) == len(c.candidates.cost_usd) == len(c.candidates.probability) == len(models)
    return is_named and is_whole and 0 <= shown.holdout <= 1 and 0 <= shown.move_chance <= 1 and shown.cost_usd >= 0
