"""The simulated providers as an HTTP upstream. Each answers any request with one sentence that names the model."""

import json
import math
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from signalbox.gateway.apis import CHAT, MESSAGES, RESPONSES
from signalbox.gateway.apis.answer import BYTES_PER_TOKEN, Json
from signalbox.gateway.limits import MAX_BODY_BYTES

OUTPUT_TOKENS = 290
"""What each answer is billed as. It is the mean in the simulated history, so that the fitted costs stay true."""


class Reply(NamedTuple):
    id: str
    model: str
    input_tokens: int

    @property
    def text(self) -> str:
        return f"This is a simulated answer from {self.model}. No real model was called."

    @property
    def pieces(self) -> list[str]:
        first, *others = self.text.split()
        return [first, *(f" {word}" for word in others)]


@asynccontextmanager
async def running() -> AsyncIterator[str]:
    """Serve on a free loopback port, and give the base URL."""
    app = web.Application(client_max_size=2 * MAX_BODY_BYTES)
    app.add_routes(web.post(path, _answer) for path in _FORMS)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


async def _answer(http: web.Request) -> web.Response:
    data, body = await http.read(), await http.json()
    reply = Reply(id=secrets.token_hex(8), model=body["model"], input_tokens=math.ceil(len(data) / BYTES_PER_TOKEN))
    whole, events = _FORMS[http.path]
    if not body.get("stream"):
        return web.json_response(whole(reply))
    if events is _chat_events:
        lines = [*(f"data: {json.dumps(event)}" for event in events(reply)), "data: [DONE]"]
    else:
        numbered = (event | {"sequence_number": number} for number, event in enumerate(events(reply)))
        lines = [f"event: {event['type']}\ndata: {json.dumps(event)}" for event in numbered]
    return web.Response(text="".join(f"{line}\n\n" for line in lines), content_type="text/event-stream")


def _chat(reply: Reply) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", "content": reply.text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": OUTPUT_TOKENS}
    head = {"id": reply.id, "object": "chat.completion", "created": 0, "model": reply.model}
    return head | {"choices": [choice], "usage": usage | {"total_tokens": sum(usage.values())}}


def _chat_events(reply: Reply) -> Iterator[Json]:
    whole = _chat(reply) | {"object": "chat.completion.chunk"}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in reply.pieces), {}]
    for delta in deltas:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}
        yield whole | {"choices": [choice], "usage": None}
    yield whole | {"choices": []}


def _response(reply: Reply) -> Json:
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    item = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {"input_tokens": reply.input_tokens, "output_tokens": OUTPUT_TOKENS}
    head = {"id": f"resp_{reply.id}", "object": "response", "created_at": 0, "model": reply.model}
    return head | {"status": "completed", "output": [item], "usage": usage | {"total_tokens": sum(usage.values())}}


def _response_events(reply: Reply) -> Iterator[Json]:
    whole = _response(reply)
    [item] = whole["output"]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}}
    yield {"type": "response.content_part.added", "part": item["content"][0] | {"text": ""}} | place
    for piece in reply.pieces:
        yield {"type": "response.output_text.delta", "delta": piece, "logprobs": []} | place
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": whole}


def _message(reply: Reply) -> Json:
    usage = {"input_tokens": reply.input_tokens, "output_tokens": OUTPUT_TOKENS}
    head = {"id": f"msg_{reply.id}", "type": "message", "role": "assistant", "model": reply.model}
    return head | {"content": [{"type": "text", "text": reply.text}], "stop_reason": "end_turn", "usage": usage}


def _message_events(reply: Reply) -> Iterator[Json]:
    whole = _message(reply)
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for piece in reply.pieces:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": whole["usage"]}
    yield {"type": "message_stop"}


_FORMS = {
    f"/v1{CHAT.path}": (_chat, _chat_events),
    f"/v1{RESPONSES.path}": (_response, _response_events),
    f"/v1{MESSAGES.path}": (_message, _message_events),
}
