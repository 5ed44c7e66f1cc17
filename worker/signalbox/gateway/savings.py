"""The report's figures against the baseline, as metrics. They are read from the audit log, so a restart keeps them."""

import asyncio
import math
import time
from contextlib import suppress
from typing import Any

import msgspec
import structlog

from signalbox.gateway.errors import GatewayError
from signalbox.gateway.metrics import Metrics
from signalbox.gateway.report import ReportPage

WAIT_S = 5.0
"""How long a scrape waits for new figures before it is given the last ones. Prometheus gives up after 10."""
REST = 10.0
"""The figures are kept for this many times as long as they took, so that a long log is not read without end."""

log = structlog.get_logger()


class SavingsGauges:
    def __init__(self, report: ReportPage, metrics: Metrics) -> None:
        self._report, self._metrics = report, metrics
        self._reading: asyncio.Task[None] | None = None
        self._fresh_until = 0.0

    async def refresh(self) -> None:
        if self._reading is None and time.monotonic() >= self._fresh_until:
            self._reading = asyncio.create_task(self._read())
        if self._reading is not None:
            await asyncio.wait([self._reading], timeout=WAIT_S)

    async def close(self) -> None:
        if (reading := self._reading) is not None:
            reading.cancel()
            with suppress(asyncio.CancelledError):
                await reading

    async def _read(self) -> None:
        started = time.monotonic()
        try:
            if savings := msgspec.json.decode(await self._report.savings()):
                self._set(savings)
                self._fresh_until = time.monotonic() + REST * (time.monotonic() - started)
        except GatewayError as error:
            log.warning("the savings were not read", error=error.message)
            self._fresh_until = time.monotonic() + REST * (time.monotonic() - started)
        finally:
            self._reading = None

    def _set(self, savings: dict[str, Any]) -> None:
        metrics, baseline, change = self._metrics, savings["model"], savings["quality_change"]
        for gauge in metrics.against_baseline.values():
            gauge.clear()  # The baseline may have changed.
        for bound in "low", "estimate", "high":
            metrics.against_baseline["saved_usd"].labels(baseline, bound).set(savings["saved_usd"][bound])
            metrics.against_baseline["quality_change"].labels(baseline, bound).set(
                change[bound] if change else math.nan
            )
        for name in "spent_usd", "moved_share", "max_quality_loss":
            metrics.against_baseline[name].labels(baseline).set(savings[name])
        metrics.against_baseline["promise_at_risk"].labels(baseline).set(savings["is_at_risk"])
