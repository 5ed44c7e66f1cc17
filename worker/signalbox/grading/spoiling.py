"""A copy of an answer that looks like it and is wrong, so that a judge can be tested with no labels."""

import re

from signalbox.answers.messages import Json, text_of

_DIGITS = str.maketrans("0123456789", "3456789123")
_LETTERS = str.maketrans("ABCDEFGHIJ", "BCDABCDABC")
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true", "is": "is not", "are": "are not"}
_OPPOSITES |= {"is not": "is", "are not": "are"}
_CLAIM = re.compile(rf"\b({'|'.join(sorted(_OPPOSITES, key=len, reverse=True))})\b", re.IGNORECASE | re.ASCII)
_OPTION = re.compile(r"(?<=\()[A-J](?=\))|\A[A-J]\Z")
_JSON_STRING = re.compile(r'(": ?")([^"\\]*)(?=")')


def spoiled(answer: Json) -> Json | None:
    """None if the answer has neither text nor a call to a function.

    >>> spoiled({"content": "It is 12, so (B)."}), spoiled({"content": '{"city": "Paris"}'})
    ({'content': 'It is not 45, so (C).'}, {'content': '{"city": "siraP"}'})
    """
    if isinstance(calls := answer.get("tool_calls"), list) and calls:
        wrong = list(map(_spoiled_call, calls))
        return None if wrong == calls else answer | {"tool_calls": wrong}
    return answer | {"content": _spoiled_text(text)} if (text := text_of(answer)) else None


def _spoiled_call(call: object) -> object:
    match call:
        case {"function": {"arguments": str(arguments)} as function}:
            return {"function": {"name": function.get("name"), "arguments": _spoiled_text(arguments)}}
    return call


def _spoiled_text(text: str) -> str:
    """Its numbers, claims, options and JSON strings are changed. If it has none of them, it is written backward."""
    wrong = _CLAIM.sub(lambda claim: _OPPOSITES[claim[0].lower()], text.translate(_DIGITS))
    wrong = _OPTION.sub(lambda option: option[0].translate(_LETTERS), wrong)
    wrong = _JSON_STRING.sub(lambda string: string[1] + string[2][::-1], wrong)
    return text[::-1] if wrong == text else wrong
