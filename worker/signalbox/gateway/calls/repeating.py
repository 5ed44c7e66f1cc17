"""Whether a request may be sent a second time, to another model, without doing anything twice."""

from signalbox.core.features.server_side import has_server_tools
from signalbox.gateway.apis import marks
from signalbox.gateway.apis.answer import Json, at, objects

_STORED = ("background", "container", "prompt", "cached_content", "cachedContent")


def why_not_twice(body: Json) -> str | None:
    """None if it may.

    >>> why_not_twice({"tools": [{"type": "web_search"}]}), why_not_twice({"previous_response_id": "resp_1"})
    ('server-side tools', 'stored state')
    >>> why_not_twice({"tools": [{"type": "function", "name": "add"}, {"name": "subtract", "input_schema": {}}]})
    """
    if has_server_tools(body):
        return "server-side tools"
    for fields in [body, *objects([at(body, "extra_body")])]:
        if marks.stored_ids(fields) or any(fields.get(name) for name in _STORED):
            return "stored state"
    if any(marks.marks_in(body.get("messages") or body.get("input"))):  # Only their maker can read them.
        return "stored state"
    return None
