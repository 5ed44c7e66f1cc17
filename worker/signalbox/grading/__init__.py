"""Grades for a request's answers, for `signalbox survey` and for the gateway's comparisons.

cases                     what is to be graded, what comes back, and the interface that joins them
grader                    the team's own URL
judge, judge_prompt       a model of the manifest
vetting, spoiling         the tests that a judge must pass before its grades count
"""

from signalbox.answers.agreement import agree, groups_of
from signalbox.answers.messages import message_in
from signalbox.grading.cases import Case, Grades, Grading
from signalbox.grading.grader import Grader
from signalbox.grading.judge import Judge, Verdict

__all__ = ["Case", "Grader", "Grades", "Grading", "Judge", "Verdict", "agree", "groups_of", "message_in"]
