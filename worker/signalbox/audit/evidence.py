"""Checking a contrast and a step of the metric. The formulas are part of the log's format, and hold in each version."""

import math
from operator import attrgetter

from signalbox.audit.v1.manifest import Manifest as ManifestV1
from signalbox.core.learning import lenses
from signalbox_schemas.manifest import Lens, Manifest
from signalbox_schemas.records import AuditRecord, Contrast, Observation, Step

_definition = attrgetter("support", "penalty", "unit", "c")

STEP_EPSILON = 1e-9
"""As in the bound that `Step` states."""


def contrast_fault(record: Contrast, before: AuditRecord | None, manifest: Manifest | ManifestV1 | None) -> str | None:
    """`before` is the record before it, if the log has that."""
    signal = before.signal if isinstance(before, Observation) else None
    claimed = record.signal_id, record.model, record.lens, record.terms, record.weight, record.ts
    if before is not None and (
        signal is None or claimed != (signal.id, signal.model, signal.lens, signal.terms, signal.weight, signal.ts)
    ):
        return "it is not the evidence of the signal before it"
    try:
        lens = Lens(record.support, record.penalty, record.unit, record.c)
        *numbers, band = lenses.evidence(lens, record.terms)
    except (ValueError, ArithmeticError):
        return "its lens is invalid"
    if manifest is not None:
        declared = manifest.all_lenses.get(record.lens)
        if declared is None or _definition(declared) != _definition(lens) or declared.digest != record.lens_digest:
            return "its lens is not the manifest's"
    logged = record.e_out, record.e_in, record.e, record.a_out, record.a_in, record.u, record.rsi
    if band != record.band or not all(math.isclose(a, b, abs_tol=1e-12) for a, b in zip(numbers, logged, strict=True)):
        return "its evidence does not follow from its terms"
    return None


def is_bounded(step: Step, manifest: Manifest | ManifestV1 | None) -> bool:
    radius, slack = step.trust_region.radius, 1 + 1e-9
    if manifest is not None and (step.kappa != manifest.geometry.kappa or radius < manifest.geometry.min_radius):
        return False
    return (
        0 < radius <= 1
        and step.gradient_norm >= 0
        and 0 <= step.eta <= slack * step.kappa * radius / (step.gradient_norm + STEP_EPSILON)
        and step.moved <= slack * step.eta * step.gradient_norm + 1e-12
    )
