"""From the prompts to the history file: what `signalbox survey` does once its options are read."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

from signalbox.survey import results, telling
from signalbox.survey.journal import Journal
from signalbox.survey.limits import Ending
from signalbox.survey.orders import Plan, Planner
from signalbox.survey.prompts import Prompts, listed
from signalbox.survey.run import Options, Survey
from signalbox_schemas.errors import InvalidInput


def conduct(
    prompts: Prompts, options: Options, say: Callable[[str], None], *, limit: int | None, is_dry_run: bool
) -> Ending:
    """If it had to stop for a fault, it writes what it has and then raises `InvalidInput`."""
    planner = Planner(options.manifest, options.upstreams, options.max_tokens)
    with closing(Journal(options.out)) as journal:
        results.check_ours(options.out, journal)
        plans = _plans(prompts, planner, limit, say)
        survey = Survey(options, planner, journal, say)
        for line in telling.before(survey, plans, planner, journal, options):
            say(line)
        if is_dry_run:
            return Ending.FINISHED
        with suppress(asyncio.CancelledError):  # a second interrupt
            asyncio.run(survey.run(plans))
        rows = results.write(options.out, journal)
        for line in telling.after(survey, plans, journal, options, rows):
            say(line)
    ending, reason = survey.halt.ending, survey.halt.reason
    if ending is Ending.AT_CAP and not rows:
        raise InvalidInput(f"--max-usd is too small: {reason}. Raise it, or lower --max-tokens")
    if ending is Ending.FAILED:
        raise InvalidInput(f"the survey stopped: {reason}. Once that is put right, the same command goes on")
    if not rows and ending is Ending.FINISHED:
        raise InvalidInput(f"no model answered. What the upstream said is in {journal.path}")
    if ending is Ending.AT_CAP:
        say(f"It stopped short of --max-usd, because {reason}. Run it again with a higher one to go on.")
    return ending


def _plans(prompts: Prompts, planner: Planner, limit: int | None, say: Callable[[str], None]) -> list[Plan]:
    """For the first `limit` prompts that some model may take."""
    read, plans = [], list[Plan]()
    for prompt in prompts.distinct:
        if len(plans) == limit:
            break
        read.append(plan := planner.plan(prompt))
        if plan.orders:
            plans.append(plan)
    excluded = listed(telling.exclusions(read))
    if not plans:
        raise InvalidInput(f"the manifest lets no model take any prompt. It rules out {excluded}")
    if prompts.left_out:
        say(f"Prompts that are left out: {listed(prompts.left_out)}.")
    if excluded:
        say(f"Calls that the manifest rules out: {excluded}.")
    return plans
