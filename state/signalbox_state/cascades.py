"""Where each checked request stands. `signalbox.core.cascades` is the only writer."""

from msgspec import Struct

from signalbox_schemas.events import NextStep
from signalbox_schemas.records import Constraints


class Offer(Struct, frozen=True, array_like=True, gc=False):
    """What a feasible model was expected to do with the request, from its certificate and the first answer's bill."""

    model: str
    loss: float  # against the baseline or, with none, against a perfect answer
    cost_usd: float
    cost_high_usd: float
    latency_s: float
    latency_high_s: float


class Held(Struct, frozen=True, array_like=True, gc=False):
    """An answer that the caller has."""

    model: str
    loss: float  # on the same scale as an offer's
    lift: float = 0.0  # how much its terms add to the quality that was expected of its model
    score: float = 0.0  # how much they and the prompt add to its model's usual loss against the baseline
    is_flawed: bool = False


class Cascade(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    offers: list[Offer]  # emptied once an answer is kept
    per_usd: float
    per_s: float
    max_calls: int
    limits: Constraints  # its ceilings and its deadline
    baseline: str | None = None
    planned_loss: float = 0.0  # what the allowance was charged in advance
    is_exploring: bool = False  # The first model was not the best, so only a flaw is a reason to ask another.
    compare: list[str] = []
    held: list[Held] = []
    asked: list[str] = []  # the models of the further calls
    waited_s: float = 0.0  # as its calls have reported
    last: NextStep | None = None

    @property
    def kept(self) -> Held | None:
        return next((each for each in self.held if self.last is not None and each.model == self.last.keep), None)
