"""The benchmark's upstream, and a bare pass-through to it. Both do as little as HTTP allows.

python -m scripts.speed.mock_upstream PORT              answers at once, or streams `max_tokens` timed chunks
python -m scripts.speed.mock_upstream PORT BASE_URL     passes each request on
"""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import aiohttp
import uvloop
from aiohttp import web

GAP_S = 0.01
"""Between chunks, which is a model that writes 100 tokens a second."""
HOLD = "Hold the line."
"""A stream with this prompt stays open after its first chunks."""

_HEAD = {"id": "chatcmpl-0123456789abcdefghijklmnopqrs", "created": 1700000000, "model": "mock"}
_USAGE = {"prompt_tokens": 170, "completion_tokens": 100, "total_tokens": 270}
_TEXT = (
    "A signal box controls the points and the signals along one stretch of a railway. Before a train may enter, the "
    "signaller asks the next box whether the line is clear, and sets the route only once it has been accepted. The "
    "levers are interlocked, so that no two of them can ever send trains toward each other. Every movement is then "
    "written in a register with its time. In this case the 9:40 must wait for 3 minutes while the goods train "
    "crosses the junction. Therefore, the answer is 9:43."
)
_CHOICE = {"index": 0, "message": {"role": "assistant", "content": _TEXT}, "finish_reason": "stop"}
_ANSWER = json.dumps(_HEAD | {"object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE}).encode()
_LONGEST_STREAM_REQUEST = 500  # A longer body is not parsed, so that the mock's own time stays small.


def _event(delta: dict[str, str], finish: str | None = None, **more: Any) -> bytes:
    choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
    return b"data: %b\n\n" % json.dumps(_HEAD | {"object": "chat.completion.chunk", "choices": choices} | more).encode()


async def _answer(http: web.BaseRequest) -> web.StreamResponse:
    data = await http.content.read()
    body = json.loads(data) if 0 < len(data) <= _LONGEST_STREAM_REQUEST else {}
    if not body.get("stream"):
        return web.Response(body=_ANSWER, content_type="application/json")
    reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await reply.prepare(http)
    await reply.write(_event({"role": "assistant", "content": ""}))
    for _ in range(body.get("max_tokens") or body["max_completion_tokens"]):
        await asyncio.sleep(GAP_S)
        await reply.write(_event({"content": f"at {time.monotonic_ns()} "}))
    if HOLD.encode() in data:
        await asyncio.Event().wait()
    await reply.write(_event({}, "stop") + _event({}, choices=[], usage=_USAGE) + b"data: [DONE]\n\n")
    return reply


async def _pass_on(session: aiohttp.ClientSession, url: str, http: web.BaseRequest) -> web.StreamResponse:
    async with session.post(url, data=await http.content.read()) as answer:
        if answer.content_length is not None:
            return web.Response(body=await answer.read(), content_type=answer.content_type)
        reply = web.StreamResponse(headers={"content-type": answer.content_type})
        await reply.prepare(http)
        async for data in answer.content.iter_any():
            await reply.write(data)
        return reply


async def main(port: str, base_url: str | None = None) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
        handle = partial(_pass_on, session, f"{base_url}/chat/completions") if base_url else _answer
        runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", int(port), backlog=4096).start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
