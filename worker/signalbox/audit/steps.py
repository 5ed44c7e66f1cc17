"""Checking a cascade's steps against themselves, and against their request's certificate and earlier steps.

Each option's loss rests on evidence, and a cap or an outage on state, which a step reports and cannot prove.
"""

import math
from collections import OrderedDict
from typing import NamedTuple

from signalbox.core.decision.openings import limit_broken
from signalbox.core.decision.options import cheapest
from signalbox_schemas.records import CascadeStep, Certificate, Constraints

MAX_OPEN = 100_000
"""The checked requests that are followed at once, which bounds memory. An older one's step is checked alone."""


class _Open(NamedTuple):
    ts: float
    asked: Constraints
    weights: tuple[float, float]
    max_calls: int
    highs: dict[str, tuple[float, float]]  # the most that each feasible model may cost and take
    calls: int = 1
    answered: frozenset[str] = frozenset()


class Steps:
    """One shard's."""

    def __init__(self) -> None:
        self._open = OrderedDict[str, _Open | None]()  # None once an answer has been kept

    def note(self, c: Certificate) -> None:
        self._open.pop(c.request_id, None)
        if not c.is_checked:
            return
        rivals = c.candidates
        highs = zip(rivals.models, zip(rivals.cost_high_usd, rivals.latency_high_s, strict=False), strict=False)
        feasible = {model: own for model, own in highs if model not in rivals.excluded}
        self._open[c.request_id] = _Open(c.ts, c.constraints, c.step_weights, c.max_calls, feasible)
        if len(self._open) > MAX_OPEN:
            self._open.popitem(last=False)

    def forget(self) -> None:
        """The log goes on from an older state, which may take a step again."""
        self._open.clear()

    def fault(self, step: CascadeStep) -> str | None:
        chosen = cheapest(step.options, step.per_usd, step.per_s)
        expected = (None, None) if chosen is None else (chosen.model, None) if chosen.is_held else (None, chosen.model)
        if (step.keep, step.ask) != expected or any(not math.isfinite(own.loss) for own in step.options):
            return "it did not take the option with the least full cost"
        if step.request_id not in self._open:
            return None
        if (request := self._open[step.request_id]) is None:
            return "its request had kept an answer already"
        answered = request.answered | {step.model}
        self._open[step.request_id] = request._replace(calls=step.calls + 1, answered=answered) if step.ask else None
        if (step.per_usd, step.per_s) != request.weights or step.calls != request.calls:
            return "its weights or its count of calls are not its request's"
        if step.keep is not None and step.keep not in answered:
            return "it keeps the answer of a model that was not asked"
        return None if step.ask is None else _fault_in_asking(step, step.ask, request)


def _fault_in_asking(step: CascadeStep, model: str, request: _Open) -> str | None:
    if model not in request.highs or model in step.excluded:
        return "it asks a model that is not feasible"
    if step.calls >= request.max_calls:
        return "it asks for a call beyond `max_calls`"
    cost_usd, latency_s = request.highs[model]
    limit = limit_broken(request.asked, request.ts, step.spent_usd + cost_usd, step.elapsed_s + latency_s)
    return None if limit is None else f"it asks for a call that `{limit}` has no room for"
