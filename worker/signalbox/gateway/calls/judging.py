"""An answer beside its question: all that its terms are found from, in whichever process has the time."""

import structlog
from msgspec import Struct

from signalbox.answers import Question, terms_in
from signalbox.core.features.reading import Reading
from signalbox.gateway.apis import Dialect
from signalbox.gateway.apis.answer import Json
from signalbox_schemas.answer_terms import AnswerTerms

log = structlog.get_logger()


class Asked(Struct, kw_only=True, gc=False):
    """A request without its conversation, which a long stream would otherwise keep in memory."""

    settings: Json
    ask: str

    @classmethod
    def of(cls, body: Json, dialect: Dialect, reading: Reading) -> "Asked":
        settings = body.copy()
        for name in dialect.turns_field, "system", "instructions":
            settings.pop(name, None)
        return cls(settings=settings, ask=reading.ask)


class Answered(Struct, kw_only=True, gc=False):
    asked: Asked
    reply: Json
    first: Json | None = None  # the message of the request's first answer, if this is a later one of its cascade

    def terms(self) -> AnswerTerms | None:
        try:
            return terms_in(Question(self.asked.settings, self.asked.ask), self.reply, self.first)
        except Exception as error:  # The call must still be billed. The error's own words may quote the answer.
            log.error("an answer's terms were not found", error=type(error).__name__)
            return None
