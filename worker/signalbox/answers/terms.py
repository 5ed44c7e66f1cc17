"""An answer's terms: named numbers from 0 to 1 that need no judge. docs/cascade.md says what each means."""

import math
from typing import Any, cast

from signalbox.answers import wording
from signalbox.answers.agreement import agreement
from signalbox.answers.calls import call_terms, functions_in, is_malformed
from signalbox.answers.conclusions import conclusion_terms
from signalbox.answers.conformance import Conformance
from signalbox.answers.messages import Json, ending_in, logprobs_in, message_in, text_of
from signalbox.answers.question import Question
from signalbox_schemas.answer_terms import AnswerTerms

CUT_ENDINGS = frozenset({"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"})
REFUSED_ENDINGS = frozenset({"content_filter", "refusal"})
LONGEST = 2**16
"""The characters at which `length` reaches 1. It grows with their log."""
MOST_HEDGES, MOST_EQUATIONS, MOST_NUMBERS = 4, 10, 64
"""The counts at which `hedging`, `equations` and the terms that count numbers reach 1."""
LAST_WORDS = 40
"""How many words at the end of an answer are looked for in the ask."""


def terms_in(question: Question, reply: Any, first: Json | None = None) -> AnswerTerms | None:
    """From the whole body of an unstreamed reply, or None if it holds no answer."""
    if (message := message_in(reply)) is None:
        return None
    return terms_of(question, message, ending=ending_in(reply), logprobs=logprobs_in(reply), first=first)


def terms_of(
    question: Question,
    message: Json,
    *,
    ending: str | None = None,
    logprobs: list[float] | None = None,
    first: Json | None = None,
) -> AnswerTerms:
    """From an assistant's message in OpenAI's form. A term that is 0 is left out.

    `ending` is the provider's word for why it ended, and `first` is the request's first answer, if this is a later one.

    >>> question = Question({"messages": [{"role": "user", "content": "What is 6 times 7?"}]})
    >>> terms = terms_of(question, {"content": "I think it might be"}, ending="length")
    >>> terms["cut"], terms["hedging"]
    (1.0, 0.25)
    """
    text, calls = text_of(message), message.get("tool_calls")
    if isinstance(calls, list) and calls:
        functions = functions_in(calls)
        terms, text = call_terms(question, functions), " ".join(arguments for _, arguments in functions)
    elif text is None or message.get("audio") or message.get("images") or message.get("function_call"):
        terms, text = {}, ""  # It is more than text, and nothing here can read it.
    elif message.get("refusal") or ending in REFUSED_ENDINGS:
        terms = {"refusal": 1.0}
    else:
        terms = _text_terms(question, text)

    terms |= _against_the_ask(question, wording.excerpt(text))
    terms["length"] = min(math.log1p(len(text)) / math.log(LONGEST), 1.0)
    if ending in CUT_ENDINGS:
        terms |= _cut_terms(question, text)
    if logprobs:
        terms["surprise"] = -math.expm1(min(sum(logprobs) / len(logprobs), 0.0))
    if first is not None:
        terms["agreement"] = agreement(message, first)
    return cast(AnswerTerms, {name: int(value * 1000) / 1000 for name, value in terms.items() if value})


def _against_the_ask(question: Question, said: str) -> dict[str, float]:
    words, numbers = wording.words_in(said), wording.numbers_in(said)
    return {
        "coverage": len(question.words.intersection(words)) / max(len(question.words), 1),
        "echo": sum(map(question.words.__contains__, words[-LAST_WORDS:])) / LAST_WORDS,
        "grounded": bool(numbers) and numbers[-1] in question.numbers,
        "unused_numbers": len(question.numbers.difference(numbers)) / max(len(question.numbers), 1),
        "new_numbers": min(math.log(1 + len(set(numbers) - question.numbers), MOST_NUMBERS), 1.0),
        "ask_numbers": min(math.log(1 + len(question.numbers), MOST_NUMBERS), 1.0),
    }


def _cut_terms(question: Question, text: str) -> dict[str, float]:
    """An answer that may have reached its caller's own limit has no flaw: any model would have stopped there."""
    if (limit := question.max_tokens) is not None and len(text) >= limit:
        return {"unfinished": 1.0, "malformed": 0.0}
    return {"cut": 1.0}


def _text_terms(question: Question, text: str) -> dict[str, float]:
    if not text or text.isspace():
        return {"empty": 1.0}
    said, schema = wording.excerpt(text), question.schema
    return {
        "malformed": question.demands_call or (schema is not None and is_malformed(text, schema, Conformance())),
        "looping": wording.is_looping(text),
        "repetition": wording.repetition(text),
        "refusal": wording.refuses(said),
        "hedging": min(wording.hedges(said) / MOST_HEDGES, 1.0),
        "equations": min(said.count("=") / MOST_EQUATIONS, 1.0),
        "unfinished": said.rstrip()[-1:].isalnum(),
        **conclusion_terms(said),
    }
