"""What has been spent and called. `signalbox.core.budget` is the only writer."""

from dataclasses import dataclass, field

from msgspec import Struct

from signalbox_schemas.events import Status
from signalbox_state.table import Table

AccountKey = tuple[float, str]
"""The start of the period, and the tenant: `EVERYONE` for the whole namespace."""


class Attempt(Struct, array_like=True, gc=False):
    """All that signals have said about one call of a model."""

    number: int
    model: str
    status: Status | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    cached_tokens: float | None = None
    written_tokens: float | None = None
    reported_usd: float | None = None
    is_timed: bool = False
    votes: int = 0
    vote_sum: float = 0.0
    billed_usd: float = 0.0  # These two are what the ledger holds for it.
    reserved_usd: float = 0.0  # below 0 if its request is unknown, and it has freed a forgotten one's
    is_closed: bool = False  # Its bill was charged but the amount was not kept, so no later report can correct it.
    terms: bytes = b""  # of its answer, a byte each


class Account(Struct, array_like=True, gc=False):
    """One shard's part of one cap, for one period. Shares are fractions of the cap, and only ever grow."""

    used_usd: float = 0.0  # billed or reserved
    refused_usd: float = 0.0  # the least that the requests which it turned away would have needed
    given: dict[int, float] = {}  # by shard
    received: dict[int, float] = {}
    forgotten_usd: float = 0.0  # what is still reserved for requests that have left the window
    forgotten: int = 0  # how many they are


class Statement(Struct, frozen=True, array_like=True, gc=False):
    """What a shard tells the others about an account that is running short, or whose share has moved."""

    room_usd: float
    demand_usd: float
    given: dict[int, float]
    received: dict[int, float]
    wanted_usd: float = 0.0  # the room that its waiting requests need
    version: int = 0  # of the first part that said this, so that the others answer only what is new


class Rate(Struct, gc=False):
    """The calls that count against a model's limits for a minute, in groups that expire together."""

    requests: int = 0
    tokens: int = 0
    groups: list[tuple[float, int, int]] = []  # when each expires, its requests and its tokens


@dataclass
class Books:
    accounts: Table[AccountKey, Account] = field(default_factory=Table)
    attempts: Table[str, bytes] = field(default_factory=Table)  # by request, as msgpack, which halves their memory
    rates: dict[str, Rate] = field(default_factory=dict)
    statements: dict[AccountKey, Statement] = field(default_factory=dict)  # as last told; replaced whole
    statements_heard: dict[int, int] = field(
        default_factory=dict
    )  # by shard, the version of the last that were answered
