"""Gateways side by side, on one mock upstream. The load, the gateway and the mock all share the machine.

Each gets the same requests, over the same number of connections. "Added" is its median less the mock's own.
"""

import asyncio
import json
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import uvloop

from scripts import stack
from scripts.speed import contenders
from scripts.speed.contenders import Bench, Contender
from scripts.speed.mock_upstream import HOLD
from scripts.speed.workload import Workload
from signalbox import Manifest, Router

CONNECTIONS, OPEN_STREAMS, PAYLOAD_BYTES = 32, 1000, 10**6
TIMED_STREAMS, CHUNKS = 20, 200
HEADER = [
    "requests a second", "p50 ms", "p99 ms", "CPU µs a request", "ms added to a lone request", "ms added to 1 MB",
    "CPU ms for 1 MB", "ms added to a chunk", "CPU µs a chunk", "MB with 1,000 streams",
]  # fmt: skip
_PARENT, _CPU_TICKS, _RESIDENT_PAGES = 1, slice(11, 15), 21
_SENT_AT = re.compile(rb'"at (\d+) ')


class Load(NamedTuple):
    requests: int
    seconds: float
    p50_ms: float
    p99_ms: float
    cpu_s: float  # for each request


class Results(NamedTuple):
    busy: Load
    lone: Load
    large: Load
    chunk_ms: float
    chunk_cpu_s: float
    streams_mb: float


def side_by_side(history: Path | None) -> Iterator[list[str]]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 2**16), most_files))
    with tempfile.TemporaryDirectory() as name, contenders.mock(folder := Path(name)) as mock:
        bench = _prepare(folder, mock.url, Workload(history=history))
        cases: dict[str, Callable[[], AbstractContextManager[Contender]]] = {
            "the mock, called directly": partial(nullcontext, mock),
            "aiohttp pass-through": partial(contenders.mock, folder, mock.url),
            "Signalbox": partial(contenders.signalbox, bench),
            "Portkey": partial(contenders.portkey, bench),
            "Signalbox, `--kafka`": partial(contenders.signalbox_over_kafka, bench),
            "LiteLLM": partial(contenders.litellm, bench),
            "LiteLLM with the plug-in": partial(contenders.litellm, bench, with_plug_in=True),
        }
        direct = None
        for title, start in cases.items():
            with start() as contender:
                results = measure(contender, folder)
            direct = direct or results
            yield [title, *_cells(results, direct)]


def measure(contender: Contender, folder: Path) -> Results:
    """It raises if a request fails, or if Signalbox answers one without a certificate."""
    warm_up = _wrk(contender, folder / "short", CONNECTIONS, seconds=4)
    busy = _wrk(contender, folder / "short", CONNECTIONS, seconds=7)
    time.sleep(2 * busy.p99_ms / 1000)  # for the requests that were still open
    lone = _wrk(contender, folder / "short", 1, seconds=2)
    large = _wrk(contender, folder / "large", 1, seconds=2)
    chunk_ms, chunk_cpu_s, streams_mb = uvloop.run(_streams(contender))
    answered = sum(load.requests for load in (warm_up, busy, lone, large))
    if contender.certificates and (written := contender.certificates()) < answered:
        raise RuntimeError(f"{answered} requests were answered, and only {written:.0f} certificates were written")
    return Results(busy=busy, lone=lone, large=large, chunk_ms=chunk_ms, chunk_cpu_s=chunk_cpu_s, streams_mb=streams_mb)


def _cells(own: Results, direct: Results) -> list[str]:
    return [
        f"{own.busy.requests / own.busy.seconds:,.0f}",
        f"{own.busy.p50_ms:.1f}",
        f"{own.busy.p99_ms:.1f}",
        f"{1e6 * own.busy.cpu_s:,.0f}",
        f"{own.lone.p50_ms - direct.lone.p50_ms:.2f}",
        f"{own.large.p50_ms - direct.large.p50_ms:.1f}",
        f"{1e3 * own.large.cpu_s:.1f}",
        f"{own.chunk_ms - direct.chunk_ms:.2f}",
        f"{1e6 * own.chunk_cpu_s:,.0f}",
        f"{own.streams_mb:.0f}",
    ]


