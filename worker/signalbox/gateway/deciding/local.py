"""Decides in the data folder, through the keeper."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import structlog
from msgspec.structs import replace

from signalbox.core.features.reading import Reading
from signalbox.gateway.calls.judging import Answered
from signalbox.gateway.deciding.events import fallback_notice, without_body
from signalbox.gateway.deciding.link import Link, Stopped
from signalbox.gateway.deciding.orders import Opening, Publish, Report, Review, Standing, line_of, report_line
from signalbox.gateway.errors import GatewayError
from signalbox_schemas.events import NO_MODEL, Decision, NextStep, Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_state.claims import Claim, InUse, claim_on

log = structlog.get_logger()


class Local:
    """Building it waits until the folder is open, and raises InvalidInput if it cannot be."""

    def __init__(
        self, folder: Path, manifest: Manifest, state: Path | None = None, signing_key: Path | None = None
    ) -> None:
        self._claim = _claim_on(folder)
        opening = Opening(
            folder=str(folder),
            manifest_toml=manifest.text,
            state=str(state) if state else None,
            signing_key=str(signing_key) if signing_key else None,
        )
        self._link = Link(opening)

    @property
    def trouble(self) -> str | None:
        return self._link.trouble

    async def route(self, request: Request, reading: Reading, traceparent: str | None) -> Decision:
        future = self._link.ask(line_of(without_body(request, reading)))
        try:
            decision = (await future).decision
        except (asyncio.CancelledError, Stopped):  # It may have been decided, and its reservation must be freed.
            self.report(fallback_notice(request, NO_MODEL))
            raise
        assert decision is not None
        return decision

    async def observe(self, signal: Signal) -> None:
        await self._link.ask(report_line(Report(signal=signal, is_awaited=True)))

    def report(self, signal: Signal, answered: Answered | None = None) -> None:
        self._link.tell(report_line(Report(signal=signal, answered=answered)))

    async def step(self, signal: Signal, answered: Answered | None) -> NextStep | None:
        report = Report(signal=signal, answered=answered, is_awaited=True)
        try:
            return (await self._link.ask(report_line(report))).step
        except Stopped:
            self.report(replace(signal, awaits_step=None), answered)
        except GatewayError as error:
            log.error("an event was not counted", error=error.message)
        return None

    async def catch_up(self) -> None:
        await self._standing()

    def publish(self, manifest: Manifest) -> None:
        self._link.opening.manifest_toml = manifest.text
        self._link.tell(line_of(Publish(manifest.text)))

    async def audit_source(self) -> tuple[list[str], Mapping[str, str]]:
        return [self._link.opening.folder, str((await self._standing()).records)], {}

    async def spend_metrics(self) -> bytes:
        with suppress(Stopped):
            return (await self._standing()).spend_metrics.encode()
        return b""

    async def close(self) -> None:
        await self._link.close()

    async def _standing(self) -> Standing:
        standing = (await self._link.ask(line_of(Review()))).standing
        assert standing is not None
        return standing


def _claim_on(folder: Path) -> Claim:
    """It ends with this process, so the next gateway can tell one that is running from a keeper that is finishing."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        claim = claim_on(folder / "gateway")
    except InUse:
        advice = "Give each gateway its own --data, or let them share one learner with --kafka"
        raise InUse(f"{folder} is in use by another process. {advice}") from None
    claim.use()
    return claim
