"""Limits on what comes in, and the field types that enforce them. A bound on a float also shuts out NaN."""

from typing import Annotated, Any

from msgspec import Meta

MAX_EVENT_BYTES = 8 * 2**20
MAX_METADATA_BYTES = 16 * 2**10
MAX_NESTING = 128
MAX_FEATURES = 8192
MAX_ENTRIES = 256
MAX_MODELS = 256
MAX_ATTEMPTS = 64
MAX_LISTED_TENANTS = 16_384
MAX_FUTURE_S = 3600.0

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_ENTRIES)]
Number = Annotated[float, Meta(ge=-1e30, le=1e30)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Positive = Annotated[float, Meta(ge=1e-30, le=1e30)]
Share = Annotated[float, Meta(ge=0, le=1)]
WholeTokens = Annotated[int, Meta(ge=0, le=2**53)]
FractionalTokens = Annotated[float, Meta(ge=0, le=2**53)]
Tokens = WholeTokens | FractionalTokens  # pandas writes 212.0
Count = Annotated[int, Meta(ge=1, le=10**9)]
Time = Annotated[float, Meta(ge=0, le=1e11, description="Unix seconds")]
Vector = Annotated[list[Number], Meta(min_length=1, max_length=MAX_FEATURES)]
_CONTAINERS = (dict, list, tuple)


def nests_too_deep(value: Any, allowed: int = MAX_NESTING) -> bool:
    """Whether lists and mappings go more than `allowed` levels down."""
    if not isinstance(value, _CONTAINERS):
        return False
    level = {id(value): value}  # Keyed by identity, so that a list that holds itself twice does not double each level.
    for _ in range(allowed):
        nodes, level = level.values(), {}
        for node in nodes:
            for child in node.values() if isinstance(node, dict) else node:
                if type(child) is not str and isinstance(child, _CONTAINERS):
                    level[id(child)] = child
        if not level:
            return False
    return True
