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
        if self.messages is not None:
            if nests_too_deep(self.messages):
                raise ValueError(f"`messages` nests deeper than {MAX_NESTING} levels")
            if not all(isinstance(message.get("content"), str | list | None) for message in self.messages):
                raise ValueError("`content` in `messages` must be text, a list of parts, or null")
