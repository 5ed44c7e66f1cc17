"""A report as one HTML page that needs nothing else and runs no script."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from signalbox.report import plots, summary
from signalbox.report.contents import Report


def write_page(report: Report, path: Path) -> None:
    templates = Environment(loader=PackageLoader("signalbox", "report"), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html").render(
        report=report,
        headlines=summary.headlines(report),
        colours=plots.colours(report),
        plots=plots.plots(report),
        tables=[summary.policies(report), *summary.details(report)],
    )
    path.write_text(page, encoding="utf-8")
