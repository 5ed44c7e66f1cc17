"""Checking a contrast and a step of the metric. The formulas are part of the log's format, and hold in each version."""

import math
from operator import attrgetter

from signalbox.audit.v1.manifest import Manifest as ManifestV1
from signalbox.core.learning import answer_lens, lenses
from signalbox_schemas.events import Signal
from signalbox_schemas.manifest import Lens, Manifest
from signalbox_schemas.records import AuditRecord, CascadeStep, Contrast, Observation, Step

_definition = attrgetter("support", "penalty", "unit", "c")

STEP_EPSILON = 1e-9
"""As in the bound that `Step` states."""


def has_contrast(record: Observation, manifest: Manifest | ManifestV1 | None) -> bool:
    """Whether one must follow it. The answer of a retired model has none."""
    signal = record.signal
    is_appraised = signal.answer_terms is not None and manifest is not None and signal.model in manifest.models
    return signal.lens is not None or is_appraised


def place_fault(step: CascadeStep, before: AuditRecord | None) -> str | None:
    """A step follows its signal, or that signal's contrast."""
    match before:
        case None:
            return None
        case Contrast():
            own = before.signal_id, before.request_id, before.model
        case Observation(signal=signal) if signal.awaits_step:
            own = signal.id, signal.request_id, signal.model
        case _:
            return "no signal before it awaits a step"
    return (
        None if own == (step.signal_id, step.request_id, step.model) else "it is not the step of the signal before it"
    )


def contrast_fault(record: Contrast, before: AuditRecord | None, manifest: Manifest | ManifestV1 | None) -> str | None:
    """`before` is the record before it, if the log has that. The answer lens's weights rest on evidence."""
    is_learned = (record.lens, record.lens_digest) == (answer_lens.NAME, answer_lens.DIGEST)
    if before is not None and not (isinstance(before, Observation) and _is_of(record, before.signal, is_learned)):
        return "it is not the evidence of the signal before it"
    try:
        lens = Lens(record.support, record.penalty, record.unit, record.c)
        *numbers, band = lenses.evidence(lens, record.terms)
    except (ValueError, ArithmeticError):
        return "its lens is invalid"
    if manifest is not None and not is_learned:
        declared = manifest.all_lenses.get(record.lens)
        if declared is None or _definition(declared) != _definition(lens) or declared.digest != record.lens_digest:
            return "its lens is not the manifest's"
    logged = record.e_out, record.e_in, record.e, record.a_out, record.a_in, record.u, record.rsi
    if band != record.band or not all(math.isclose(a, b, abs_tol=1e-12) for a, b in zip(numbers, logged, strict=True)):
        return "its evidence does not follow from its terms"
    return None


def _is_of(record: Contrast, signal: Signal, is_learned: bool) -> bool:
    if is_learned:
        own_terms = {term: value for term, value in record.terms.items() if term != answer_lens.PRIOR}
        has_its_terms = own_terms == signal.answer_terms
    else:
        has_its_terms = (record.lens, record.terms) == (signal.lens, signal.terms)
    claimed = record.signal_id, record.model, record.weight, record.ts
    return has_its_terms and claimed == (signal.id, signal.model, signal.weight, signal.ts)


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
