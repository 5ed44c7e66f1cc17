"""Which models may take a request, why the others may not, and what relaxing a constraint would buy."""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter

import numpy as np
from msgspec import Struct

from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.features.reading import Reading
from signalbox_schemas.events import Request
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Candidates, Constants, Constraints
from signalbox_state.arrays import Flags

CEILINGS = ("max_cost_usd", "max_latency_s")
UNCONSTRAINED = Constraints()
_own_terms = attrgetter(*(set(Constraints.__struct_fields__) - {"is_bound", "max_tokens"}))
_NO_TERMS = _own_terms(UNCONSTRAINED)

Exclusions = dict[str, list[str]]
"""The reasons against each model that is not feasible."""


class Size(Struct, gc=False):
    """A request's input in tokens, and how many each model has counted for each one that was estimated."""

    tokens: int
    tokens_high: int
    ratios: Sequence[float] = ()  # With none, each model is taken to count as estimated.


class Rules:
    """The manifest's hard constraints."""

    def __init__(self, manifest: Manifest, constants: Constants = CONSTANTS) -> None:
        self._manifest, self.constants, self._models = manifest, constants, manifest.names
        self._attributes = {name for constraint in manifest.constraints.values() for name in constraint.weights}
        declared = [manifest.models[name] for name in self._models]
        self._windows = {
            name: m.context_tokens for name, m in zip(self._models, declared, strict=True) if m.context_tokens
        }
        self._outputs = {
            name: m.max_output_tokens for name, m in zip(self._models, declared, strict=True) if m.max_output_tokens
        }
        self._smallest_window = min(self._windows.values(), default=math.inf)
        # Most requests repeat a few combinations.
        self._declared = lru_cache(maxsize=1024)(self._check_declared)

    def asked(self, request: Request, reading: Reading) -> Constraints:
        """What the request demands, and what its content implies, with models under their own names."""
        if not reading.requires and reading.max_tokens is None and _own_terms(request) == _NO_TERMS:
            return UNCONSTRAINED
        own_name, allowed, previous = self._manifest.by_alias.get, request.allowed_models, request.previous_model
        requires = tuple(sorted({*reading.requires, *request.requires})) if request.requires else reading.requires
        return Constraints(
            attributes={name: float(value) for name, value in request.attributes.items()}
            if request.attributes
            else None,
            requires=requires or None,
            region=request.region,
            allowed_models=allowed and tuple([own_name(name, name) for name in allowed]),
            max_cost_usd=request.max_cost_usd,
            max_latency_s=request.max_latency_s,
            deadline_ts=request.deadline_ts,
            previous_model=previous and own_name(previous, previous),
            lambda_=request.lambda_,
            tenant=request.tenant,
            max_tokens=reading.max_tokens,
            is_bound=reading.is_bound and previous is not None,
        )

    def constrained(self, asked: Sequence[Constraints], sizes: Sequence[Size]) -> Sequence[int]:
        """The places of the requests that may have exclusions or shadow prices."""
        if self._attributes:
            return range(len(asked))
        if not self._windows and asked.count(UNCONSTRAINED) == len(asked):
            return ()
        return [row for row, own in enumerate(asked) if own != UNCONSTRAINED or self._may_overflow(sizes[row], None)]

    def exclusions(
        self, asked: Constraints, size: Size, now: float, cost_high: Sequence[float], latency_high: Sequence[float]
    ) -> Exclusions:
        reasons = list(self._declared(*self._key(asked))[0])
        if self._may_overflow(size, asked.max_tokens):
            needs = ((model, self.window_needed(model, size, asked.max_tokens)) for model in self._windows)
            reasons += [(model, "context_window") for model, tokens in needs if tokens > self._windows[model]]
        if asked.max_tokens is not None:
            reasons += [
                (model, "max_output_tokens") for model, most in self._outputs.items() if asked.max_tokens > most
            ]
        if asked.is_bound:
            reasons += [(model, "bound") for model in self._models if model != asked.previous_model]
        for name, excesses in self._over_ceilings(asked, cost_high, latency_high).items():
            reasons += [(model, name) for model in excesses]
        if asked.deadline_ts is not None and now > asked.deadline_ts:
            reasons += [(model, "deadline") for model in self._models]
        excluded: Exclusions = {}
        for model, reason in reasons:
            excluded.setdefault(model, []).append(reason)
        return excluded

    def window_needed(self, model: str, size: Size, max_tokens: int | None) -> int:
        """The upper bound on the input, or the model's own likely count if that is more, and room for the answer."""
        usual = min(self.constants.answer_tokens, self.constants.answer_share * self._windows[model])
        ratio = size.ratios[self._manifest.places[model]] if size.ratios else 1.0
        counted = max(size.tokens_high, size.tokens * ratio)
        return math.ceil(counted + (usual if max_tokens is None else max_tokens))

    def shadow_prices(self, asked: Constraints, rivals: Candidates) -> dict[str, float]:
        """For each constraint: the utility gained by the smallest relaxation that admits a better model, per unit.

        A refusal counts as a utility of 0. The prices are only reported.
        """
        if not self._attributes and asked.max_cost_usd is None and asked.max_latency_s is None:
            return {}
        ceilings = self._over_ceilings(asked, rivals.cost_high_usd, rivals.latency_high_s)
        constraints = self._declared(*self._key(asked))[1] | ceilings
        utilities, excluded = dict(zip(self._models, rivals.utility, strict=True)), rivals.excluded
        best = max((value for model, value in utilities.items() if model not in excluded), default=0.0)
        prices = {}
        for name, excesses in constraints.items():
            better = [
                (excess, best - utilities[model])
                for model, excess in excesses.items()
                if len(excluded.get(model, ())) == 1 and utilities[model] > best
            ]
            excess, loss = min(better, default=(1.0, -0.0))
            prices[name] = min(-loss / excess, 1e300)
        return prices

    def _may_overflow(self, size: Size, max_tokens: int | None) -> bool:
        if not self._windows:
            return False
        answer = self.constants.answer_tokens if max_tokens is None else max_tokens
        return max(size.tokens_high, size.tokens * max(size.ratios or (1.0,))) + answer > self._smallest_window

    def _key(self, asked: Constraints) -> tuple[object, ...]:
        terms = self._manifest.terms_of(asked.tenant)
        attributes = tuple(asked.attributes.items()) if asked.attributes else ()
        return attributes, asked.requires or (), asked.region, asked.allowed_models, terms and terms.allowed_models

    def _check_declared(
        self,
        pairs: tuple[tuple[str, float], ...],
        requires: tuple[str, ...],
        region: str | None,
        allowed: tuple[str, ...] | None,
        tenants_allowed: tuple[str, ...] | None,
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
            if tenants_allowed is not None and name not in tenants_allowed:
                own.append("not_allowed_for_tenant")
            reasons += [(name, reason) for reason in own[: self.constants.max_reasons]]
        return reasons, excesses

    def _over_ceilings(
        self, asked: Constraints, cost_high: Sequence[float], latency_high: Sequence[float]
    ) -> dict[str, dict[str, float]]:
        if asked.max_cost_usd is None and asked.max_latency_s is None:
            return {}
        ceilings = zip(CEILINGS, (asked.max_cost_usd, asked.max_latency_s), (cost_high, latency_high), strict=True)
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
