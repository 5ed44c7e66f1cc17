"""Finds the model that a request's conversation is on, with no help from the caller."""

from contextlib import suppress
from itertools import islice

from signalbox.core.features.reading import Reading
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.apis.marks import marks_in, stored_ids
from signalbox.gateway.errors import GatewayError
from signalbox.gateway.memory.makers import Makers, Subject
from signalbox.gateway.memory.table import Unavailable
from signalbox_schemas.events import Request

MAX_MARKS = 8
"""The latest mark nearly always settles it. A few more cover a turn whose answer did not pass through the gateway."""


def conversation_of(body: Json, reading: Reading, tenant: str | None) -> list[Subject]:
    """What to remember with the answer, so that the conversation's next turn finds its model."""
    if stored := stored_ids(body):  # The body then holds only the latest turn, which says nothing of the rest.
        return [("mark", name) for name in stored if name != body.get("previous_response_id")]
    return [("conversation", f"{reading.conversation_key}:{tenant or ''}")] if reading.conversation_key else []


async def attach(makers: Makers, request: Request, dialect: Dialect, reading: Reading) -> None:
    """Set `previous_model`. The caller's own word on it stands, unless another model made what the turn hands back."""
    if request.previous_model is None or reading.is_bound:
        found = await _previous_model(makers, request.body or {}, dialect, reading, request.tenant)
        request.previous_model = found or request.previous_model


async def _previous_model(
    makers: Makers, body: Json, dialect: Dialect, reading: Reading, tenant: str | None
) -> str | None:
    """The maker of what the turn hands back, if that is known, or else the model of the conversation's last turn."""
    stored = stored_ids(body)
    marks = islice(marks_in(body.get(dialect.turns_field)), MAX_MARKS) if reading.is_bound else ()
    subjects: list[Subject] = [("mark", mark) for mark in (*stored, *marks)]
    if reading.has_earlier_turn:
        subjects += conversation_of(body, reading, tenant)
    if not subjects:
        return None
    with suppress(Unavailable):
        found = await makers.recall(subjects, tenant)
        # Tenants share the upstream's key, so the upstream would let one read what it stored for another.
        if any(made and not made.is_own for made in found[: len(stored)]):
            raise GatewayError(404, "previous_response_not_found", "This key has no such response or conversation.")
        return next((made.model for made in found if made and made.model), None)
    return None
