"""OpenAI's Responses API."""

import json
import re

from signalbox.gateway.apis import marks
from signalbox.gateway.apis.answer import Answer, Json, Usage, at, count, error_in, objects
from signalbox.gateway.apis.dialect import Dialect, openai_error
from signalbox.gateway.errors import GatewayError

_ENDED = ("completed", "incomplete")


class Responses(Dialect):
    name, path, turns_field = "responses", "/responses", "input"
    notable = re.compile(rb'"(?:error"|response\.(?:completed|incomplete|failed|[a-z_.]+\.done)")')

    def read_whole(self, body: Json, answer: Answer) -> None:
        status = body.get("status") or "completed"
        self._read_response(body, status, answer)
        answer.is_whole = status in _ENDED and isinstance(body.get("output"), list)

    def read_event(self, event: Json, answer: Answer) -> None:
        kind, response = str(event.get("type")), event.get("response")
        if kind == "error":
            answer.error = answer.error or event
        elif isinstance(response, dict):
            status = kind.removeprefix("response.")
            self._read_response(response, status, answer)
            answer.is_whole = status in _ENDED
        else:
            answer.marks += marks.marks_in(event)

    def has_content(self, event: Json) -> bool:
        # A tool that the provider has begun to run counts too, since another model would run it again.
        return bool(event.get("delta")) or "_call." in str(event.get("type"))

    def error_body(self, error: GatewayError) -> Json:
        return openai_error(error)

    def error_event(self, error: GatewayError) -> bytes:
        # The API documents the fields at the top, and the SDK raises only on those under "error".
        event = {"type": "error", "code": error.code, "message": error.message, "param": None} | openai_error(error)
        return b"event: error\ndata: %b\n\n" % json.dumps(event).encode()

    @staticmethod
    def _read_response(response: Json, status: str, answer: Answer) -> None:
        if isinstance(response.get("id"), str):
            answer.marks.append(response["id"])
        output = objects(response.get("output"))
        answer.marks += marks.marks_in(output)
        if input_tokens := count(response, "usage", "input_tokens"):
            answer.usage = Usage(
                input_tokens=input_tokens,
                output_tokens=count(response, "usage", "output_tokens"),
                cached_input_tokens=count(response, "usage", "input_tokens_details", "cached_tokens"),
                cache_write_tokens=count(response, "usage", "input_tokens_details", "cache_write_tokens"),
            )
        if status == "failed":
            answer.error = error_in(response) or {"message": ""}
        elif status in _ENDED:
            ending = str(at(response, "incomplete_details", "reason") or status)
            answer.endings.append(ending)
            kinds = [part.get("type") for item in output for part in objects(item.get("content"))]
            answer.is_refusal = ending == "content_filter" or "refusal" in kinds
