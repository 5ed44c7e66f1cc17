"""Finds the model that a request's conversation is on, with no help from the caller."""

from contextlib import suppress
from itertools import islice

from signalbox.core.features.reading import Reading
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.apis.marks import marks_in, stored_ids
from signalbox.gateway.errors import GatewayError, Unavailable
from signalbox.gateway.memory.makers import Makers, Subject
from signalbox_schemas.events import Request

MAX_MARKS = 8
"""The latest mark nearly always settles it. A few more cover a turn whose answer did not pass through the gateway."""


def conversation_of(body: Json, reading: Reading, tenant: str | None) -> list[Subject]:
    """What to remember with the answer, so that the conversation's next turn finds its model."""
    if stored := stored_ids(body):  # The body then holds only the latest turn, which says nothing of the rest.
        return [("mark", name) for name in stored if name != body.get("previous_response_id")]
    return [("conversation", f"{reading.conversation_key}:{tenant or ''}")] if reading.conversation_key else []


async def attach(
    makers: Makers, request: Request, dialect: Dialect, reading: Reading, *, has_own_key: bool = False
) -> None:
    """Set `previous_model` to the maker of what the turn hands back, or else to the model of the last turn.

    The caller's own word on it stands, unless the turn is bound.
    """
    body, tenant = request.body or {}, request.tenant
    stored = stored_ids(body)
    marks = islice(marks_in(body.get(dialect.turns_field)), MAX_MARKS) if reading.is_bound else ()
    subjects: list[Subject] = [("mark", mark) for mark in (*stored, *marks)]
    if reading.has_earlier_turn and request.previous_model is None:
        subjects += conversation_of(body, reading, tenant)
    if not subjects:
        return
    with suppress(Unavailable):
        found = await makers.recall(subjects, tenant)
        # When tenants share the upstream's key, the upstream would let one read what it stored for another.
        if not has_own_key and any(made and not made.is_own for made in found[: len(stored)]):
            raise GatewayError(404, "previous_response_not_found", "This key has no such response or conversation.")
        request.previous_model = next((made.model for made in found if made and made.model), request.previous_model)
