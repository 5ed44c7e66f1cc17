"""The gateways that the benchmark compares. Each is one process on loopback, with the mock as its only upstream."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from scripts import litellm_proxy, stack
from scripts.harness import Namespace, WorkerProcess, eventually
from signalbox import Manifest, audit
from signalbox_schemas.records import Certificate

PORTKEY = "@portkey-ai/gateway@1.15.2", "@hono/node-server@1.13.8"
"""With 1.14.2 or later of the second, Portkey answers every streamed request with a 500."""
KEY = "sk-benchmark-0123456789abcdef0123456789"

# Portkey has no option for its address, and would listen on all of them.
_ON_LOOPBACK = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, host, ...rest) { return listen.call(this, port, "127.0.0.1", ...rest); };
"""


@dataclass(frozen=True, kw_only=True)
class Bench:
    """What every contender is given."""

    folder: Path
    upstream: str
    manifest: Path
    state: Path


@dataclass(kw_only=True)
class Contender:
    url: str
    processes: list[WorkerProcess]  # The first one listens. The CPU time of all is counted.
    headers: dict[str, str] = field(default_factory=dict)
    certificates: Callable[[], float] | None = None  # how many it has written


@contextmanager
def _listening(
    folder: Path, port: int, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
) -> Iterator[Contender]:
    def is_up() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return True
        return False

    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SIGNALBOX_", "OTEL_"))}
    with WorkerProcess(list(map(str, command)), variables | dict(environment or {}), folder / f"{port}.log") as process:
        try:
            eventually(lambda: process.poll() is not None or is_up(), 180, what=str(command[0]))
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} exited:\n{process.log.read_text()[-2000:]}")
            headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
            yield Contender(url=f"http://127.0.0.1:{port}/v1", processes=[process], headers=headers)
        finally:
            process.kill()


@contextmanager
def mock(folder: Path, passing_to: str | None = None) -> Iterator[Contender]:
    port, onward = stack.free_port(), [passing_to] if passing_to else []
    with _listening(folder, port, [sys.executable, "-m", "scripts.speed.mock_upstream", str(port), *onward]) as made:
        yield made


@contextmanager
def _serve(bench: Bench, options: Sequence[str | Path], environment: Mapping[str, str]) -> Iterator[Contender]:
    port, keys = stack.free_port(), {"SIGNALBOX_API_KEYS": KEY, "SIGNALBOX_UPSTREAM_API_KEY": KEY[::-1]}
    command = [sys.executable, "-m", "signalbox", "serve", "--manifest", bench.manifest, "--upstream", bench.upstream]
    with _listening(bench.folder, port, [*command, "--port", str(port), *options], {**environment, **keys}) as made:
        yield made


def _certificates_in(data: Path) -> Callable[[], float]:
    return lambda: sum(isinstance(record, Certificate) for record in audit.read(data))


@contextmanager
def signalbox(bench: Bench) -> Iterator[Contender]:
    data = bench.folder / "gateway-data"
    with _serve(bench, ["--state", bench.state, "--data", data], {}) as made:
        made.certificates = _certificates_in(data)
        yield made


@contextmanager
def signalbox_over_kafka(bench: Bench) -> Iterator[Contender]:
    with (
        stack.running() as services,
        Namespace(services.environment, bench.folder, bench.manifest.read_text(), shards=1) as space,
    ):
        worker = space.start("--state", bench.state).ready()
        with _serve(bench, ["--kafka"], space.environment) as made:
            made.processes.append(worker)
            made.certificates = lambda: worker.metric("signalbox_decisions_total")
            yield made


@contextmanager
def portkey(bench: Bench) -> Iterator[Contender]:
    port, preload = stack.free_port(), bench.folder / "loopback.cjs"
    preload.write_text(_ON_LOOPBACK)
    prefix = stack.CACHE / "node" / "portkey"
    options = ["--silent", "--ignore-scripts", "--legacy-peer-deps", "--prefix", str(prefix)]
    subprocess.run([stack.program("npm"), "install", *options, *PORTKEY], check=True)
    server = prefix / "node_modules/@portkey-ai/gateway/build/start-server.js"
    command = [stack.program("node"), "--require", preload, server, "--headless", f"--port={port}"]
    with _listening(bench.folder, port, command, {"NODE_ENV": "production"}) as made:
        made.headers |= {"x-portkey-provider": "openai", "x-portkey-custom-host": bench.upstream}
        yield made


@contextmanager
def litellm(bench: Bench, *, with_plug_in: bool = False) -> Iterator[Contender]:
    """With no database, and with its log at the level that it advises for production."""
    port, data = stack.free_port(), bench.folder / "plug-in-data"
    deployment = {"model": "openai/mock", "api_base": bench.upstream, "api_key": KEY[::-1]}
    names = Manifest.load(bench.manifest).names if with_plug_in else ["auto"]
    config = {
        "model_list": [{"model_name": name, "litellm_params": dict(deployment)} for name in names],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"callbacks": ["signalbox.litellm.router"] if with_plug_in else []},
    }
    ours = {"SIGNALBOX_MANIFEST": str(bench.manifest), "SIGNALBOX_STATE": str(bench.state), "SIGNALBOX_DATA": str(data)}
    environment = litellm_proxy.ENVIRONMENT | ours | {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    environment |= {
        "AIOHTTP_CONNECTOR_LIMIT": "2000",
        "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "2000",
    }  # or only 500 streams
    with _listening(bench.folder, port, litellm_proxy.command(config, bench.folder, port), environment) as made:
        made.certificates = _certificates_in(data) if with_plug_in else None
        yield made
