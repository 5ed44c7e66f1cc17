"""A report as one HTML page that needs nothing else and runs no script."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from signalbox.report import plots, summary
from signalbox.report.contents import Report
from signalbox.report.opening import opening


def write_page(report: Report, path: Path) -> None:
    templates = Environment(loader=PackageLoader("signalbox", "report"), autoescape=True, undefined=StrictUndefined)
    page = templates.get_template("page.html").render(
        report=report,
        opening=list(opening(report.savings)) if report.savings else [],
        sources=list(summary.sources(report)),
        headlines=summary.headlines(report),
        colours=plots.colours(report),
        plots=plots.plots(report),
        tables=[summary.policies(report), *summary.details(report)],
    )
    path.write_text(page, encoding="utf-8")