def _prepare(folder: Path, upstream: str, load: Workload) -> Bench:
    bench = Bench(folder=folder, upstream=upstream, manifest=folder / "signalbox.toml", state=folder / "state")
    models = {name: prices | {"capabilities": ["tools"]} for name, prices in load.prices.items()}
    bench.manifest.write_text(Manifest.from_mapping({"models": models}).text)
    Router.from_manifest(bench.manifest).fit(load.history(2000)).save(bench.state)
    bodies = {
        "short": [{"model": "auto", "messages": [{"role": "user", "content": text}]} for text in load.prompts],
        "large": [_agent_payload(load.prompts, start) for start in range(8)],
    }
    for name, each in bodies.items():
        (folder / name).write_text("".join(json.dumps(body) + "\n" for body in each))
    return bench


def _agent_payload(texts: list[str], start: int) -> dict[str, Any]:
    """A system prompt, 20 tools, and a task followed by as many tool calls as make it 1 MB."""
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools = [
        {"type": "function", "function": {"name": f"tool_{n}", "description": texts[n], "parameters": schema}}
        for n in range(20)
    ]
    messages: list[Any] = [
        {"role": "system", "content": "\n".join(texts[:15])},
        {"role": "user", "content": texts[start]},
    ]
    size = len(json.dumps([tools, messages]))
    while size < PAYLOAD_BYTES:
        number = start + len(messages)
        call = {
            "id": f"call_{number}",
            "type": "function",
            "function": {"name": "tool_0", "arguments": '{"path": "a"}'},
        }
        result = "\n".join(texts[(3 * number + line) % len(texts)] for line in range(6))
        turn = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]
        messages += turn
        size += len(json.dumps(turn))
    return {"model": "auto", "tools": tools, "messages": messages}


def _wrk(contender: Contender, bodies: Path, connections: int, seconds: int) -> Load:
    headers = [f"--header={name}: {value}" for name, value in contender.headers.items()]
    options = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout=60", f"-s{Path(__file__).with_name('bodies.lua')}"]
    cpu_before = _cpu_s(contender)
    command = [stack.program("wrk"), *options, *headers, f"{contender.url}/chat/completions", "--", str(bodies)]
    told = json.loads(subprocess.check_output(command).splitlines()[-1])
    if told.pop("failures"):
        raise RuntimeError(f"some requests failed:\n{contender.processes[0].log.read_text()[-2000:]}")
    return Load(**told, cpu_s=(_cpu_s(contender) - cpu_before) / max(told["requests"], 1))


async def _streams(contender: Contender) -> tuple[float, float, float]:
    """A lone stream's median delay in ms, the CPU seconds for a chunk among many, and the MB with many held open."""
    pool = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=pool, headers=contender.headers, raise_for_status=True) as session:

        def post(prompt: str, chunks: int) -> Any:
            body = {
                "model": "auto",
                "stream": True,
                "max_tokens": chunks,
                "messages": [{"role": "user", "content": prompt}],
            }
            return session.post(f"{contender.url}/chat/completions", json=body)

        async def delays_ms() -> list[float]:
            async with post("Count.", CHUNKS) as reply:
                found = (_SENT_AT.search(line) async for line in reply.content)
                return [(time.monotonic_ns() - int(sent[1])) / 1e6 async for sent in found if sent]

        delay_ms, cpu_before = statistics.median(await delays_ms()), _cpu_s(contender)
        chunks = sum(map(len, await asyncio.gather(*(delays_ms() for _ in range(TIMED_STREAMS)))))
        chunk_cpu_s = (_cpu_s(contender) - cpu_before) / chunks

        async with AsyncExitStack() as held:
            opening = asyncio.Semaphore(CONNECTIONS)

            async def hold() -> None:
                async with opening:
                    reply = await held.enter_async_context(post(HOLD, 2))
                    await reply.content.readuntil(b'"at ')

            await asyncio.gather(*(hold() for _ in range(OPEN_STREAMS)))
            return delay_ms, chunk_cpu_s, _resident_mb(contender)


def _cpu_s(contender: Contender) -> float:
    """It counts the processes that a gateway has started too, whether or not they have ended."""
    family = [fields for process in contender.processes for fields in _family_of(process.pid)]
    return sum(int(ticks) for fields in family for ticks in fields[_CPU_TICKS]) / os.sysconf("SC_CLK_TCK")


def _resident_mb(contender: Contender) -> float:
    pages = sum(int(fields[_RESIDENT_PAGES]) for fields in _family_of(contender.processes[0].pid))
    return pages * resource.getpagesize() / 2**20


def _family_of(pid: int) -> list[list[str]]:
    """The fields of /proc/PID/stat that follow the name, for a process and for each of its descendants."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            stats[path.name] = (path / "stat").read_text().rpartition(")")[2].split()
    family = [str(pid)]
    for member in family:
        family += [other for other, fields in stats.items() if fields[_PARENT] == member]
    return [stats[member] for member in family]
