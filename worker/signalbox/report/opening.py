"""A report's opening under a baseline, in words for whoever pays the bill."""

from collections.abc import Iterator

from signalbox.report.contents import Range, Savings, Shadow

_SOURCES = {"comparisons": ", by the comparisons", "judge": ", by a model's judgement of the comparisons"}


def dollars(usd: float) -> str:
    size = f"${abs(usd):,.2f}" if abs(usd) >= 1 else f"${abs(usd):.4f}"
    return f"-{size}" if usd < 0 else size


def opening(savings: Savings) -> Iterator[str]:
    spent, saved = savings.spent_usd, savings.saved_usd
    if savings.quality_source == "history":
        yield f"These figures are for {savings.grades:,} prompts, routed after a fit on the other half of the history."
    yield f"Spent: {dollars(spent)}, with {savings.moved_share:.0%} of requests moved off {savings.model}."
    if spent > 0:
        yield f"{savings.model} alone would have cost {_between(saved, spent)}."
    has_share = spent > 0 and spent + saved.estimate > 0
    share = f", which is {saved.estimate / (spent + saved.estimate):z.0%} of that" if has_share else ""
    yield f"Saved: {_between(saved)}{share}."
    if savings.comparisons_usd:
        yield f"That is after {dollars(savings.comparisons_usd)} for comparing models in the background."
    yield _quality(savings)
    if savings.is_at_risk and (recent := savings.recent_quality_change) and recent != savings.quality_change:
        yield f"The promise is at risk: lately the change has been {_points(recent)}."
    if savings.shadow is not None:
        yield _shadow(savings.shadow)
    yield f"Next: {_advice(savings)}"


def _between(usd: Range, more: float = 0.0) -> str:
    if usd.low == usd.high:
        return dollars(usd.estimate + more)
    return f"{dollars(usd.estimate + more)} (between {dollars(usd.low + more)} and {dollars(usd.high + more)})"


def _quality(savings: Savings) -> str:
    change, allowed = savings.quality_change, savings.max_quality_loss
    if change is None and savings.more_grades_needed is not None:
        return f"Quality: too few grades to tell. It needs about {savings.more_grades_needed:,} more."
    if change is None or (change.low == change.high == 0 and not savings.moved_share):
        return "Quality: unchanged, since no answer was changed."
    if change.high < -allowed:
        verdict = "The loss is beyond"
    elif change.low >= -allowed:
        verdict = "That is within"
    else:
        verdict = "The grades do not yet show whether that is within"
    source = _SOURCES.get(savings.quality_source or "", "")
    return f"Quality: {_points(change)}{source}. {verdict} the {100 * allowed:g} that may be lost."


def _points(change: Range) -> str:
    return f"{100 * change.estimate:+.1f} points in 100 (between {100 * change.low:+.1f} and {100 * change.high:+.1f})"


def _shadow(shadow: Shadow) -> str:
    change = shadow.quality_change
    measured = "" if change is None else f" The comparisons put the change at {_points(change)}."
    return (
        f"In shadow mode, {shadow.moved_share:.0%} of {shadow.requests:,} requests would have moved. "
        f"The router predicts that this would have saved {dollars(shadow.saved_usd)}, "
        f"and lost {100 * shadow.quality_loss:.1f} points of quality at a cautious estimate.{measured}"
    )


def _advice(savings: Savings) -> str:
    if savings.quality_source == "history":
        return _advice_before_a_fit(savings)
    change = savings.quality_change
    if savings.is_at_risk:
        return "set `shadow = true` to send everything to the baseline, and fit again on recent graded requests."
    if savings.shadow is not None and savings.shadow.moved_share and not savings.moved_share:
        return "set `shadow = false` to take that saving."
    if not savings.moved_share and savings.comparisons:
        return "the comparisons have not yet shown a cheaper model to be good enough. `signalbox survey` is quicker."
    if not savings.moved_share:
        return "nothing moves without evidence. Fit on graded answers from several models, or set `compare`."
    if not savings.grades and not savings.comparisons:
        return "send grades for some answers. Without them, a model that gets worse goes unnoticed."
    if change is None or change.low < -savings.max_quality_loss:
        return "send more grades, so that the change in quality can be told. A larger `holdout` needs fewer."
    return "the promise is being kept. To save more, fit on more graded answers, or allow a larger loss."


def _advice_before_a_fit(savings: Savings) -> str:
    """A fit learns from the same sample as these figures, so it shares their luck."""
    if not savings.moved_share:
        return "keep the baseline, as no cheaper model was shown to be good enough. More graded prompts may show one."
    if (change := savings.quality_change) is None or change.low >= -savings.max_quality_loss:
        return "run `signalbox fit` on this history, and serve with its state."
    return (
        f"{-100 * change.low:.1f} points could be lost if this sample flatters a cheaper model, and more if "
        "`signalbox fit` on all of it moves more traffic. Only further grades would show that. So grade more "
        "prompts first, or serve with `compare` and a grader or a judge."
    )
