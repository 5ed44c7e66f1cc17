"""How the plan moves: what each model is charged, how far traffic may go, and when it is sent back."""

import numpy as np
from msgspec.structs import astuple, replace

from signalbox.core.baseline import alarms, trials
from signalbox.core.baseline.trials import Evidence
from signalbox_state.arrays import Flags, Floats
from signalbox_state.plan import Bench, Plan, Slopes, Trial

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
FIRST_GRADES = 48
"""Levels are not read before this many grades, or skewed ones would sink the busiest model before the baseline."""

SHOCK = 0.1
"""A model that is newly found to have dropped this far sends traffic back. Lower gives more false alarms."""
CONTAGION = 2.0
"""The traffic that a shock sends back, in multiples of the model's own, since cheap models often fail together."""
HOLD_GRADES = 32
"""The further grades for which the reach is held after a shock that sent everything back."""
STEP_GRADES = 16
"""The grades that earn one step of reach. Fewer climb faster, and leave the baseline sooner after a shock."""


def first(baseline: str, *, is_fitted: bool) -> Plan:
    """With no evidence nothing may move. A fit is evidence enough to go straight to its own plan."""
    nothing = np.zeros((len(Trial), 0))
    return Plan(
        baseline=baseline,
        lasting=nothing,
        recent=nothing,
        drops=np.zeros(0),
        bench=alarms.empty(0),
        reach=float(is_fitted),
    )


def widened(plan: Plan, models: int) -> Plan:
    """With no evidence yet on the models that have joined the roster since."""
    if not (new := models - len(plan.drops)):
        return plan

    def wider(columns: Floats) -> Floats:
        return np.concatenate([columns, np.zeros((*columns.shape[:-1], new))], axis=-1)

    if (slopes := plan.slopes) is not None:
        slopes = Slopes(weights=wider(slopes.weights), centre=slopes.centre, pairs=wider(slopes.pairs))
    return replace(
        plan,
        lasting=wider(plan.lasting),
        recent=wider(plan.recent),
        drops=wider(plan.drops),
        bench=Bench(*map(wider, astuple(plan.bench))),
        slopes=slopes,
    )


def with_trials(plan: Plan, gain: Floats) -> Plan:
    """What a model does while it is broken is not kept for long, or a repair would take thousands of pairs to show."""
    lasting = trials.faded(plan.lasting, gain * (plan.bench.term == 0), MEMORY)
    return replace(plan, lasting=lasting, recent=trials.faded(plan.recent, gain, RECENT_MEMORY))


def evidence(plan: Plan, fitted: Evidence) -> Evidence:
    """The fit gives way as live evidence fills the memory."""
    live = trials.live(plan.lasting)
    room = np.maximum(MEMORY - live.pairs, 0)
    return live.joined(fitted.scaled(room / np.maximum(fitted.pairs, MEMORY)))


def losses(plan: Plan, known: Evidence, caution: Floats | float = CAUTION) -> Floats:
    """(models,): what each is charged for a usual request, apart from any drop."""
    charged: Floats = np.minimum(_cautious(known, caution), _cautious(trials.disagreement(plan.lasting), caution))
    return charged


def usual_losses(plan: Plan, known: Evidence) -> Floats:
    """(models,): the mean loss of each one's pairs, or NaN where they are no fair sample of its losses.

    That is so while it is broken, and where most of the answers that differ go without grades.
    """
    is_fair = (plan.bench.term == 0) & (2 * plan.lasting[Trial.PAIRS_GRADED] >= plan.lasting[Trial.DIFFERED])
    return np.where(is_fair, known.mean, np.nan)


def is_suspect(plan: Plan) -> Flags:
    """(models,): whether each may have broken, or has, so that more evidence on it is urgent."""
    return (plan.bench.suspicion >= alarms.PROBATION) | (plan.drops > SHOCK)


def _cautious(known: Evidence, caution: Floats | float) -> Floats:
    """A lucky start must not make a model look free of loss, so a gain counts only as far as it is proven."""
    error = known.standard_error
    loss: Floats = np.maximum(known.mean, np.minimum(known.mean + PROOF * error, 0)) + caution * error
    return loss


def drops(plan: Plan, known: Evidence, levels: Floats, quality: Floats, baseline: int) -> Floats:
    """(models,): the quality that each has lost lately, beyond what `known` says.

    One that is benched has lost it all. A lesser decay shows in its level, or later in the recent trial, which works
    even where every grade is a complaint.
    """
    by_level = quality * (SHARED_FALL * min(levels[baseline], 0) - levels)
    by_level *= plan.lasting[Trial.GRADES].sum() >= FIRST_GRADES
    by_trial = _worsening(trials.live(plan.recent), known)
    by_disagreement = _worsening(trials.disagreement(plan.recent), trials.disagreement(plan.lasting))
    by_alarm = np.maximum(quality, 2 * SHOCK) * (plan.bench.rest > 0)
    dropped: Floats = np.max([by_level, by_trial, by_disagreement, by_alarm], axis=0)
    dropped[baseline] = 0
    return dropped


def _worsening(recent: Evidence, usual: Evidence) -> Floats:
    worse: Floats = recent.mean - RECENT_CAUTION * recent.standard_error - usual.mean
    return worse


def stepped(plan: Plan, dropped: Floats, grades: float, shares: Floats, step: float) -> Plan:
    """The plan after some more grades. `shares` is the traffic moved to each model, and `step` how far it may grow."""
    moved, shocked = float(shares.sum()), float(shares @ ((dropped > SHOCK) & (plan.drops <= SHOCK)))
    if shocked > 0:
        sent_back = min(CONTAGION * shocked / moved, 1.0)
        return replace(plan, drops=dropped, reach=moved * (1 - sent_back), grades=-HOLD_GRADES * sent_back)
    if regained := alarms.regained(plan.bench):
        return replace(plan, drops=dropped, reach=max(plan.reach, regained), grades=0.0)
    if plan.grades + grades >= STEP_GRADES:
        return replace(plan, drops=dropped, reach=min(moved + step, 1.0), grades=0.0)
    return replace(plan, drops=dropped, grades=plan.grades + grades)


def spendable(plan: Plan, max_quality_loss: float, aim: float = AIM, most_aim: float = AIM) -> float:
    """The mean loss to plan for now."""
    return min(max(aim * max_quality_loss - plan.overdraft / REPAID_IN, 0.0), most_aim * max_quality_loss)
