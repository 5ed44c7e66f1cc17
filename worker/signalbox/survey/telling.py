"""What a survey says before it starts and after it ends."""

from collections import Counter
from collections.abc import Iterator, Sequence

from signalbox.grading.vetting import UNFIT
from signalbox.survey import estimate
from signalbox.survey.journal import Journal
from signalbox.survey.orders import Plan, Planner
from signalbox.survey.prompts import listed
from signalbox.survey.run import Options, Survey


def exclusions(plans: Sequence[Plan]) -> Counter[str]:
    return Counter(f"{model}, for {reasons[0]}" for plan in plans for model, reasons in plan.excluded.items())


def before(
    survey: Survey, plans: Sequence[Plan], planner: Planner, journal: Journal, options: Options
) -> Iterator[str]:
    due = [order for plan in plans for order in plan.orders if survey.is_due(order)]
    likely, most = sum(estimate.likely_usd(planner, order) for order in due), sum(order.most_usd for order in due)
    if journal.begun:
        yield f"Going on from {journal.path}, after ${journal.spent_usd:,.4f}."
    yield (
        f"{len(due):,} calls for {len(plans):,} prompts will cost about ${likely:,.4f} if answers are of "
        f"{estimate.TYPICAL_ANSWER_TOKENS:.0f} tokens, and ${most:,.4f} if all are as long as they may be."
    )
    if judge := options.judge:
        judged = list(filter(survey.needs_grades, plans))
        judging = sum(estimate.judging_usd(planner, plan, judge, at_most=False) for plan in judged)
        judging += estimate.tests_usd(planner, judged, judge)
        likely += judging
        yield f"The judge will cost about ${judging:,.4f} more if all answers differ, and less where they agree."
    left = max(options.max_usd - journal.committed_usd, 0.0)
    reach = f", which may be enough for about {left / likely:.0%} of that" if likely > left else ""
    yield f"The survey will not pass ${options.max_usd:,g} in all{reach}."


def after(survey: Survey, plans: Sequence[Plan], journal: Journal, options: Options, rows: int) -> Iterator[str]:
    if rows:
        yield f"{options.out} has {rows:,} prompts. The survey has spent ${journal.spent_usd:,.4f}."
    if any(margin > 1 for margin in journal.margins.values()):
        yield "Some calls cost more than the most that was expected of them, so more was set aside for later ones."
    if journal.unknown_usd:
        yield f"Calls that reported no usage may have cost ${journal.unknown_usd:,.4f} more, which counts to --max-usd."
    calls = [(plan, order, ended) for plan in plans for order in plan.orders if (ended := journal.ended.get(order.key))]
    unanswered = [(order.model, ended) for _, order, ended in calls if ended.answer is None]
    if lost := sum(ended.is_paid_for for _, ended in unanswered):
        yield f"{lost:,} answers never came, and may have been billed. Pass --ask-again to pay for them again."
    if failed := Counter(model for model, ended in unanswered if not ended.is_paid_for):
        yield f"Calls that were turned down, and that a new run will try again: {listed(failed)}."
    cut = Counter(order.model for plan, order, ended in calls if plan.was_cut_by_the_survey(ended))
    if cut:
        yield f"Answers that were cut short by --max-tokens: {listed(cut)}. Raise it, with --ask-again."
    if spared := Counter(model for graded in journal.grades.values() for model in graded.spared):
        yield f"Answers that were not graded, because their models could save next to nothing: {listed(spared)}."
    if options.judge in journal.doubted_judges():
        yield f"The history lacks grades because {UNFIT}. Another --judge or a --grader asks no answer again."
    if survey.grading_failures:
        yield f"Grades are missing because {listed(survey.grading_failures)}."
    if unseen := sum(not survey.may_grade(plan) for plan in plans) if options.grader or options.judge else 0:
        yield f"{unseen:,} prompts have no grades, because their constraints or attachments do not allow it."
