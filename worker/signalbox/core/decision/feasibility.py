"""Which models may take a request, why the others may not, and what relaxing a constraint would buy."""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

import numpy as np

from signalbox_schemas.events import Request
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints
from signalbox_state.arrays import Flags

MAX_REASONS = 4
"""Of those that a request can multiply, so that no certificate outgrows a Kafka message."""

UNCONSTRAINED = Constraints()
_asked = attrgetter(*Constraints.__struct_fields__[:9])
_NOTHING = _asked(UNCONSTRAINED)

Exclusions = dict[str, list[str]]
"""The reasons against each model that is not feasible."""


def constraints_of(request: Request, implied: tuple[str, ...]) -> Constraints:
    if not implied and _asked(request) == _NOTHING:
        return UNCONSTRAINED
    attributes = request.attributes and {name: float(value) for name, value in request.attributes.items()}
    requires = tuple(sorted({*implied, *request.requires})) if request.requires else implied or None
    return Constraints(
        attributes or None, requires, request.region, request.allowed_models,
        request.max_cost_usd, request.max_latency_s, request.deadline_ts, request.previous_model, request.lambda_,
    )  # fmt: skip


class Rules:
    """The manifest's hard constraints."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._models = manifest.names
        self._attributes = {name for constraint in manifest.constraints.values() for name in constraint.weights}
        self._contexts = {name: size for name in self._models if (size := manifest.models[name].context_tokens)}
        self._smallest_context = min(self._contexts.values(), default=float("inf"))
        # Most requests repeat a few combinations.
        self._declared = lru_cache(maxsize=1024)(self._check_declared)

    def constrained(self, asked: Sequence[Constraints], input_tokens: Sequence[int]) -> Sequence[int]:
        """The places of the requests that may have exclusions or shadow prices."""
        if self._attributes:
            return range(len(asked))
        if asked.count(UNCONSTRAINED) == len(asked) and max(input_tokens) <= self._smallest_context:
            return ()
        return [
            row for row, own in enumerate(asked) if own != UNCONSTRAINED or input_tokens[row] > self._smallest_context
        ]

    def exclusions(
        self,
        asked: Constraints,
        input_tokens: int,
        now: float,
        cost_high: Sequence[float],
        latency_high: Sequence[float],
    ) -> Exclusions:
        reasons = list(self._declared(*self._key(asked))[0])
        if input_tokens > self._smallest_context:
            reasons += [(model, "context_window") for model, size in self._contexts.items() if input_tokens > size]
        for name, excesses in self._over_ceilings(asked, cost_high, latency_high).items():
            reasons += [(model, name) for model in excesses]
        if asked.deadline_ts is not None and now > asked.deadline_ts:
            reasons += [(model, "deadline") for model in self._models]
        excluded: Exclusions = {}
        for model, reason in reasons:
            excluded.setdefault(model, []).append(reason)
        return excluded

    def shadow_prices(
        self,
        asked: Constraints,
        excluded: Exclusions,
        utility: Sequence[float],
        cost_high: Sequence[float],
        latency_high: Sequence[float],
    ) -> dict[str, float]:
        """For each constraint: the utility gained by the smallest relaxation that admits a better model, per unit.

        A refusal counts as a utility of 0. The prices are only reported.
        """
        utilities = dict(zip(self._models, utility, strict=True))
        best = max((value for model, value in utilities.items() if model not in excluded), default=0.0)
        prices = {}
        for name, excesses in (
            self._declared(*self._key(asked))[1] | self._over_ceilings(asked, cost_high, latency_high)
        ).items():
            better = [
                (excess, best - utilities[model])
                for model, excess in excesses.items()
                if len(excluded[model]) == 1 and utilities[model] > best
            ]
            excess, loss = min(better, default=(1.0, -0.0))
            prices[name] = min(-loss / excess, 1e300)
        return prices

    @staticmethod
    def _key(asked: Constraints) -> tuple[object, ...]:
        return tuple((asked.attributes or {}).items()), asked.requires or (), asked.region, asked.allowed_models

    def _check_declared(
        self,
        pairs: tuple[tuple[str, float], ...],
        requires: tuple[str, ...],
        region: str | None,
        allowed: tuple[str, ...] | None,
    ) -> tuple[list[tuple[str, str]], dict[str, dict[str, float]]]:
        """Pairs of model and reason; and for each constraint, by how much A x_B exceeds each model's own b."""
        attributes, models = dict(pairs), self._manifest.models
        against_all = [f"unknown_attribute:{name}" for name in sorted(attributes.keys() - self._attributes)]
        excesses: dict[str, dict[str, float]] = {}
        for name, constraint in sorted(self._manifest.constraints.items()):
            values = constraint.defaults | attributes
            missing = sorted(constraint.weights.keys() - values.keys())
            against_all += [f"missing_attribute:{attribute}" for attribute in missing]
            load = math.fsum(weight * values.get(attribute, 0.0) for attribute, weight in constraint.weights.items())
            over = {model: load - models[model].limits.get(name, constraint.limit) for model in self._models}
            # The slack lets 0.1 + 0.2 <= 0.3 hold.
            excesses[name] = {} if missing else {model: by for model, by in over.items() if by > 1e-12 * abs(load)}
        reasons = []
        for name in self._models:
            model = models[name]
            own = against_all + [f"constraint:{constraint}" for constraint, over in excesses.items() if name in over]
            own += [f"capability:{capability}" for capability in requires if capability not in model.capabilities]
            if region is not None and region not in model.regions:
                own.append(f"region:{region}")
            if allowed is not None and name not in allowed:
                own.append("not_allowed")
            reasons += [(name, reason) for reason in own[:MAX_REASONS]]
        return reasons, excesses

    def _over_ceilings(
        self, asked: Constraints, cost_high: Sequence[float], latency_high: Sequence[float]
    ) -> dict[str, dict[str, float]]:
        ceilings = ("max_cost_usd", asked.max_cost_usd, cost_high), ("max_latency_s", asked.max_latency_s, latency_high)
        return {
            name: {model: high - ceiling for model, high in zip(self._models, highs, strict=True) if high > ceiling}
            for name, ceiling, highs in ceilings
            if ceiling is not None
        }


def mask(excluded: Sequence[Exclusions], places: dict[str, int]) -> Flags:
    """(requests, models): which are feasible."""
    feasible = np.ones((len(excluded), len(places)), bool)
    if any(excluded):
        cells = [row * len(places) + places[model] for row, against in enumerate(excluded) for model in against]
        feasible.flat[cells] = False
    return feasible
