"""What the text of an answer shows. Only its two ends are read, so a huge one takes no longer than a page."""

import re
import string

import lz4.block
from ahocorasick_rs import BytesAhoCorasick

END_CHARACTERS = 600
"""How much is read at each end of a text. More tells a little more, and takes longer for every answer."""
LOOP_TURNS, LOOP_CHARACTERS = 3, 160
"""The least that a loop has. Fewer would take a refrain or a ruled line for one."""
_LOOP_MARK = 24

_TO_SPACES = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
_NUMBER = re.compile(r"[0-9][0-9]*(?:[.,][0-9]+)*")  # A pattern that begins with a plain class is searched faster.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3000-\u9fff\uff00-\uffef])")

_REFUSALS = (
    "i cannot", "i can't", "i can not", "i'm unable", "i am unable", "i'm sorry", "i am sorry", "i apologize",
    "as an ai", "i don't have", "i do not have", "no puedo", "lo siento", "je ne peux pas", "désolé",
    "kann ich nicht", "ich kann nicht", "tut mir leid", "não posso", "desculpe", "non posso", "mi dispiace",
    "не могу", "извините", "无法", "無法", "抱歉", "できません", "申し訳",
    "수 없습니다", "죄송", "لا أستطيع", "لا يمكنني", "नहीं कर सकत",
)  # fmt: skip
_HEDGES = (
    "however", "closest", "approximat", "assum", "not sure", "unclear", "might", "probabl", "likely", "seems",
    "perhaps", "mistake", "error", "incorrect", "none of", "wait,", "not enough", "insufficient", "without ",
    "sin embargo", "quizá", "supon", "cependant", "peut-être", "suppos", "jedoch", "vielleicht", "vermutlich",
    "no entanto", "talvez", "tuttavia", "forse", "однако", "возможно", "可能", "也许", "假设",
    "但是", "かもしれ", "おそらく", "아마", "ربما", "शायद",
)  # fmt: skip
_find_refusals = BytesAhoCorasick([phrase.encode() for phrase in _REFUSALS]).find_matches_as_indexes
_find_hedges = BytesAhoCorasick([phrase.encode() for phrase in _HEDGES]).find_matches_as_indexes


def excerpt(text: str) -> str:
    """Its two ends, in lower case."""
    ends = text if len(text) <= 2 * END_CHARACTERS else f"{text[:END_CHARACTERS]} {text[-END_CHARACTERS:]}"
    return ends.lower()


def words_in(text: str) -> list[str]:
    """In a script that has no spaces, each character stands for a word.

    >>> words_in("call f(3), please"), words_in("答案是42")
    (['call', 'f', '3', 'please'], ['答', '案', '是', '42'])
    """
    spaced = text if text.isascii() else " ".join(_UNSPACED.split(text))
    return spaced.encode(errors="replace").translate(_TO_SPACES).decode().split()


def numbers_in(text: str) -> list[str]:
    return _NUMBER.findall(text)


def refuses(said: str) -> bool:
    return bool(_find_refusals(said.encode(errors="replace")))


def hedges(said: str) -> int:
    """How many different marks of doubt it has."""
    found = _find_hedges(said.encode(errors="replace"), overlapping=True)
    return len({hedge for hedge, _start, _end in found})


def repetition(text: str) -> float:
    """The share of its end that only repeats what came before."""
    end = text[-2 * END_CHARACTERS :].encode(errors="replace")
    return max(1 - len(lz4.block.compress(end, store_size=False)) / max(len(end), 1), 0.0)


def is_looping(text: str) -> bool:
    """Whether it ends by saying just the same over and over. The rows of a table are alike, but not the same.

    >>> is_looping("It rains" + ", and it rains" * 20 + ".")
    True
    """
    end = text[-LOOP_TURNS * 2 * END_CHARACTERS : -_LOOP_MARK]  # The very end may be a full stop, or half a word.
    if len(end) < LOOP_CHARACTERS or (earlier := end.rfind(end[-2 * _LOOP_MARK :], 0, -1)) < 0:
        return False
    period = len(end) - 2 * _LOOP_MARK - earlier
    span = max(LOOP_TURNS * period, LOOP_CHARACTERS)
    return span <= len(end) and end[-span:-period] == end[period - span :]
