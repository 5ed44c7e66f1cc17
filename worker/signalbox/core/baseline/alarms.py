"""Noticing within a few grades that a model has broken.

The evidence in a grade or a comparison is the log of how much likelier it is if the model is broken than if it is as
usual. Two tests read it, and either one benches the model:

1. Suspicion is the sum of all the evidence, and never falls below 0 (Page's CUSUM test). It is seldom wrong, but a
   model with a fifth of the traffic may not get enough grades to raise it in time.
2. The sum over the latest grades alone needs far less. It is often wrong, so its first alarm is only a short pause,
   after which the traffic that was moving may move again at once.

A broken model loses nearly all its praise, and draws more complaints. What is usual is measured on the grades as they
come, however skewed. So where all of them are complaints, the evidence is that too many fall on this one model.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from signalbox_state.arrays import Flags, Floats
from signalbox_state.plan import Bench, Trial

PRAISE_LEFT = 0.02
"""The share of its good answers that a broken model still gives. More catch a partial break, with more false alarms."""
PRAISE = math.log(PRAISE_LEFT)
"""The evidence in good news."""
COMPLAINTS_GROW = 3.5
"""The factor by which a break multiplies complaints, if no grade is ever good. More suits a better model."""
USUAL_GRADES, SKEW_GRADES = 10.0, 3.0
"""The grades that a presumption is worth: about a model's own grades, and about how grades in general are skewed."""

SURE = 7.0
"""The suspicion that raises an alarm. A false one comes less often than once in e to this power of a model's grades."""
LATEST_GRADES, LIKELY = 28, 1.5
"""The grades of all models that the second test reads, and the sum that raises its alarm. Less pauses more often."""
FEWEST_COMPLAINTS = 1.1
"""That sum must also be worth more than one complaint, or a good model with little traffic would pause at each."""
PROBATION = 2.5
"""The suspicion that remains after an alarm, so that a model which returns still broken is soon benched again."""
PAUSE = 32.0
"""The grades for which a pause lasts. More lose more of the saving to false alarms."""
TERMS = (64.0, 1024.0)
"""The grades for which a sure alarm first benches a model, and the most, as the term doubles with each alarm."""


class Odds(NamedTuple):
    """(models,) each: the evidence in a piece of news."""

    complaint: Floats  # about one of its own answers
    any_grade: Floats  # about any model's answer; below 0 where a break would give it a larger share of the grades
    setback: Floats  # in a comparison, its answer differed from the baseline's and was not graded better
    likely: Floats  # the sum over the latest grades that raises an alarm; infinite if too few of them are its own


def odds(sums: Floats, quality: Floats, grade_share: Floats, baseline: int) -> Odds:
    """`sums` is (Trial, models). `quality` is as predicted, and `grade_share` is each model's share of the grades."""
    grades, complaints = np.maximum(sums[[Trial.GRADES, Trial.COMPLAINTS]], 0)
    skewed = (complaints[baseline] + SKEW_GRADES * (1 - quality)) / (grades[baseline] + SKEW_GRADES)
    # Until some answer is praised, callers may be sending only complaints, and the first few would raise an alarm.
    presumed = np.maximum(skewed, 1 - quality) if complaints.sum() < grades.sum() else 1.0
    usual = ((complaints + USUAL_GRADES * presumed) / (grades + USUAL_GRADES)).clip(0.01, 1)
    growth = np.maximum(_growth(usual), 1 + (COMPLAINTS_GROW - 1) * usual)
    all_grades_grow = 1 + grade_share * (growth * usual + PRAISE_LEFT * (1 - usual) - 1)
    share_if_broken = grade_share * growth * usual / all_grades_grow
    pace = share_if_broken * np.log(growth) - np.log(all_grades_grow)
    # Setbacks are presumed until some answers are seen to agree, as free text may never do.
    setbacks = ((sums[Trial.SETBACKS] + 2) / (sums[Trial.VERDICTS] + 2)).clip(0.01, 1)
    return Odds(
        complaint=np.log(growth),
        any_grade=-np.log(all_grades_grow),
        setback=np.log(_growth(setbacks)),
        likely=np.where(LATEST_GRADES * pace < LIKELY, np.inf, np.maximum(LIKELY, FEWEST_COMPLAINTS * np.log(growth))),
    )


def _growth(bad_share: Floats) -> Floats:
    """The factor by which bad news grows when it takes the place of the good news that a break removes."""
    return (1 - PRAISE_LEFT * (1 - bad_share)) / bad_share


def empty(models: int) -> Bench:
    nothing = np.zeros(models)
    return Bench(suspicion=nothing, latest=np.zeros((LATEST_GRADES, models)), term=nothing, rest=nothing, reach=nothing)


def with_news(bench: Bench, evidence: Floats, grades: int = 1) -> Bench:
    """`evidence` is (models,), and is the sum over that many grades."""
    each = np.tile(evidence / max(grades, 1), (min(grades, LATEST_GRADES), 1))
    latest = np.concatenate([bench.latest[len(each) :], each])
    return replace(bench, suspicion=np.maximum(bench.suspicion + evidence, 0), latest=latest)


def with_others_news(bench: Bench, evidence: Floats, grades: float) -> Bench:
    """Other shards' grades come in a lump. Many may be from before an alarm, so they cannot clear a benched model."""
    return with_news(bench, np.where(bench.rest > 0, np.maximum(evidence, 0), evidence), max(round(grades), 0))


def is_alarmed(bench: Bench, odds: Odds) -> Flags:
    alarmed: Flags = (bench.suspicion > SURE) | (bench.latest.sum(0) > odds.likely)
    return alarmed


def advanced(bench: Bench, alarmed: Flags, grades: float, moved: float) -> Bench:
    """The bench after some more grades, whose evidence it has already. `moved` is the share of traffic that moves."""
    is_suspect, is_pause = bench.suspicion > 0, (bench.term == 0) & (bench.suspicion <= SURE)
    term = np.where(alarmed, (2 * bench.term).clip(*TERMS), bench.term * is_suspect)
    return Bench(
        suspicion=np.where(alarmed, PROBATION, bench.suspicion),
        latest=bench.latest * ~alarmed,
        term=term,
        rest=np.where(alarmed, np.where(is_pause, PAUSE, term), np.maximum(bench.rest - grades, 0) * is_suspect),
        reach=np.where(alarmed, is_pause * moved, bench.reach * (bench.rest > 0)),
    )


def regained(bench: Bench) -> float:
    """The share of traffic that may move again, if a pause has just ended, or else 0."""
    return float((bench.reach * (bench.rest == 0)).max(initial=0))
