"""The report that a live log allows. It shows one model's outcome for each request, so there is no true regret."""

from collections.abc import Iterable

import numpy as np

from signalbox.report.contents import Report
from signalbox.report.control import report_of
from signalbox.report.savings import savings_of
from signalbox.report.trace import Trace
from signalbox_schemas.records import AuditRecord


def live_report(records: Iterable[AuditRecord]) -> Report:
    trace = Trace(records)
    d = trace.decisions
    shortfall = d["predicted_quality"] - d["quality"]
    shortfall += d["per_usd"] * np.nan_to_num(d["cost"] - d["predicted_cost"])
    shortfall += d["per_s"] * np.nan_to_num(d["latency"] - d["predicted_latency"])
    notes = [
        "Each model's figures are for the requests that it was given, so they do not compare.",
        "`audit what-if` compares policies.",
        "A log holds no rival's outcome, so regret here is predicted utility less realised.",
    ]
    if np.isnan(shortfall).all():
        notes.append("No signal reported a quality, so there is no regret, reliability curve or CEI.")
    report = report_of(trace, shortfall, title="Audit report", regret_is="predicted utility less realised", notes=notes)
    report.spend, report.overridden = trace.spending.spend(), trace.overridden
    report.savings = savings_of(trace.arms, report.spend.billed_usd)
    return report
