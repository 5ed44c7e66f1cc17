"""What a forecast needs to know of some requests, beside their features."""

import math
from collections.abc import Sequence

import numpy as np

from signalbox.core.decision.feasibility import UNCONSTRAINED
from signalbox.core.features.reading import Reading
from signalbox.core.learning.forecast import Sizes
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints
from signalbox_state.arrays import Flags

MIN_CACHED_TOKENS = 1024
"""OpenAI and Anthropic cache no shorter prefix."""


def sizes_of(manifest: Manifest, readings: Sequence[Reading], asked: Sequence[Constraints]) -> Sizes:
    """A conversation's prefix is cheap only on the model that holds it, so staying there follows from the prices."""
    tokens, seen, max_tokens = np.array([reading.tokens for reading in readings]), None, None
    for row, own in enumerate(asked) if asked.count(UNCONSTRAINED) < len(asked) else ():
        prefix = readings[row].tokens * readings[row].seen_share
        if own.previous_model in manifest.places and prefix >= MIN_CACHED_TOKENS:
            seen = np.zeros((len(asked), len(manifest.names))) if seen is None else seen
            seen[row, manifest.places[own.previous_model]] = prefix
        if own.max_tokens is not None:
            max_tokens = np.full(len(asked), math.inf) if max_tokens is None else max_tokens
            max_tokens[row] = own.max_tokens
    return Sizes(tokens=tokens, seen=seen, max_tokens=max_tokens)


def ceilings_of(manifest: Manifest, asked: Sequence[Constraints]) -> Flags | None:
    """(requests, 2): which are held to a ceiling or a cap on cost, and on latency. None if none is."""
    if not manifest.is_capped and asked.count(UNCONSTRAINED) == len(asked):
        return None
    has_ceiling = [(manifest.is_capped or own.max_cost_usd is not None, own.max_latency_s is not None) for own in asked]
    return np.array(has_ceiling) if any(map(any, has_ceiling)) else None
