"""The four plots of the cascade's demo that show its mechanisms, as one picture."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from signalbox.report import plots
from signalbox.report.contents import Report

_TITLES = {
    "Traffic share": "A broken model loses its traffic",
    "Trust radius": "The trust radius shrinks and recovers",
    "Reliability": "An answer's band foretells its grade",
    "Pooled RSI of lens signals": "The pooled RSI differs by model",
}


def write_picture(report: Report, broken: range, path: Path) -> None:
    """`broken` are the requests to mark on the plots over time."""
    painters = plots.painters(report)
    with matplotlib.rc_context(plots.STYLE):
        figure = Figure((9.0, 5.4), layout="constrained")
        grid = figure.subplots(2, 2)
        for axes, (name, title) in zip(grid.flat, _TITLES.items(), strict=True):
            painters[name](axes, report)
            axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
        grid[0, 1].axvspan(broken.start, broken.stop, color="#e8ebef", zorder=0)
        grid[0, 1].text((broken.start + broken.stop) / 2, 0.7, "small\nloops", ha="center", va="center")
        grid[1, 1].set_yticklabels([gated.pool.model for gated in report.pools])
        keys = [Patch(color=colour, label=model) for model, colour in plots.colours(report).items()]
        figure.legend(
            handles=keys, title="Simulated models", loc="outside upper center", ncols=len(keys), frameon=False
        )
        figure.savefig(path, metadata={"Date": None})
