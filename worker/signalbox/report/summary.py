"""A report in words and tables, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from signalbox.intervals import Interval
from signalbox.report.contents import Comparison, Report
from signalbox.report.opening import dollars


class Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


def number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def between(interval: Interval, form: str) -> str:
    return f"{interval.value:{form}} [{interval.low:{form}}, {interval.high:{form}}]"


def headlines(report: Report) -> Iterator[str]:
    if spend := report.spend:
        unbilled = f", and a further {dollars(spend.reserved_usd)} is predicted for calls with no bill" * bool(
            spend.reserved_usd
        )
        yield f"{dollars(spend.billed_usd)} was billed over all attempts{unbilled}."
    if checks := report.checks:
        yield (
            f"{checks.requests / report.requests:.0%} of requests took more than one call, which added "
            f"{checks.added_s:.2f} s to each on average. Discarded answers cost {dollars(checks.discarded_usd)}."
        )
    if report.overridden:
        yield f"Decisions that came too late: {report.overridden:,}. Each counts under the model that was used."
    if saving := report.saving:
        yield f"Cost saved at the quality of {saving.model}, the best single model: {between(saving.share, '.1%')}."
    for part in report.slices:
        best = part.best
        yield (
            f"Lambda {part.lambda_:g}: regret against the best baseline, {best.baseline}, "
            f"is {between(best.regret, '+.4f')} (below 0 is a gain), with a win rate of {best.win_rate.value:.1%}."
        )
    if two := report.two_models:
        yield (
            f"APGR {two.apgr:.3f}. Half the quality gap takes {two.cpt_50:.0%} of calls to {two.strong}, "
            f"and 80% of it takes {two.cpt_80:.0%}."
        )
    index = report.control_index
    yield (
        f"CEI {number(index.cei)}: deferral {number(index.deferral)} (AUROC {number(index.deferral_auroc)}), "
        f"calibration {number(index.calibration)}, stability {number(index.stability)}, "
        f"compliance {index.compliance:.1%}."
    )


def policies(report: Report) -> Table:
    routers = [replace(part.router, name=f"router, lambda {part.lambda_:g}") for part in report.slices] or [
        report.router
    ]
    rows = [
        (
            p.name,
            number(p.quality),
            number(p.cost_usd and 1000 * p.cost_usd, ".4f"),
            number(p.latency_s, ".2f"),
            number(p.share, ".1%"),
        )
        for p in (*routers, *sorted(report.models, key=lambda point: -(point.quality or 0)))
    ]
    return Table("Quality and cost", ("", "quality", "$ per 1,000", "latency s", "share of routed"), rows)


def tenants(report: Report) -> Table | None:
    lines = report.spend.by_tenant if report.spend else []
    rows = [
        (t.tenant or "(none)", f"{t.requests:,}", f"{t.refused:,}", dollars(t.billed_usd), dollars(t.reserved_usd))
        for t in lines
    ]
    return (
        Table("Tenants", ("tenant", "requests", "refused", "billed", "reserved"), rows)
        if any(t.tenant for t in lines)
        else None
    )


def sources(report: Report) -> Iterator[Table]:
    """Where the saving against the baseline comes from."""
    if (savings := report.savings) is None:
        return
    for kind, by_name in ("model", savings.by_model), ("tenant", savings.by_tenant), ("week", savings.by_week):
        if any(by_name):
            rows = [(name or "(none)", dollars(usd)) for name, usd in by_name.items()]
            yield Table(f"Saved, by {kind}", (kind, "saved"), rows)


def details(report: Report) -> Iterator[Table]:
    def row(name: str, comparison: Comparison) -> tuple[str, ...]:
        return name, f"{comparison.requests:,}", between(comparison.regret, "+.4f"), between(comparison.win_rate, ".1%")

    if report.spend and report.spend.by_model:
        yield Table("Bills", ("", "billed"), [(model, dollars(usd)) for model, usd in report.spend.by_model.items()])
    if by_tenant := tenants(report):
        yield by_tenant
    header = ("", "requests", "regret", "win rate")
    for part in report.slices:
        title = f"Lambda {part.lambda_:g}: utility {part.utility:.4f}, and an oracle's {part.oracle_utility:.4f}"
        yield Table(title, header, [row(comparison.baseline, comparison) for comparison in part.baselines])
        if part.by_task:
            yield Table(
                f"Lambda {part.lambda_:g}, by task, against {part.best.baseline}",
                header,
                [row(*pair) for pair in part.by_task.items()],
            )
    if report.pools:
        rows = [
            (
                f"{g.pool.lens}: {g.pool.model}",
                f"{g.pool.count:,}",
                number(g.pool.rsi),
                g.pool.band,
                number(g.gate),
                number(g.rsi_env),
            )
            for g in report.pools
        ]
        yield Table("Lens pools", ("", "signals", "RSI", "band", "gate", "gated RSI"), rows)
    c = report.control
    counts = (f"{count:,}" for count in (c.steps, c.shrinks, c.expansions))
    row_of_control = ("trust region", *counts, *map(number, (c.radius_min, c.radius_mean, c.radius_max)))
    yield Table("Control", ("", "steps", "shrinks", "expansions", "least radius", "mean", "greatest"), [row_of_control])
