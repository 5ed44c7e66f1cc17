"""Whether a request may be sent a second time, to another model, without doing anything twice."""

from typing import Any

from signalbox.gateway.apis import marks
from signalbox.gateway.apis.answer import Json, at, objects

# A tool is taken to run at the provider unless it is known not to. Anthropic's have a date at the end of their type.
_CALLERS_TOOLS = ("function", "custom", "bash", "text_editor", "computer", "memory", "local_shell", "apply_patch")
_SERVER_SIDE = (
    "web_search_options", "mcp_servers", "plugins", "search_parameters", "data_sources", "enable_search", "connectors",
)  # fmt: skip
_STORED = ("background", "container", "prompt", "cached_content", "cachedContent")


def why_not_twice(body: Json) -> str | None:
    """None if it may.

    >>> why_not_twice({"tools": [{"type": "web_search"}]}), why_not_twice({"previous_response_id": "resp_1"})
    ('server-side tools', 'stored state')
    >>> why_not_twice({"tools": [{"type": "function", "name": "add"}, {"name": "subtract", "input_schema": {}}]})
    """
    for fields in [body, *objects([at(body, "extra_body")])]:
        has_option = any(fields.get(name) not in (None, False, []) for name in _SERVER_SIDE)
        if has_option or not all(map(_is_run_by_the_caller, objects(fields.get("tools")))):
            return "server-side tools"
        if marks.stored_ids(fields) or any(fields.get(name) for name in _STORED):
            return "stored state"
    if any(marks.marks_in(body.get("messages") or body.get("input"))):  # Only their maker can read them.
        return "stored state"
    return None


def _is_run_by_the_caller(tool: Json) -> bool:
    kind: Any = tool.get("type")
    if kind is None:
        return "name" in tool or "function" in tool
    return str(kind).rstrip("_0123456789") in _CALLERS_TOOLS
