"""One unstreamed call that no caller waits for: a judge's, or a survey's. It is reported to no one."""

import json
import time

from msgspec import Struct

from signalbox.answers import message_in
from signalbox.gateway import sending
from signalbox.gateway.apis import CHAT, DIALECTS, MESSAGES, Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls import faults, redaction
from signalbox.gateway.calls.adapting import Changes
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.calls.payload import Payload
from signalbox.gateway.upstreams import Upstream


class Posed(Struct, kw_only=True):
    """A request's body, less its `model`, and the API that it is written for."""

    dialect: Dialect
    body: Json


async def ask(
    sender: sending.Sender, upstream: Upstream, posed: Posed, changes: Changes, attempt: Attempt
) -> Json | None:
    """The assistant's message, or None with the reason in `attempt.fault`. Its usage and time are noted too."""
    dialect, name = posed.dialect, upstream.name or attempt.model
    payload, _ = Payload.parse(json.dumps(posed.body | {"model": name}).encode(), None)
    headers = sending.headers_for({}, dialect.path, upstream.key, is_callers_key=False)
    started = time.monotonic()
    try:
        async with await sender.post(upstream, dialect.path, {}, headers, payload.for_model(name, changes)) as reply:
            data = await sender.read_whole(reply, started)
    except sending.FAILURES as error:
        attempt.fault = sending.fault_of(error)
        return None
    finally:
        attempt.latency_s = time.monotonic() - started
    if reply.status != 200:
        data = redaction.from_error(data, [upstream.key])
        attempt.fault = faults.of_reply(reply.status, reply.headers, data, time.time(), is_callers_key=False)
        return None
    data = redaction.from_answer(data, upstream.key)
    attempt.answer = dialect.read(data)
    message = message_in(attempt.answer.body)
    if attempt.answer.error is not None:
        attempt.fault = faults.of_error(attempt.answer.error)
    elif message is None or not attempt.answer.is_whole:
        attempt.fault = Fault(cause=Cause.BROKEN, message="Its reply holds no whole answer", http_status=200)
    return None if attempt.fault else message


def posed_for(upstream: Upstream, chat: Json) -> Posed:
    """A chat request of plain text, which may have a JSON schema, in the first API that the upstream speaks."""
    dialect = next(dialect for name, dialect in DIALECTS.items() if name in upstream.apis)
    if dialect is CHAT:
        return Posed(dialect=CHAT, body=chat)
    body, turns = dict(chat), chat["messages"]
    shape = body.pop("response_format", {}).get("json_schema")
    if dialect is MESSAGES:
        if shape is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": shape["schema"]}}
        body["messages"] = [turn for turn in turns if turn["role"] != "system"]
        if system := [turn["content"] for turn in turns if turn["role"] == "system"]:
            body["system"] = "\n\n".join(system)
    else:
        new_names = {"messages": "input", "max_tokens": "max_output_tokens"}
        body = {new_names.get(name, name): value for name, value in body.items()}
        if shape is not None:
            body["text"] = {"format": {"type": "json_schema"} | shape}
    return Posed(dialect=dialect, body=body)
