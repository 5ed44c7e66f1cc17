"""Finding the ask, the latest thing that a person asked, among all that an agent sends in the user's name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from signalbox.core.features.transcript import Turn
from signalbox.core.features.wrappers import LONG_TEXT, own_words

MOST_PARTS = 1024
"""The search goes back through this many parts of the user's messages, which bounds its time."""

_GO_ON = re.compile(
    r"(?:\W*\b(?:yes|yeah|yep|no|ok|okay|sure|please|thanks|thank|you|are|continue|proceed|go|on|ahead|keep|going|"
    r"do|it|that|try|check|again|retry|more|next|and|now|why|good|great|sounds)\b){1,8}\W*",
    re.IGNORECASE,
)
_LONGEST_GO_ON = 60


def ask_of(turns: Sequence[Turn]) -> str:
    """The user's latest words that ask for something. docs/requests.md lists what is passed over.

    >>> from signalbox.core.features.transcript import Transcript
    >>> transcript = Transcript()
    >>> transcript.add_turns([
    ...     {"role": "user", "content": "<house-rules>Be brief.</house-rules> When is the last train?"},
    ...     {"role": "assistant", "content": "Shall I look it up?"},
    ...     {"role": "user", "content": "Yes, please."},
    ... ])
    >>> ask_of(transcript.turns)
    'When is the last train?'
    """
    sent = [part for turn in turns if turn.role == "user" for part in turn.words]
    if len(sent) == 1:
        return own_words(sent[0]) or sent[0]
    times_sent, latest, parts_left = Counter(sent), "", MOST_PARTS
    for parts, follows_tool in _latest_first(turns):
        parts = parts[-parts_left:]
        own = [(words, times_sent[part]) for part in parts if (words := own_words(part))]
        asking = [(words, times) for words, times in own if not _only_says_go_on(words)]
        # What comes with every message is a reminder, whatever it looks like.
        rarest = min([times for _, times in own], default=0)
        fresh = [words for words, times in asking if times == rarest]
        # A long text is the ask only if it stands alone: not beside a shorter one, nor beside a tool's result.
        longest = LONG_TEXT if follows_tool else max(LONG_TEXT, min(map(len, fresh), default=0))
        if ask := "\n".join([words for words in fresh if len(words) <= longest]):
            return ask
        latest = latest or "\n".join([words for words, _ in own] or parts)
        if (parts_left := parts_left - len(parts)) <= 0:
            break
    # With no word from a person, the task is in the system prompt or in whatever came last.
    return latest or next(("\n".join(turn.words) for turn in reversed(turns) if turn.words), "")


def _latest_first(turns: Sequence[Turn]) -> Iterator[tuple[list[str], bool]]:
    """The user's parts between one answer and the next, and whether a tool's result came with them."""
    parts: list[str] = []
    has_result = False
    for turn in reversed(turns):
        if turn.role == "assistant":
            if parts:
                yield parts[::-1], has_result
            parts, has_result = [], False
        else:
            has_result |= turn.has_result
            if turn.role == "user":
                parts += reversed(turn.words)
    if parts:
        yield parts[::-1], has_result


def _only_says_go_on(words: str) -> bool:
    return len(words) <= _LONGEST_GO_ON and _GO_ON.fullmatch(words) is not None
