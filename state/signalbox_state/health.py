"""Which models are out, and which have just failed. `signalbox.core.outages` is the only writer."""

from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from signalbox_state.table import Table

EVERYONE = ""
"""In a key, in place of a tenant."""

OutageKey = tuple[str, str]
"""The tenant that must wait, and the model."""


class Outage(Struct, frozen=True, gc=False):
    """A model is out from `since` to `until`, and then on probation unless it was `cleared`.

    Shards merge theirs with `|`, which gives the same result in any order.
    """

    since: float = 0.0
    until: float = 0.0
    cooldown_s: float = 0.0
    cleared: float = 0.0
    lifted: float = 0.0  # when an operator last lifted it, which voids all that did not know of that

    @property
    def is_open(self) -> bool:
        return self.cleared < self.until

    def __or__(self, other: "Outage") -> "Outage":
        latest = max(self, other, key=lambda outage: (outage.lifted, outage.until, outage.cooldown_s, outage.since))
        return replace(latest, cleared=max(self.cleared, other.cleared)) if self.lifted == other.lifted else latest


class Streak(Struct, frozen=True, gc=False):
    """A model's failures since the last success of a later call."""

    calls: tuple[int, ...]  # the serial numbers of the last few requests that failed
    ts: float  # of the last failure
    overlapped: bool = False  # whether an earlier call has succeeded meanwhile


@dataclass
class Health:
    outages: Table[OutageKey, Outage] = field(default_factory=Table)
    streaks: dict[str, Streak] = field(default_factory=dict)
