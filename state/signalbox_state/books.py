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
    reserved_usd: float = 0.0
    is_closed: bool = False  # Its bill was charged but the amount was not kept, so no later report can correct it.
    terms: bytes = b""  # of its answer, a byte each


class Past(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What has been charged under an id that is not in the window, and what it takes to correct that."""

    tenant: str | None  # These two say where it was charged.
    ts: float
    attempts: bytes = b""  # packed, as in `Books.attempts`
    is_stray: bool = False  # Only signals have named this id, so the rest is blank.
    input_tokens: float = 0.0
    output_tokens: float = 0.0  # as predicted
    model: str | None = None  # These two are the decision's choice and reservation, if no signal had come by then.
    reserved_usd: float = 0.0


class Page(Struct, frozen=True, array_like=True, gc=False):
    """Some of the archive's entries."""

    hashes: bytes  # XXH32 of each id
    body: bytes  # a `Past` for each id, as msgpack in a zstd frame
    has_strays: bool  # when it was first written


class Account(Struct, array_like=True, gc=False):
    """One shard's part of one cap, for one period. Shares are fractions of the cap, and only ever grow."""

    used_usd: float = 0.0  # billed or reserved
    refused_usd: float = 0.0  # the least that the requests which it turned away would have needed
    given: dict[int, float] = {}  # by shard
    received: dict[int, float] = {}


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
    pages: Table[int, Page] = field(default_factory=Table)  # the archive, by number, oldest first
    revised: Table[str, Past] = field(default_factory=Table)  # its entries that are still to be written to pages
    rates: dict[str, Rate] = field(default_factory=dict)
    statements: dict[AccountKey, Statement] = field(default_factory=dict)  # as last told; replaced whole
    statements_heard: dict[int, int] = field(default_factory=dict)  # by shard, the version last answered
