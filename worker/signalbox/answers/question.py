"""What a request asked for, as far as an answer can be held against it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from signalbox.answers.messages import Json
from signalbox.answers.wording import excerpt, numbers_in, words_in
from signalbox.core.features.body import Body
from signalbox.core.features.reading import read
from signalbox_schemas.content import Content

MAX_TOOLS = 1024
"""Above any provider's limit."""


class Question:
    """Make one for a request, and use it for each of its answers.

    `body` is the request as OpenAI's chat or Responses API or Anthropic's takes it. `ask` is the latest thing that a
    person asked in it, for a caller that has found that already.
    """

    def __init__(self, body: Json, ask: str | None = None) -> None:
        self._body = body
        self.ask = read(Content(body=body)).ask if ask is None else ask
        said = excerpt(self.ask)
        self.words, self.numbers = frozenset(words_in(said)), frozenset(numbers_in(said))

    @classmethod
    def of(cls, content: Content) -> "Question":
        """From a request or a row of history."""
        body = {"tools": content.tools, "max_tokens": content.max_tokens} | (content.body or {})
        return cls(body, read(content).ask)

    @property
    def max_tokens(self) -> int | None:
        return Body(self._body).max_tokens

    @cached_property
    def tools(self) -> dict[str, Json]:
        """Each tool's declaration, by its name."""
        return {tool["name"]: tool for tool in self._declarations() if isinstance(tool.get("name"), str)}

    @property
    def demands_call(self) -> bool:
        match self._body.get("tool_choice"):
            case "required" | {"type": "any" | "tool" | "function"}:
                return bool(self.tools)
        return False

    @property
    def schema(self) -> Any:
        """What the answer's text must fit, or None if it need not be JSON."""
        body = self._body
        for holder in (
            body.get("response_format"),
            body.get("output_format"),
            body.get("text"),
            body.get("output_config"),
        ):
            match holder.get("format", holder) if isinstance(holder, dict) else None:
                case {"json_schema": {"schema": schema}} | {"schema": schema}:
                    return schema
                case {"type": "json_object" | "json_schema"}:
                    return {}
        return None

    def _declarations(self) -> Iterator[Json]:
        tools = self._body.get("tools")
        for tool in tools[:MAX_TOOLS] if isinstance(tools, list) else ():
            match tool:
                case {"function": dict(declared)} | {"custom": dict(declared)} | dict(declared):
                    yield declared
