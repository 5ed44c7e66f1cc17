"""The conclusion that a piece of reasoning ends in, such as "So the answer is 42", in a dozen languages."""

# ruff: noqa: RUF001

import re

from signalbox.answers.wording import words_in

MAX_CONCLUSION_CHARACTERS = 60
"""A longer one is a sentence in its own right, and the text around it is likely to matter as much."""

# Each phrase is written out from the start of its clause, so that "I doubt that the answer is 4" concludes nothing.
_PHRASES = (
    r"(?:so |thus |hence |therefore )?(?:the |my )?(?:final |correct |best )?(?:answer|result)(?: is:?|:)",
    r"(?:por (?:lo )?tanto |así que |entonces )?(?:la )?respuesta (?:final |correcta )?es:?|respuesta(?: final)?:",
    r"(?:donc |ainsi )?(?:la )?(?:bonne )?réponse (?:finale |correcte )?est(?: donc)?(?: ?:)?|réponse(?: finale)? ?:",
    r"die (?:richtige |endgültige )?antwort (?:ist|lautet)(?: also)?:?|antwort:",
    r"(?:also|daher|somit|damit) (?:ist|lautet) die (?:richtige |endgültige )?antwort:?",
    r"(?:portanto |então |logo )?a resposta (?:final |correta )?é:?|resposta(?: final)?:",
    r"(?:quindi |dunque )?la risposta (?:finale |corretta )?è:?|risposta(?: finale)?:",
    r"(?:правильный |окончательный )?ответ(?::| —)",
    r"(?:所以|因此)?(?:最终|最終|正确|正確)?答案(?:是|为|為|：|:)[：:]?",
    r"(?:よって|したがって)?(?:答え|正解)(?:は|：|:)",
    r"(?:따라서 )?정답(?:은|:)",
    r"(?:إذن |لذلك )?(?:الإجابة|الجواب)(?: الصحيحة| النهائية)?(?: هي| هو|:)",
    r"(?:सही |अंतिम )?उत्तर(?: है:?|:)|(?:इसलिए |अतः |सही )उत्तर(?= .* है)",
)  # fmt: skip
_CLAUSE_START = r"(?:^|(?<=[.,:!?$}\]。，、！،]))[ *#]{0,8}"
_STATED = re.compile(rf"{_CLAUSE_START}(?:{'|'.join(_PHRASES)})", re.IGNORECASE | re.MULTILINE)
_BOX = r"\boxed{"
_BOXED = re.compile(r"\$?\\boxed\{(.*)\}\$?")
_ENCLOSED = re.compile(r"\((\w+)\)|（(\w+)）")
_POLITE_ENDINGS = ("です", "입니다", "है")
_FULL_STOPS = ".。।"
_OPENING_CHARACTERS = 16


def conclusion_of(text: str) -> str | None:
    """None unless the last line states one, and no earlier line states another.

    >>> conclusion_of("7 times 6 is 42. Therefore, the answer is **42**."), conclusion_of("七乘六。所以答案是42。")
    ('42', '42')
    >>> conclusion_of("Answer: 4\\nAnswer: 5"), conclusion_of("The answer is 4.\\nBut that cannot be right.")
    (None, None)
    """
    # A box inside a line holds the result of one part of the question, which the last line does not repeat.
    stated = [_stated_in(line) or (line if _BOX in line else None) for line in text.strip().splitlines()]
    if not stated or stated[-1] is None or len(set(stated) - {None}) > 1:
        return None
    return stated[-1] if 0 < len(stated[-1]) <= MAX_CONCLUSION_CHARACTERS else None


def conclusion_terms(said: str) -> dict[str, float]:
    """Whether an answer's excerpt ends in a conclusion, and whether the same phrase led to another before.

    >>> conclusion_terms("so the answer is 4.\\nbut 2 and 3 make 5. the answer is 5.")
    {'concluded': True, 'wavering': True}
    """
    end = said[-2 * MAX_CONCLUSION_CHARACTERS :].rstrip().rpartition("\n")[2]
    phrase = _STATED.search(end)
    if not _stated_after(phrase, end):
        return {}
    cue = " ".join(phrase[0].split()[-2:]) if phrase else _BOX
    openings = {tuple(words_in(rest[:_OPENING_CHARACTERS])[:1]) for rest in said.split(cue)[1:]}
    return {"concluded": True, "wavering": len(openings - {()}) > 1}


def bare(text: str) -> str:
    """A short answer without its bold type and its full stop."""
    text = text.strip().removeprefix("**").removesuffix("**").strip()
    if text.endswith(tuple(_FULL_STOPS)) and not text.endswith(".."):
        text = text[:-1]
    return text.removesuffix("**").strip()


def _stated_in(line: str) -> str | None:
    return _stated_after(_STATED.search(line), line)


def _stated_after(phrase: re.Match[str] | None, line: str) -> str | None:
    """All that follows the line's first phrase of conclusion, or what is in the box if the line is only that."""
    rest = bare(line[phrase.end() :] if phrase else line)
    if phrase and (again := _STATED.match(rest)):  # as in "Final answer: the answer is 4"
        rest = bare(rest[again.end() :])
    if boxed := _BOXED.fullmatch(rest):
        rest = boxed[1].strip()
    elif phrase is None:
        return None
    for ending in _POLITE_ENDINGS:
        rest = rest.removesuffix(ending).strip()
    enclosed = _ENCLOSED.fullmatch(rest)
    return enclosed[1] or enclosed[2] if enclosed else rest
