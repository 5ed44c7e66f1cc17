"""The parts of a version 1 manifest that its log is checked against. Its logged text has every default filled in."""

import tomllib
from functools import cached_property
from typing import Annotated

import msgspec
import tomli_w
from msgspec import Meta, Struct, field

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import text_digest


class Objective(Struct):
    lambda_: float = field(name="lambda")
    cost_unit_usd: float
    latency_unit_s: float
    beta_distance: float
    beta_coherence: float
    beta_signals: float


class Exploration(Struct):
    enabled: bool
    floor: float


class Model(Struct):
    capabilities: list[str]
    regions: list[str]
    limits: dict[str, float]
    context_tokens: int | None = None


class Constraint(Struct):
    weights: dict[str, float]
    limit: float
    defaults: dict[str, float]


class Lens(Struct, dict=True):
    support: dict[str, float]
    penalty: dict[str, float]
    unit: float = 1.0
    c: float = 1.0

    @cached_property
    def digest(self) -> str:
        return text_digest(tomli_w.dumps(msgspec.to_builtins(self, order="sorted")))


class Budget(Struct):
    target_usd_per_1k_requests: float | None = None


class Boundary(Struct):
    defer_to: str | None = None


class Conversation(Struct):
    switch_margin: float


class Geometry(Struct):
    kappa: float
    min_radius: float


def _stock(support: str, penalty: str) -> Lens:
    return Lens(dict.fromkeys(support.split(), 1.0), dict.fromkeys(penalty.split(), 1.0))


STOCK_LENSES = {
    "decoding": _stock(
        "intent_match constraint_satisfaction evidence_gain", "policy_gap contradiction style_violation"
    ),
    "rag": _stock("semantic_gain citation_hit source_authority", "toxicity_gap policy_risk staleness_penalty"),
    "search": Lens({"hit_quality": 1.0, "freshness": 0.5, "semantic_match": 0.7}, {"risk_penalty": 0.8}),
    "tools": _stock("tool_success_rate schema_match", "repair_distance error_rate latency_spike contradiction_rate"),
    "evaluator": _stock("policy_hits intent_fit style_fit", "safety_flags conflict"),
    "chem": _stock("yield_gain selectivity_gain", "hazard_penalty sensitivity_risk"),
}


class Manifest(Struct, dict=True):
    models: dict[str, Model]
    seed: Annotated[int, Meta(ge=0, le=2**53)]
    objective: Objective
    exploration: Exploration
    constraints: dict[str, Constraint]
    lenses: dict[str, Lens]
    budget: Budget
    boundary: Boundary
    conversation: Conversation
    geometry: Geometry

    @classmethod
    def stored(cls, text: str) -> "Manifest":
        try:
            return msgspec.convert(tomllib.loads(text), cls)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(str(error)) from None

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self.models))

    @cached_property
    def all_lenses(self) -> dict[str, Lens]:
        return STOCK_LENSES | self.lenses
