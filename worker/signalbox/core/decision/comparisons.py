"""Choosing a request's comparisons, and holding them to its constraints and the caps."""

from collections.abc import Sequence

import numpy as np

from signalbox.core.decision import choice
from signalbox.core.features.server_side import has_server_tools
from signalbox_schemas.events import Request
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Certificate, Constraints
from signalbox_state.arrays import Floats

MAX_COMPARED = 4
"""The most models that are asked in the background for one request."""
SPARE_CAP, SPARE_CALLS = 0.2, 20.0
"""Comparisons stop when less is left than this share of a cap, or than this many calls, and callers get the rest."""

_DRAW = 5  # Added to the manifest's seed.


def draw(seed: int, request_id: str) -> float:
    return choice.draw(seed + _DRAW, request_id)


def may_be_repeated(request: Request, asked: Constraints) -> bool:
    """Whether another model may be sent it too. A tool that runs on a provider's servers would act twice."""
    return not (asked.is_bound or has_server_tools(request.body or {"tools": request.tools}))


def drawn(
    manifest: Manifest, request: Request, asked: Constraints, chances: Floats, cost_high: Floats, chosen: int
) -> list[str]:
    """`chances` and `cost_high` are (models,). One draw serves all, so no more requests are compared than it allows."""
    places = np.flatnonzero(chances > draw(manifest.seed, request.id))
    if not len(places) or not may_be_repeated(request, asked):
        return []
    places = places[np.argsort(-chances[places], kind="stable")][:MAX_COMPARED]
    if asked.max_cost_usd is not None:  # The ceiling is for all of a request's calls.
        places = places[cost_high[chosen] + cost_high[places].cumsum() <= asked.max_cost_usd]
    return [manifest.names[place] for place in places.tolist()]


def is_affordable(c: Certificate, manifest: Manifest, shards: int, most_usd: Sequence[float]) -> bool:
    """`most_usd` is what a call to each model may cost."""
    terms = manifest.terms_of(c.constraints.tenant)
    caps = (c.cap_room_usd, manifest.budget.cap_usd), (c.tenant_room_usd, terms.cap_usd if terms else None)
    return all(
        room >= max(SPARE_CAP * cap / shards, SPARE_CALLS * max(most_usd))
        for room, cap in caps
        if room is not None and cap is not None
    )
