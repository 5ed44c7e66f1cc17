"""The gateway's process: it starts, serves, reloads, and drains when it is told to stop."""

import asyncio
import gc
import logging
import resource
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from signalbox.gateway import reloading, tracing
from signalbox.gateway.access import Access, is_loopback
from signalbox.gateway.app import App
from signalbox.gateway.backing import backing
from signalbox.gateway.limits import Limits
from signalbox.gateway.memory import Makers
from signalbox.gateway.metrics import Metrics
from signalbox.gateway.sending import Sender
from signalbox.gateway.service import Service
from signalbox.gateway.upstreams import grader_at
from signalbox.grading import Grader
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest

if TYPE_CHECKING:
    from signalbox.kafka.settings import Settings

IDLE_CALLER_S = 630.0
"""Longer than the common load balancers keep a connection, so that it is they who close it."""
SPARE_FILES = 128
KEPT_HEAP_BYTES = 2**24
"""Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each large request would have
its memory mapped anew."""

log = structlog.get_logger()


@dataclass(frozen=True, kw_only=True)
class Options:
    sources: reloading.Sources
    data: Path
    state: Path | None = None
    signing_key: Path | None = None
    kafka: "Settings | None" = None  # With it, the workers decide, and the three fields above are not used.
    grader: str | None = field(default=None, repr=False)  # its URL
    judge: str | None = None
    host: str = "127.0.0.1"
    port: int = 8080
    api_keys: str | None = field(default=None, repr=False)  # the text of SIGNALBOX_API_KEYS
    limits: Limits = field(default_factory=Limits)


async def serve(options: Options, on_ready: Callable[[str], None] = lambda _url: None) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` is given the gateway's base URL."""
    if options.api_keys is None and not is_loopback(options.host):
        raise InvalidInput(f"anyone who can reach {options.host!r} could spend your money: set SIGNALBOX_API_KEYS")
    version, catalogue = reloading.version_of(options.sources.paths), options.sources.read()
    only = catalogue.upstreams.only
    access = Access(options.api_keys, passes_keys_on=only is not None and only.key is None)
    limits, metrics = _within_file_limit(options.limits), Metrics()

    grading = _grading(options, catalogue.manifest)

    async with AsyncExitStack() as stack:
        if isinstance(grading, Grader):
            stack.push_async_callback(grading.close)
        decider, table = backing(
            catalogue.manifest,
            metrics,
            data=options.data,
            state=options.state,
            signing_key=options.signing_key,
            kafka=options.kafka,
        )
        stack.push_async_callback(table.close)
        stack.push_async_callback(decider.close)
        service = Service(
            catalogue=catalogue,
            access=access,
            limits=limits,
            decider=decider,
            makers=Makers(table, catalogue.manifest),
            sender=Sender(limits),
            metrics=metrics,
            tracer=tracing.tracer_from_environment(),
        )
        stack.push_async_callback(service.sender.close)
        stack.callback(service.tracer.close)
        reload = partial(reloading.reload, options.sources, service)
        stack.callback(asyncio.create_task(reloading.follow(options.sources.paths, reload, version)).cancel)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
        await _listen(App(service, grading), options, on_ready)


def _grading(options: Options, manifest: Manifest) -> Grader | str | None:
    """The grader, or the judge's name in the manifest."""
    if options.grader is None and options.judge is None:
        return None
    if manifest.baseline is None or not manifest.baseline.compare:
        log.warning("only compared answers are graded, so nothing will be until `baseline.compare` is above 0")
    if options.grader is not None:
        return grader_at(options.grader)
    if options.judge not in manifest.by_alias:
        raise InvalidInput(f"--judge names no model of the manifest: {options.judge}")
    return manifest.by_alias[options.judge]


async def _listen(app: App, options: Options, on_ready: Callable[[str], None]) -> None:
    stopping = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)
    # A handler is cancelled when its caller hangs up, which is what closes the upstream's call.
    server = web.Server(app.handle, handler_cancellation=True, access_log=None, keepalive_timeout=IDLE_CALLER_S)
    runner = web.ServerRunner(server, shutdown_timeout=1.0)
    await runner.setup()
    try:
        site = web.TCPSite(runner, options.host, options.port, backlog=options.limits.open_requests)
        await site.start()
        bytes(KEPT_HEAP_BYTES)
        gc.freeze()  # What was imported and loaded need not be searched for cycles again.
        host, port = runner.addresses[0][:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        log.info("listening", url=url)
        on_ready(url)
        await stopping.wait()
        log.info("draining", open_requests=app.intake.open_requests)
        await app.drain()
    finally:
        await runner.cleanup()


def _within_file_limit(limits: Limits) -> Limits:
    """A request needs two sockets. Running out of them would look like an outage of every model."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 8 * limits.open_requests)  # Idle connections need some too.
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    room = max((files - SPARE_FILES) // 2, 1)
    if room < limits.open_requests:
        log.warning("the limit on open files allows fewer open requests", open_requests=room)
    return replace(limits, open_requests=min(limits.open_requests, room))


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs the line of a request that it cannot parse, and that line may hold a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))
