"""Taking a request through its cascade, with answers that are already known."""

from collections.abc import Callable

from signalbox.answers import Question, terms_of
from signalbox.answers.messages import Json
from signalbox_schemas.events import NextStep, Signal
from signalbox_schemas.records import Certificate

Recorded = Callable[[str], tuple[Signal, Json | None, str | None]]
"""From a model to the signal of its call, its answer if that is known, and the word for how that ended."""


def played(
    decision: Certificate, question: Question, recorded: Recorded, step: Callable[[Signal], NextStep]
) -> tuple[list[str], str]:
    """The models that a checked request is put to, and the one whose answer is kept."""
    asked, model, first = list[str](), decision.model, None
    while model is not None:
        signal, answer, ending = recorded(model)
        if answer is not None:
            signal.answer_terms = terms_of(question, answer, ending=ending, first=first)
        first = first if asked else answer
        asked.append(model)
        signal.awaits_step = True
        model = (told := step(signal)).ask
    return asked, told.keep or asked[-1]
