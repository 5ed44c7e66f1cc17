"""Who picks the model: a shard in the data folder, or the workers over Kafka.

local, link               the gateway's side of the data folder, and its socket to the keeper
orders                    what goes over that socket
keeper_process, keeper    the second process, and how it carries out orders
folder, journal           the files that it writes
workers, standby          a replica, and how it decides while no worker answers
rooms, shared_rooms       what it knows of the room under the caps, and how replicas share that
events                    what either kind of router is sent
"""

from collections.abc import Mapping
from typing import Protocol

from signalbox.core.features.reading import Reading
from signalbox.gateway.calls.judging import Answered
from signalbox_schemas.events import Decision, NextStep, Request, Signal
from signalbox_schemas.manifest import Manifest


class Decider(Protocol):
    @property
    def trouble(self) -> str | None:
        """Why it should be given no new request, or None while all is well."""

    async def route(self, request: Request, reading: Reading, traceparent: str | None) -> Decision:
        """`reading` is the request's own. It raises `GatewayError` if there is no decision."""

    async def observe(self, signal: Signal) -> None:
        """The signal is taken before the first wait, so it is kept even if the caller is cancelled."""

    def report(self, signal: Signal, answered: Answered | None = None) -> None:
        """`observe`, with no wait, and with the answer's terms added to the signal."""

    async def step(self, signal: Signal, answered: Answered | None) -> NextStep | None:
        """`report`, for a signal that awaits a step. It gives None if the router does not answer, and never raises."""

    async def catch_up(self) -> None:
        """Wait until the data folder, if there is one, has all that was reported."""

    def publish(self, manifest: Manifest) -> None: ...

    async def audit_source(self) -> tuple[list[str], Mapping[str, str]]:
        """The arguments and the environment variables with which `report_process` finds the log."""

    async def spend_metrics(self) -> bytes:
        """What the ledger has billed, in Prometheus's text format."""

    async def close(self) -> None: ...
