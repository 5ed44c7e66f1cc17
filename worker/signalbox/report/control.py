"""The parts of a report that any log supports, given each decision's regret."""

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import average_precision_score, roc_auc_score

from signalbox.report.contents import ControlIndex, Report, Timeline
from signalbox.report.trace import Trace
from signalbox_state.arrays import Floats, Rows

PARTS = 40


def report_of(trace: Trace, regret: Floats, *, title: str, regret_is: str, notes: list[str]) -> Report:
    """`regret` follows `trace.decisions`, with NaN where it is unknown."""
    known = ~np.isnan(regret)
    router, models = trace.points()
    return Report(
        title=title,
        notes=notes,
        requests=trace.requests,
        router=router,
        models=models,
        regret_is=regret_is,
        timeline=_timeline(trace, regret),
        control_index=control_index(
            trace.decisions[known],
            regret[known],
            trace.compliant / trace.requests,
            float(trace.decisions["flagged"].mean()),
        ),
        control=trace.control(),
        reliability=_reliability(trace.decisions["uncertainty"][known], regret[known]),
        answer_reliability=trace.answers.reliability(),
        checks=trace.answers.checks(),
        decision_rsi=trace.decision_rsi(),
        pools=trace.gated_pools(),
        feedback=dict(sorted((+trace.feedback).items())),
    )


def control_index(decisions: Rows, regret: Floats, compliance: float, flagged: float) -> ControlIndex:
    deferral, auroc = ranking_of_regret(decisions["risk"], regret)
    calibration = _spearman(decisions["uncertainty"], np.abs(regret))
    parts = [deferral, calibration, steadiness := stability(decisions["radius"], regret), compliance]
    defined = [part for part in parts if part is not None]
    cei = float(np.mean(defined)) if len(defined) >= 3 else None
    return ControlIndex(cei, deferral, auroc, calibration, steadiness, compliance, flagged)


def ranking_of_regret(risk: Floats, regret: Floats) -> tuple[float | None, float | None]:
    """Average precision and AUROC for the top tenth of regret. Where fewer have any regret, only those count."""
    worst = (regret >= np.quantile(regret, 0.9)) & (regret > 0) if len(regret) else np.zeros(0, bool)
    if worst.all() or not worst.any():
        return None, None
    return float(average_precision_score(worst, risk)), float(roc_auc_score(worst, risk))


def stability(radius: Floats, regret: Floats) -> float | None:
    """Spearman of each shrink of the radius and the fall in regret that follows it. Positive is good."""
    if len(regret) < 3 * PARTS:
        return None
    radii, regrets = (np.array([part.mean() for part in np.array_split(each, PARTS)]) for each in (radius, regret))
    return _spearman(np.round(radii[:-2] - radii[1:-1], 9), regrets[1:-1] - regrets[2:])


def _spearman(a: Floats, b: Floats) -> float | None:
    return float(spearmanr(a, b).statistic) if len(a) > 2 and np.ptp(a) and np.ptp(b) else None


def _reliability(uncertainty: Floats, regret: Floats) -> list[tuple[float, float]]:
    bins = np.array_split(np.argsort(uncertainty, kind="stable"), 10)
    return [(float(uncertainty[rows].mean()), float(np.abs(regret[rows]).mean())) for rows in bins if len(rows)]


def _timeline(trace: Trace, regret: Floats) -> Timeline:
    decisions = trace.decisions
    parts = np.array_split(np.arange(len(decisions)), min(PARTS, len(decisions)))
    return Timeline(
        [round((int(rows[-1]) + 1) * trace.requests / len(decisions)) for rows in parts],
        [None if np.isnan(regret[rows]).all() else float(np.nanmean(regret[rows])) for rows in parts],
        {
            model: [float((decisions["model"][rows] == model).mean()) for rows in parts]
            for model in sorted(trace.served)
        },
        [float(decisions["radius"][rows].mean()) for rows in parts],
    )
