"""What graded and compared answers teach about their terms.

The sums are of integers, so shards' lessons add up to the same bits in any order. The layout and the two limits say
what stored values mean, so they are part of the format and cannot be tuned.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from signalbox_schemas.answer_terms import LENS_TERMS
from signalbox_state.arrays import Floats, Integers

TERMS = slice(1, 1 + len(LENS_TERMS))
OWN_TILT, BASELINE_TILT, OUTCOME = range(TERMS.stop, TERMS.stop + 3)
"""An example is 1, the terms, how unusually well the prompt suits its model and the baseline, and its outcome."""
ONE = 1024
MEMORY = 10_000
"""Past this many examples the sums are halved, so that old ones give way."""
LATEST = 512

Examples = NDArray[np.int16]
"""(examples, OUTCOME + 1), in multiples of 1 / ONE."""
Subject = tuple[str, str]
"""A model and the baseline that it was compared with, and then the outcome is its loss. With `GRADED`, its quality."""
GRADED = ""


class Lesson(Struct, frozen=True):
    gram: Integers  # the sum of v v^T over the examples
    latest: Examples

    @classmethod
    def of(cls, examples: Examples) -> "Lesson":
        wide = examples.astype(np.int64)
        return cls(gram=wide.T @ wide, latest=examples[-LATEST:])

    @property
    def count(self) -> float:
        return float(self.gram[0, 0]) / ONE**2

    def __add__(self, newer: "Lesson") -> "Lesson":
        return Lesson(gram=self.gram + newer.gram, latest=np.concatenate([self.latest, newer.latest])[-LATEST:])


Lessons = dict[Subject, Lesson]


class FittedLessons(Struct, frozen=True):
    """What `fit` learns from a history's answers."""

    lessons: Lessons = {}
    flaw_rates: dict[str, float] = {}
    # By baseline, first model and second. Each is (2, 3, 3): the sum of v v^T where their answers agreed, and
    # where not, with v = [1, the first answer's score, how much more than usual it lost].
    opinions: dict[tuple[str, str, str], Floats] = {}


def as_examples(values: Floats) -> Examples:
    examples: Examples = np.rint(values.clip(-1, 1) * ONE).astype(np.int16)
    return examples


def taught(lessons: Lessons, examples: Mapping[Subject, Examples]) -> Lessons:
    """A shard's own lessons, with some more examples."""
    result = pooled([lessons, {subject: Lesson.of(own) for subject, own in examples.items()}])
    for subject in examples:
        if result[subject].count > MEMORY:
            result[subject] = Lesson(gram=result[subject].gram // 2, latest=result[subject].latest)
    return result


def giving_way(fitted: Lessons, live: Lessons) -> Lessons:
    """The fit's lessons on the subjects that live ones have not yet half filled the memory with."""
    return {subject: own for subject, own in fitted.items() if subject not in live or live[subject].count < MEMORY / 2}


def pooled(parts: Iterable[Lessons]) -> Lessons:
    total: Lessons = {}
    for part in parts:
        for subject, lesson in part.items():
            total[subject] = total[subject] + lesson if subject in total else lesson
    return total
