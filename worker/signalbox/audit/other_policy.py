"""What another manifest would have chosen: the best feasible model by the logged predictions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from signalbox.audit.derivation import TERMS, columns_of, size_of
from signalbox.core.budget.prices import Prices
from signalbox.core.decision import choice, feasibility, utility
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.feasibility import Exclusions, Rules
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Exploration, Manifest
from signalbox_schemas.records import Anchor, AuditRecord, Certificate, PolicyChange
from signalbox_state.arrays import Floats, Integers


class Choices(NamedTuple):
    """(requests,) each."""

    model: Integers  # -1 for a refusal
    logged_chance: Floats  # that the logged policy gave this model
    repricing: Floats  # its new cost over its old
    predicted: Floats  # (3, requests): quality, cost and latency; 0 for a refusal


class OtherPolicy:
    def __init__(self, manifest: Manifest) -> None:
        if manifest.budget.target_usd_per_1k_requests is not None or manifest.is_capped:
            raise InvalidInput("the log cannot support an estimate of a budget: give a lambda, or use `replay`")
        if manifest.baseline is not None:
            raise InvalidInput("the log cannot support an estimate of a baseline: use `audit report` or `evaluate`")
        self._manifest, self._rules = replace(manifest, exploration=Exploration(enabled=False)), Rules(manifest)
        self._logged: dict[str, Manifest] = {}

    def watching(self, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
        """Note each manifest on the way, and leave out certificates whose own was cut from the log."""
        for record in records:
            if isinstance(record, Anchor | PolicyChange) and record.manifest not in self._logged:
                self._logged[record.manifest] = Manifest.stored(record.manifest_toml)
            if not isinstance(record, Certificate) or record.manifest in self._logged:
                yield record

    def decide(self, certificates: Sequence[Certificate]) -> Choices:
        """They must share one logged manifest."""
        new, old = self._manifest, self._logged[certificates[0].manifest]
        if unknown := new.models.keys() - old.models.keys():
            raise InvalidInput(f"the log cannot support an estimate: {min(unknown)!r} was not a candidate in all of it")
        columns = columns_of(certificates, (*TERMS, "cost_high_usd", "latency_high_s", "probability"))
        *terms, cost_high, latency_high, logged_chance = columns[..., [old.places[name] for name in new.names]]
        quality, failure_rate, cost, latency = terms[:4]
        repricing = _repricing(old, new, cost, np.array([[c.input_tokens] for c in certificates]))
        cost *= repricing

        excluded = map(self._exclusions, certificates, (cost_high * repricing).tolist(), latency_high.tolist())
        feasible = feasibility.mask(list(excluded), new.places)
        lambdas = [c.constraints.lambda_ for c in certificates]
        weights = utility.weights_for(new.objective, lambdas, cost, latency, feasible)
        utilities = utility.components(weights, *terms).sum(0)
        flagged = np.array([c.boundary.is_boundary for c in certificates])
        previous = [c.constraints.previous_model for c in certificates]
        chances, _ = choice.probabilities(
            new, CONSTANTS, utilities, 0 * cost, feasible, np.zeros(len(cost)), flagged, previous
        )

        model = np.where(feasible.any(1), chances.argmax(1), -1)
        own = ..., np.arange(len(model)), model
        predicted = np.array([quality * (1 - failure_rate), cost, latency])[own] * (model >= 0)
        return Choices(model, logged_chance[own], repricing[own], predicted)

    def _exclusions(self, c: Certificate, cost_high: list[float], latency_high: list[float]) -> Exclusions:
        """By the new manifest's constraints, and the outages of the time."""
        size, places = size_of(c), self._logged[c.manifest].places
        size.ratios = size.ratios and [size.ratios[places[name]] for name in self._manifest.names]
        excluded = self._rules.exclusions(c.constraints, size, c.ts, cost_high, latency_high)
        for model, reasons in c.candidates.excluded.items():
            if model in self._manifest.models and {"outage", "probation"} & set(reasons):
                excluded[model] = reasons
        return excluded


def _repricing(old: Manifest, new: Manifest, cost: Floats, input_tokens: Integers) -> Floats:
    tokens = np.broadcast_to(input_tokens, cost.shape).astype(float)
    was = Prices(replace(new, models={name: old.models[name] for name in new.names})).table(tokens)
    now = Prices(new).table(tokens)
    if ((was.output == 0) & (now.output > 0)).any():
        raise InvalidInput("the log cannot support an estimate: a model whose output was free has no logged length")
    output_tokens = np.fmax(was.output_for(cost, tokens), 0)
    ratio: Floats = (now.cost(tokens, output_tokens) + 1e-30) / (was.cost(tokens, output_tokens) + 1e-30)
    return ratio
