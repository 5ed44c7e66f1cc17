"""All that the router uses of a request's content."""

from msgspec import Struct

from signalbox_schemas.limits import FractionalTokens, Name, Names, Share, WholeTokens


class Reading(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What a request's content means for routing."""

    ask: str  # the latest thing that a person asked
    tokens: FractionalTokens  # the size of the input: estimated, unless the request gave it
    tokens_high: FractionalTokens  # an upper bound on that, for the context window
    requires: Names = ()  # capabilities, sorted
    seen_share: Share = 1.0  # how much of the input the conversation's last call held too, and so may be cached
    max_tokens: WholeTokens | None = None
    is_bound: bool = False  # It holds what only the model that wrote it can read, such as signed reasoning.
    traits: Names = ()  # labels for what surrounds the ask: the system prompt, the tools and the depth
    conversation_key: Name | None = None  # the same on each turn of a conversation; None for a prompt or a vector
    has_earlier_turn: bool = False  # A model has answered in this conversation before.
