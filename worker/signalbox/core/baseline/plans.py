"""How the plan moves: what each model is charged, how far traffic may go, and when it is all sent back."""

import numpy as np
from msgspec.structs import replace

from signalbox.core.baseline import trials
from signalbox.core.baseline.trials import Evidence
from signalbox_state.arrays import Floats
from signalbox_state.plan import Plan, Trial

AIM = 0.85
"""The share of the allowance that is planned for. The rest covers predictions that are wrong where traffic is moved."""
CAUTION = 1.0
"""The standard errors that are added to a model's loss. More save less, and overshoot the allowance less often."""
PROOF = 3.0
"""The standard errors by which a model must beat the baseline before that lowers what it is charged."""
REPAID_IN = 500.0
"""The requests over which loss beyond the allowance is paid back. Fewer make the price swing."""

MEMORY, RECENT_MEMORY = 10_000.0, 20.0
"""The pairs over which the two kinds of evidence fade. Longer is surer, and slower to see a change."""
RECENT_CAUTION = 2.0
"""The standard errors by which recent evidence must be worse than the rest before it counts for more."""
SHARED_FALL = 1.5
"""When the baseline's level falls too, the graders have changed. A model is excused this many times that fall."""

SHOCK = 0.1
"""A model that is newly found to have dropped this far sends all traffic back. Lower gives more false alarms."""
STEP_GRADES = 16
"""The grades that earn one step of reach. Fewer climb faster, and leave the baseline sooner after a shock."""


def first(baseline: str, *, is_fitted: bool) -> Plan:
    """With no evidence nothing may move. A fit is evidence enough to go straight to its own plan."""
    nothing = np.zeros((len(Trial), 0))
    return Plan(baseline=baseline, lasting=nothing, recent=nothing, drops=np.zeros(0), reach=float(is_fitted))


def widened(plan: Plan, models: int) -> Plan:
    """With no evidence yet on the models that have joined the roster since."""
    if not (new := models - len(plan.drops)):
        return plan
    lasting, recent = (np.pad(sums, ((0, 0), (0, new))) for sums in (plan.lasting, plan.recent))
    return replace(plan, lasting=lasting, recent=recent, drops=np.pad(plan.drops, (0, new)))


def with_trials(plan: Plan, gain: Floats) -> Plan:
    lasting, recent = trials.faded(plan.lasting, gain, MEMORY), trials.faded(plan.recent, gain, RECENT_MEMORY)
    return replace(plan, lasting=lasting, recent=recent)


def evidence(plan: Plan, fitted: Evidence) -> Evidence:
    """The fit gives way as live evidence fills the memory."""
    live = trials.live(plan.lasting)
    room = np.maximum(MEMORY - live.pairs, 0)
    return live.joined(fitted.scaled(room / np.maximum(fitted.pairs, MEMORY)))


def losses(plan: Plan, known: Evidence) -> Floats:
    """(models,): what each is charged for a usual request."""
    charged: Floats = np.minimum(_cautious(known), _cautious(trials.disagreement(plan.lasting))) + plan.drops
    return charged


def _cautious(known: Evidence) -> Floats:
    """A lucky start must not make a model look free of loss, so a gain counts only as far as it is proven."""
    error = known.standard_error
    loss: Floats = np.maximum(known.mean, np.minimum(known.mean + PROOF * error, 0)) + CAUTION * error
    return loss


def drops(plan: Plan, known: Evidence, levels: Floats, quality: Floats, baseline: int) -> Floats:
    """(models,): the quality that each has lost lately, beyond what `known` says.

    A model's level answers within a few grades. The recent trial is slower, but works where every grade is a complaint.
    """
    by_level = quality * (SHARED_FALL * min(levels[baseline], 0) - levels)
    by_trial = _worsening(trials.live(plan.recent), known)
    by_disagreement = _worsening(trials.disagreement(plan.recent), trials.disagreement(plan.lasting))
    dropped: Floats = np.max([by_level, by_trial, by_disagreement], axis=0).clip(min=0)
    dropped[baseline] = 0
    return dropped


def _worsening(recent: Evidence, usual: Evidence) -> Floats:
    worse: Floats = recent.mean - RECENT_CAUTION * recent.standard_error - usual.mean
    return worse


def stepped(plan: Plan, dropped: Floats, grades: float, next_reach: float) -> Plan:
    """The plan after some more grades. `next_reach` is as far as one step may go."""
    if ((dropped > SHOCK) & (plan.drops <= SHOCK)).any():
        return replace(plan, drops=dropped, reach=0.0, grades=0.0)
    if plan.grades + grades >= STEP_GRADES:
        return replace(plan, drops=dropped, reach=min(next_reach, 1.0), grades=0.0)
    return replace(plan, drops=dropped, grades=plan.grades + grades)


def spendable(plan: Plan, max_quality_loss: float) -> float:
    """The mean loss to plan for now."""
    return max(AIM * max_quality_loss - plan.overdraft / REPAID_IN, 0.0)
