"""Tests a judge as it works, because one that cannot tell right from wrong makes every model look equally good.

A test shows the judge the answer that it liked best beside a spoiled copy, in both orders. Each test earns or loses
credit, and grades count only while the judge has some. A test is made of every case until the judge has full credit,
and then of a few. Whether a grade counts never depends on which model it favours, or the rest would be biased.
"""

import hashlib
from dataclasses import dataclass

from signalbox.answers.agreement import groups_of
from signalbox.answers.messages import Json, text_of
from signalbox.grading.cases import Case, Grades
from signalbox.grading.judge import CLEAR_LEAD, Judge
from signalbox.grading.spoiling import spoiled
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints

PASSED, BLIND, FOOLED = 1, -1, -5
"""The marks for a test. A judge that guesses is fooled about as often as it passes, and so loses credit."""
FULL_CREDIT, MOST_DEBT = 8, 20
"""More credit takes more tests to earn. More debt takes longer to repay, by luck or after a repair."""
RETEST_ONE_IN = 10
"""How often a judge with full credit is tested. Each test costs two calls."""
UNFIT = "the judge does not reliably tell an answer from a copy with wrong facts in it, so its grades are not used"

# Each side of a test gets one, by lot, so that a judge cannot pass by liking long answers, or short ones.
_CLOSINGS = ("\nThat is all.", "\nThat is all. I hope that it helps, and I will gladly say more about any part of it.")


@dataclass
class Credit:
    """What a judge has earned."""

    marks: int = 0

    def add(self, mark: int) -> None:
        self.marks = min(max(self.marks + mark, -MOST_DEBT), FULL_CREDIT)

    @property
    def is_exhausted(self) -> bool:
        return self.marks <= -MOST_DEBT


class VettedJudge:
    """It gives the judge's grades as they are, and `is_doubted` says when they must not be used."""

    def __init__(self, judge: Judge, credit: Credit) -> None:
        self._judge, self._credit = judge, credit

    def may_see(self, manifest: Manifest, asked: Constraints) -> bool:
        return self._judge.may_see(manifest, asked)

    async def grade(self, case: Case) -> Grades:
        grades = await self._judge.grade(case)
        if grades.quality and len(groups_of(case.answers)) > 1:
            # A resumed survey must ask the same questions, whose answers it has paid for.
            lot = hashlib.sha256(case.id.encode()).digest()
            if self._credit.marks < FULL_CREDIT or lot[0] % RETEST_ONE_IN == 0:
                grades.judges_mark = await self._test(case, grades, is_copy_longer=bool(lot[1] % 2))
                self._credit.add(grades.judges_mark)
            grades.is_doubted = self._credit.marks <= 0
        return grades

    async def close(self) -> None:
        await self._judge.close()

    async def _test(self, case: Case, grades: Grades, *, is_copy_longer: bool) -> int:
        """The mark is 0 if no test could be made, as when the judge finds every answer wrong."""
        best = max(grades.quality, key=grades.quality.__getitem__)
        if grades.quality[best] < CLEAR_LEAD or (copy := spoiled(case.answers[best])) is None:
            return 0
        shown = _closed(case.answers[best], _CLOSINGS[not is_copy_longer]), _closed(copy, _CLOSINGS[is_copy_longer])
        if (pair := await self._judge.pair(case, *shown, grades)) is None:
            return 0
        if min(pair.leads) >= CLEAR_LEAD:
            return PASSED
        if sum(pair.leads) < 0:
            return FOOLED
        # Spoiling does a story no harm. So it is enough then that the judge told the real answers apart in both orders.
        return PASSED if grades.is_decisive and not any(pair.leads) else BLIND


def _closed(answer: Json, closing: str) -> Json:
    """JSON is left as it is, since words after it would spoil it too."""
    text = text_of(answer) or ""
    return answer if text.startswith(("{", "[")) else answer | {"content": text + closing}
