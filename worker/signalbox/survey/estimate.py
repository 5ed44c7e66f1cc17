"""What a survey is likely to cost, before any model has been asked."""

from collections.abc import Sequence

from signalbox.core.learning.predictors import TYPICAL
from signalbox.grading.judge import MAX_OUTPUT_TOKENS
from signalbox.grading.vetting import FULL_CREDIT, RETEST_ONE_IN
from signalbox.survey.orders import Order, Plan, Planner

TYPICAL_ANSWER_TOKENS: float = TYPICAL[0].item()
JUDGES_OWN_TOKENS = 400
"""The instructions that go with each question to a judge."""


def likely_usd(planner: Planner, order: Order) -> float:
    return planner.most_usd(order.model, order.size.tokens, min(TYPICAL_ANSWER_TOKENS, order.max_tokens))


def judging_usd(planner: Planner, plan: Plan, judge: str, *, at_most: bool) -> float:
    """If every answer differs from the first, and so is judged beside it in both orders. The most includes a test."""
    return max(2 * (len(plan.orders) - 1 + at_most), 1) * _call_usd(planner, plan, judge, at_most=at_most)


def tests_usd(planner: Planner, plans: Sequence[Plan], judge: str) -> float:
    """For a judge that passes them."""
    tested = [*plans[:FULL_CREDIT], *plans[FULL_CREDIT::RETEST_ONE_IN]]
    return sum(2 * _call_usd(planner, plan, judge, at_most=False) for plan in tested)


def _call_usd(planner: Planner, plan: Plan, judge: str, *, at_most: bool) -> float:
    longest = max(order.max_tokens for order in plan.orders)
    answer = longest if at_most else min(TYPICAL_ANSWER_TOKENS, longest)
    question = (plan.size.tokens_high if at_most else plan.size.tokens) + 2 * answer + JUDGES_OWN_TOKENS
    return planner.most_usd(judge, question, MAX_OUTPUT_TOKENS if at_most else TYPICAL_ANSWER_TOKENS)
