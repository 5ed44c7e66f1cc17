"""What is to be graded, what comes back, and the interface that a grader and a judge share."""

from typing import Protocol

from msgspec import Struct, field

from signalbox.answers.messages import Json
from signalbox.core.decision.feasibility import Rules, Size
from signalbox_schemas.events import Outcome
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints


class Case(Struct, kw_only=True):
    """One request and its answers."""

    id: str
    body: Json  # the request, as it was sent
    answers: dict[str, Json]  # by model. The first is the one that the others are compared with: the baseline's.
    manifest: Manifest
    asked: Constraints = field(default_factory=Constraints)


class Grades(Struct, kw_only=True):
    quality: dict[str, float] = {}  # A model whose grade failed is left out.
    is_model_labelled: bool = False
    is_decisive: bool = False  # A judge clearly preferred the same one of two answers in both orders.
    judges_mark: int | None = None  # if the judge was tested on this case
    is_doubted: bool = False  # The judge has not shown that its grades mean anything.
    usage: list[Outcome] = []  # the tokens of each call to a judge, which are billed whether or not it gave a grade
    failures: list[str] = []  # why grades are missing, in words that quote no prompt, answer or key


class Grading(Protocol):
    def may_see(self, manifest: Manifest, asked: Constraints) -> bool:
        """Whether a request with these constraints can be graded. If not, a comparison would be paid for in vain."""

    async def grade(self, case: Case) -> Grades:
        """Answers that agree share one grade. A failure is never raised: it leaves the answer with no grade."""

    async def close(self) -> None: ...


def is_open_to(model: str, manifest: Manifest, asked: Constraints, tokens: int = 0) -> bool:
    """Whether the manifest's rules let this model read so many tokens."""
    size, unknown = Size(tokens, tokens), [0.0] * len(manifest.names)
    return model in manifest.models and model not in Rules(manifest).exclusions(asked, size, 0.0, unknown, unknown)
