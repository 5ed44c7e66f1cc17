"""Whether a request has tools that the provider runs itself, so that sending it again would do their work again."""

from typing import Any

# A tool is taken to run at the provider unless it is known not to. Anthropic's have a date at the end of their type.
_CALLERS_TOOLS = ("function", "custom", "bash", "text_editor", "computer", "memory", "local_shell", "apply_patch")
_CALLERS_KEYS = ("name", "function", "functionDeclarations", "function_declarations")
_OPTIONS = (
    "web_search_options", "mcp_servers", "plugins", "search_parameters", "data_sources", "enable_search", "connectors",
)  # fmt: skip


def has_server_tools(body: dict[str, Any]) -> bool:
    """
    >>> has_server_tools({"tools": [{"type": "web_search"}]}), has_server_tools({"tools": [{"name": "add"}]})
    (True, False)
    """
    for fields in body, body.get("extra_body"):
        if isinstance(fields, dict):
            tools = fields["tools"] if isinstance(fields.get("tools"), list) else []
            has_option = any(fields.get(name) not in (None, False, []) for name in _OPTIONS)
            if has_option or not all(_is_run_by_the_caller(tool) for tool in tools if isinstance(tool, dict)):
                return True
    return False


def _is_run_by_the_caller(tool: dict[str, Any]) -> bool:
    if (kind := tool.get("type")) is None:
        return any(key in tool for key in _CALLERS_KEYS)
    return str(kind).rstrip("_0123456789") in _CALLERS_TOOLS
