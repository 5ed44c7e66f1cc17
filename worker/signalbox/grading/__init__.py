"""Grades for a request's answers, for `signalbox survey` and for the gateway's comparisons.

messages                  an answer from any of the three APIs, as an assistant's message in OpenAI's form
agreement, conclusions    whether two answers say the same, so that they can share one grade
cases                     what is to be graded, what comes back, and the interface that joins them
grader                    the team's own URL
judge, judge_prompt       a model of the manifest
"""

from signalbox.grading.agreement import agree, groups_of
from signalbox.grading.cases import Case, Grades, Grading
from signalbox.grading.grader import Grader
from signalbox.grading.judge import Judge, Verdict
from signalbox.grading.messages import message_in

__all__ = ["Case", "Grader", "Grades", "Grading", "Judge", "Verdict", "agree", "groups_of", "message_in"]
