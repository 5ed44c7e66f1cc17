"""The live report as a page. Another process builds it, because reading a long log would hold up every request."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from signalbox.gateway.deciding import Decider
from signalbox.gateway.errors import GatewayError

BUILD_S = 300.0


class ReportPage:
    def __init__(self, decider: Decider) -> None:
        self._decider = decider
        self._one_at_a_time = asyncio.Lock()

    async def html(self) -> bytes:
        return await self._built("report.html")

    async def savings(self) -> bytes:
        """The report's `savings`, as JSON."""
        return await self._built("savings.json")

    async def _built(self, name: str) -> bytes:
        arguments, environment = await self._decider.audit_source()
        async with self._one_at_a_time:
            with tempfile.TemporaryDirectory() as folder:
                page = Path(folder, name)
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "signalbox.gateway.report_process", str(page), *arguments),
                    env=os.environ | environment,
                    stdout=asyncio.subprocess.DEVNULL,
                    stderr=asyncio.subprocess.PIPE,
                )
                try:
                    _, complaint = await asyncio.wait_for(process.communicate(), BUILD_S)
                except TimeoutError:
                    message = "The log is too long to report on here. Run `signalbox audit report`."
                    raise GatewayError(504, "report_timeout", message) from None
                finally:
                    if process.returncode is None:
                        process.kill()
                if process.returncode:
                    cause = complaint.decode(errors="replace").strip().rpartition("\n")[2]
                    raise GatewayError(503, "no_report", f"There is no report: {cause}")
                return page.read_bytes()
