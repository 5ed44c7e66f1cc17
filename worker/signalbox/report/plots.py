"""A report's plots, as inline SVG."""

import io
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from signalbox.report.contents import Point, Report

INK = "#1c2430"
_COLOURS = [*matplotlib.color_sequences["tab10"], *matplotlib.color_sequences["tab20"][1::2]]
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "signalbox",
    "text.parse_math": False,  # A model's name is text, dollar signs and all.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
}


def colours(report: Report) -> dict[str, str]:
    return {point.name: matplotlib.colors.to_hex(_COLOURS[i % len(_COLOURS)]) for i, point in enumerate(report.models)}


def painters(report: Report) -> dict[str, Callable[[Axes, Report], None]]:
    """What draws each plot, by its title."""
    return {
        "Cost and quality": _frontier,
        f"Regret over time, {report.regret_is}": _regret,
        "Traffic share": _shares,
        "Reliability": _answer_reliability if len(report.answer_reliability) > 1 else _reliability,
        "Trust radius": _radius,
        "Pooled RSI of " + ("lens signals" if report.pools else "decisions"): _rsi,
    }


def plots(report: Report) -> Iterator[tuple[str, str]]:
    """Each title and its SVG."""
    for title, paint in painters(report).items():
        svg = io.StringIO()
        # The browser draws the text, so glyphs that matplotlib's own font lacks do not matter.
        with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
            figure = Figure((4.8, 3.0), layout="constrained")
            paint(figure.subplots(), report)
            figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        yield title, "<svg" + svg.getvalue().partition("<svg")[2]


def _frontier(axes: Axes, report: Report) -> None:
    def place(points: list[Point]) -> dict[str, Any]:
        cost, quality = np.array([(p.cost_usd, p.quality) for p in points], float).reshape(-1, 2).T
        return {"x": 1000 * cost, "y": quality}

    routers = place([part.router for part in report.slices] or [report.router])
    if np.isnan(routers["x"] + routers["y"]).all():
        return _nothing(axes, "needs both costs and qualities")
    axes.plot(
        *place(report.frontier).values(),
        color=INK,
        linewidth=1.2,
        label="router, frozen, as lambda varies" if report.frontier else None,
    )
    axes.scatter(**place(report.models), c=list(colours(report).values()), s=45, zorder=3)
    axes.scatter(**routers, marker="*", color=INK, s=130, zorder=4, label="router")
    axes.set(xlabel="dollars per 1,000 requests", ylabel="quality")
    if all(point.cost_usd for point in report.models):
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter(), major_locator=LogLocator(subs=(1, 3)))
    axes.figure.legend(frameon=False, loc="outside upper center", ncols=2)
    return None


def _regret(axes: Axes, report: Report) -> None:
    line = report.timeline
    if all(regret is None for regret in line.regret):
        return _nothing(axes, "needs grades")
    regret = np.nan_to_num(np.array(line.regret, float)) * np.diff([0, *line.requests])
    axes.axhline(0, color="#9aa3ad", linewidth=0.8)
    axes.plot([0, *line.requests], [0, *regret.cumsum()], color=INK)
    axes.set(xlabel="requests", ylabel="total regret (falling is good)")
    return None


def _shares(axes: Axes, report: Report) -> None:
    line, palette = report.timeline, colours(report)
    if line.shares:
        steps = [[shares[0], *shares] for shares in line.shares.values()]
        axes.stackplot([0, *line.requests], *steps, colors=[palette[model] for model in line.shares], step="pre")
    axes.set(xlabel="requests", ylabel="share", ylim=(0, 1), xlim=(0, line.requests[-1]))


def _reliability(axes: Axes, report: Report) -> None:
    if not report.reliability:
        return _nothing(axes, "needs grades")
    axes.plot(*np.array(report.reliability).reshape(-1, 2).T, "o-", color=INK)
    axes.set(xlabel="uncertainty, in ten quantile bins", ylabel="mean |regret|")
    return None


def _answer_reliability(axes: Axes, report: Report) -> None:
    axes.plot([0, 1], [0, 1], color="#9aa3ad", linewidth=0.8)
    axes.plot(*np.array(report.answer_reliability).T, "o-", color=INK)
    axes.set(xlabel="quality foretold by the answer's RSI", ylabel="mean grade", xlim=(0, 1), ylim=(0, 1.02))


def _radius(axes: Axes, report: Report) -> None:
    axes.plot(report.timeline.requests, report.timeline.radius, color=INK)
    axes.set(xlabel="requests", ylabel="radius", ylim=(0, 1.05))


def _rsi(axes: Axes, report: Report) -> None:
    bars = [(g.pool.lens, g.pool.model, g.pool.rsi) for g in report.pools] or [
        ("", *pair) for pair in report.decision_rsi.items()
    ]
    palette, bars = colours(report), bars[:24]
    axes.barh(range(len(bars)), [rsi for *_, rsi in bars], color=[palette.get(model, INK) for _, model, _ in bars])
    axes.set_yticks(range(len(bars)), [f"{lens[:12]} {model[:30]}" for lens, model, _ in bars])
    axes.set(xlim=(-1, 1), xticks=[-0.9, -0.6, 0, 0.6, 0.9], xlabel="RSI, with the bands' edges")
    axes.invert_yaxis()


def _nothing(axes: Axes, why: str) -> None:
    axes.text(0.5, 0.5, why, ha="center", color="#6b7480")
    axes.set_axis_off()
