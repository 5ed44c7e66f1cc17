"""Noticing within a few grades that a model has broken.

Each grade and each comparison adds to a model's suspicion the log of how much likelier it is if the model is broken
than if it is as usual, and suspicion never falls below 0 (Page's CUSUM test). When it passes a threshold, the model is
benched. It returns when its term is up, or sooner if good answers clear it.

A broken model loses nearly all its praise, and draws more complaints. What is usual is measured on the grades as they
come, however skewed. So where all of them are complaints, the evidence is that too many fall on this one model.
"""

from typing import NamedTuple

import numpy as np

from signalbox_state.arrays import Flags, Floats
from signalbox_state.plan import Bench, Trial

PRAISE_LEFT = 0.1
"""The share of its good answers that a broken model still gives. With less, one lucky answer would clear it."""
COMPLAINTS_GROW = 3.0
"""The least factor by which a break multiplies complaints. More is quicker for a good model, and slower for a poor."""
USUAL_GRADES, SKEW_GRADES = 10.0, 3.0
"""The grades that a presumption is worth: about a model's own grades, and about how grades in general are skewed."""

PROMPT_GRADES = 20.0
"""The threshold is what a break would add over this many grades of all models. Fewer give more false alarms."""
THRESHOLDS = (4.0, 8.0)
"""The least and the most. A false alarm comes about once in e to this power of a model's own grades, or less often."""
SLOW_PACE, SLOW_THRESHOLD = 0.1, 6.0
"""Where a break would add less than this for each grade, no alarm could be prompt, so false ones are made rarer."""
PROBATION = 2.5
"""The suspicion that remains after an alarm, so that a model which returns still broken is soon benched again."""
TERMS = (64.0, 1024.0)
"""The grades for which a model is first benched, and the most, as the term doubles with each further alarm."""


class Odds(NamedTuple):
    """(models,) each: what a piece of news adds to a model's suspicion. Good news adds the log of `PRAISE_LEFT`."""

    complaint: Floats  # about one of its own answers
    any_grade: Floats  # about any model's answer; below 0 where a break would give it a larger share of the grades
    setback: Floats  # in a comparison, its answer differed from the baseline's and was not graded better
    threshold: Floats


def odds(sums: Floats, quality: Floats, grade_share: Floats, baseline: int) -> Odds:
    """`sums` is (Trial, models). `quality` is as predicted, and `grade_share` is each model's share of the grades."""
    grades, complaints = np.maximum(sums[[Trial.GRADES, Trial.COMPLAINTS]], 0)
    skewed = (complaints[baseline] + SKEW_GRADES * (1 - quality)) / (grades[baseline] + SKEW_GRADES)
    presumed = np.maximum(skewed, 1 - quality)
    usual = ((complaints + USUAL_GRADES * presumed) / (grades + USUAL_GRADES)).clip(0.01, 1)
    growth = np.maximum(_growth(usual), COMPLAINTS_GROW)
    all_grades_grow = 1 + grade_share * (growth * usual + PRAISE_LEFT * (1 - usual) - 1)
    share_if_broken = grade_share * growth * usual / all_grades_grow
    pace = share_if_broken * np.log(growth) - np.log(all_grades_grow)
    # Setbacks are presumed until some answers are seen to agree, as free text may never do.
    setbacks = ((sums[Trial.SETBACKS] + 2) / (sums[Trial.VERDICTS] + 2)).clip(0.01, 1)
    return Odds(
        complaint=np.log(growth),
        any_grade=-np.log(all_grades_grow),
        setback=np.log(_growth(setbacks)),
        threshold=np.where(pace < SLOW_PACE, SLOW_THRESHOLD, (PROMPT_GRADES * pace).clip(*THRESHOLDS)),
    )


def _growth(bad_share: Floats) -> Floats:
    """The factor by which bad news grows when it takes the place of the good news that a break removes."""
    return (1 - PRAISE_LEFT * (1 - bad_share)) / bad_share


def empty(models: int) -> Bench:
    return Bench(suspicion=np.zeros(models), term=np.zeros(models), rest=np.zeros(models))


def least_suspicion(bench: Bench) -> Floats:
    """What remains of it after news of unknown age: all of it for a model that is benched."""
    return bench.suspicion * (bench.rest > 0)


def advanced(bench: Bench, suspicion: Floats, is_alarmed: Flags, grades: float) -> Bench:
    """The bench after some more grades, which have brought each model's suspicion to this."""
    is_suspect = suspicion > 0
    term = np.where(is_alarmed, (2 * bench.term).clip(*TERMS), bench.term * is_suspect)
    return Bench(
        suspicion=np.where(is_alarmed, PROBATION, suspicion),
        term=term,
        rest=np.where(is_alarmed, term, np.maximum(bench.rest - grades, 0) * is_suspect),
    )
