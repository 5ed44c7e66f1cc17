"""A local provider of all three APIs, which misbehaves as a test tells it to."""

import asyncio
import json
import threading
from collections import deque
from dataclasses import dataclass

from aiohttp import web

WORDS = ["你好", ", signal ", "box 🚂"]
TEXT = "".join(WORDS)
# 1,000 tokens go in, of which 600 are read from the cache and 100 are written to it, and 50 come out.
TOKENS = {"input_tokens": 1000, "cached_input_tokens": 600, "cache_write_tokens": 100, "output_tokens": 50}
_DETAILS = {"cached_tokens": 600, "cache_write_tokens": 100}
CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050, "prompt_tokens_details": _DETAILS}
RESPONSES_USAGE = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050, "input_tokens_details": _DETAILS}
MESSAGES_INPUT = {"input_tokens": 300, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 100}


@dataclass
class Received:
    """One call that reached the provider."""

    http: web.BaseRequest
    data: bytes
    body: dict
    number: int
    is_over: bool = False
    was_cancelled: bool = False

    @property
    def api(self):
        return {"completions": "chat"}.get(name := self.http.path.rpartition("/")[2], name)

    @property
    def model(self):
        return self.body["model"]

    @property
    def mark(self):
        """The signature, the encrypted reasoning or the response's id in this call's answer."""
        return f"{self.model}/{self.number}=="


def chunk(delta=None, finish=None, **more):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return {"id": "c1", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": choices} | more


def whole(call):
    if call.api == "chat":
        choice = {"index": 0, "message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}
        return {"id": "c1", "object": "chat.completion", "model": call.model, "choices": [choice], "usage": CHAT_USAGE}
    if call.api == "responses":
        reasoning = {"type": "reasoning", "id": f"rs_{call.number}", "summary": [], "encrypted_content": call.mark}
        part = {"type": "output_text", "text": TEXT, "annotations": []}
        message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [part]}
        head = {"id": f"resp_{call.mark}", "object": "response", "model": call.model, "error": None}
        return head | {"status": "completed", "output": [message, reasoning], "usage": RESPONSES_USAGE}
    content = [{"type": "thinking", "thinking": "", "signature": call.mark}, {"type": "text", "text": TEXT}]
    head = {"id": "m1", "type": "message", "role": "assistant", "model": call.model}
    return head | {"content": content, "stop_reason": "end_turn", "usage": MESSAGES_INPUT | {"output_tokens": 50}}


def events(call):
    """The opening events, those with content, and the closing ones."""
    answer = whole(call)
    if call.api == "chat":
        usage = (
            [chunk(choices=[], usage=CHAT_USAGE)] if call.body.get("stream_options", {}).get("include_usage") else []
        )
        pieces = [chunk({"content": word}) for word in WORDS]
        return [chunk({"role": "assistant", "content": ""})], pieces, [chunk(finish="stop"), *usage, "[DONE]"]
    if call.api == "responses":
        place, message = {"item_id": "m1", "output_index": 0, "content_index": 0}, answer["output"][0]
        opening = [
            {"type": "response.created", "response": answer | {"status": "in_progress", "output": [], "usage": None}},
            {"type": "response.output_item.added", "output_index": 0, "item": message | {"content": []}},
            {"type": "response.content_part.added", "part": message["content"][0] | {"text": ""}} | place,
        ]
        pieces = [{"type": "response.output_text.delta", "delta": word, "logprobs": []} | place for word in WORDS]
        return opening, pieces, [{"type": "response.completed", "response": answer}]
    started = answer | {"content": [], "stop_reason": None, "usage": MESSAGES_INPUT | {"output_tokens": 1}}
    opening = [
        {"type": "message_start", "message": started},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "ping"},
    ]
    pieces = [{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}} for w in WORDS]
    closing = [
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": answer["content"][0] | {"signature": ""}},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "signature_delta", "signature": call.mark}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}},
        {"type": "message_stop"},
    ]
    return opening, pieces, closing


def framed(items, newline="\n", space=" "):
    lines = []
    for item in items:
        if "type" in item:
            lines.append(f"event:{space}{item['type']}")
        lines += [f"data:{space}{item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)}", ""]
    return "".join(line + newline for line in lines).encode()


def all_events(call):
    return [event for part in events(call) for event in part]


async def streaming(call, *pieces):
    reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await reply.prepare(call.http)
    for piece in pieces:
        await reply.write(piece)
        await asyncio.sleep(0)
    return reply


async def answers(call):
    if call.body.get("stream"):
        return await streaming(call, *(framed([event]) for event in all_events(call)))
    return web.json_response(whole(call))


def fails(status, message="It failed.", headers=None, **error):
    async def behave(call):
        return web.json_response({"error": {"message": message} | error}, status=status, headers=headers)

    return behave


def sends(body, **options):
    async def behave(call):
        return web.Response(body=body, **{"content_type": "application/json"} | options)

    return behave


def stops(after, how):
    """Streams the opening, and the content too if `after` is "content". Then it ends in one of four ways."""

    async def behave(call):
        opening, content, _ = events(call)
        reply = await streaming(call, framed(opening + content * (after == "content")))
        if how == "error":
            error = {"type": "overloaded_error", "message": "Overloaded"}
            failed = {"type": "response.failed", "response": whole(call) | {"error": error, "usage": None}}
            by_api = {"chat": {"error": error}, "responses": failed, "messages": {"type": "error", "error": error}}
            await reply.write(framed([by_api[call.api]]))
        elif how == "reset":
            await reply.write(b'data: {"cut')
            await asyncio.sleep(0.05)
            call.http.transport.abort()
        elif how == "silence":
            await asyncio.Event().wait()
        return reply

    return behave


async def hangs(call):
    await asyncio.Event().wait()


class Provider:
    """Each call gets the next behaviour in `script`, or `otherwise` once that is empty."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._count = 0
        self.reset()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def reset(self):
        self.calls, self.script, self.otherwise = [], deque(), answers

    def will(self, *behaviours):
        self.script += behaviours

    @property
    def models(self):
        return [call.model for call in self.calls]

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, http):
        data = await http.content.read()
        self._count += 1
        self.calls.append(call := Received(http, data, json.loads(data), self._count))
        try:
            return await (self.script.popleft() if self.script else self.otherwise)(call)
        except (asyncio.CancelledError, ConnectionError):
            call.was_cancelled = True
            raise asyncio.CancelledError from None
        finally:
            call.is_over = True
