"""What a request asks of a model."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from signalbox_schemas.limits import MAX_NESTING, Name, Tokens, Vector, nests_too_deep


class Content(Struct, kw_only=True, omit_defaults=True, gc=False):
    """What is to be answered: exactly one of `prompt`, `messages`, `body` and `features`."""

    prompt: str | None = None
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)] | None = None
    body: dict[str, Any] | None = None
    features: Vector | None = None
    tools: list[dict[str, Any]] | None = None
    max_tokens: Tokens | None = None
    task: Name | None = None
    input_tokens: Tokens | None = None

    def __post_init__(self) -> None:
        if (self.prompt is None) + (self.messages is None) + (self.body is None) + (self.features is None) != 3:
            raise ValueError("give exactly one of `prompt`, `messages`, `body` and `features`")
        if self.messages is None and self.body is None and self.tools is None:
            return
        for name in "messages", "body", "tools":
            if nests_too_deep(getattr(self, name)):
                raise ValueError(f"`{name}` nests deeper than {MAX_NESTING} levels")
        for message in self.messages if isinstance(self.messages, list) else ():
            # A message that is still an SDK's object is checked once `codec.validate` has made it a mapping.
            if isinstance(message, dict) and isinstance(message.get("content"), int | float | bytes | dict):
                raise ValueError("`content` in `messages` must be text, a list of parts, or null")
