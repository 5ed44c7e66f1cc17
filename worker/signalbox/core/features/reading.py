"""What a request means for routing, in whichever shape it came. docs/requests.md gives the rules."""

from collections.abc import Sequence
from itertools import groupby

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from signalbox.core.features import tokens
from signalbox.core.features.ask import ask_of
from signalbox.core.features.body import Body
from signalbox.core.features.transcript import Mark, Transcript, Turn
from signalbox_schemas.content import Content
from signalbox_schemas.events import Request
from signalbox_schemas.reading import Reading

__all__ = ["Reading", "read", "read_all"]

SYSTEM_OPENING = 200
"""A system prompt is also known by this many of its first bytes, since programs put what varies further down."""


def read(content: Content) -> Reading:
    """It never raises: what it does not understand is counted as text.

    >>> parts = [{"text": "What is this?"}, {"inlineData": {"mimeType": "image/png", "data": "..."}}]
    >>> reading = read(Content(body={"contents": [{"role": "user", "parts": parts}]}))
    >>> reading.ask, reading.requires
    ('What is this?', ('vision',))
    """
    return read_all([content])[0]


def read_all(contents: Sequence[Content]) -> list[Reading]:
    """The same as `read` gives for each, but faster, since the tokens of all prompts are counted at once."""
    counts = tokens.count([content.prompt.encode("utf-8", "replace") for content in contents if content.prompt])
    readings = []
    for content in contents:
        estimate, bound = next(counts) if content.prompt else (0.0, 0.0)
        if type(content) is Request and content.reading is not None:
            reading = content.reading
        elif content.messages is None and content.body is None and not content.tools:
            reading = Reading(content.prompt or "", estimate, bound)
        else:
            reading = _read_transcript(content)
        if content.input_tokens is not None:
            reading.tokens = reading.tokens_high = float(content.input_tokens)
        if content.max_tokens is not None:
            reading.max_tokens = int(content.max_tokens)
        readings.append(reading)
    return readings


def _read_transcript(content: Content) -> Reading:
    transcript, body = Transcript(), Body(content.body or {"messages": content.messages})
    transcript.add_tools(content.tools)
    body.add_to(transcript)
    if content.prompt is not None:
        transcript.add_data(content.prompt)

    turns, pieces, end = transcript.turns, transcript.pieces, transcript.mark()
    roles = [turn.role for turn in turns]
    seen = _end_of_seen(turns, roles, transcript.head) if turns else end
    before, after = tokens.count([b" ".join(pieces[: seen.pieces]), b" ".join(pieces[seen.pieces :])])
    estimate = before[0] + after[0] + end.tokens
    depth = [role for role, _ in groupby(roles)].count("assistant")
    system, opening = _system_prompt(turns), _opening(turns)
    first_ask = ask_of(opening)
    is_only_ask = first_ask and len(opening) + roles.count("system") == len(turns)
    return Reading(
        ask=content.prompt or (first_ask if is_only_ask else ask_of(turns)),
        tokens=estimate,
        tokens_high=before[1] + after[1] + end.tokens_high,
        requires=tuple(sorted(transcript.requires)),
        seen_share=(before[0] + seen.tokens) / estimate if estimate else 1.0,
        max_tokens=body.max_tokens,
        is_bound=transcript.is_bound,
        traits=_traits(transcript, system, depth),
        conversation_key=_conversation_key(system, opening, first_ask) if turns else None,
        has_earlier_turn=depth > 0 or body.continues_stored_turns,
    )


def _end_of_seen(turns: Sequence[Turn], roles: list[str], head: Mark) -> Mark:
    """The end of the last answer or, before any answer, the start of the user's last message."""
    if "assistant" in roles:
        return turns[-1 - roles[::-1].index("assistant")].end
    if "user" not in roles:
        return turns[-1].end
    earlier = turns[: -1 - roles[::-1].index("user")]
    return earlier[-1].end if earlier else head


def _system_prompt(turns: Sequence[Turn]) -> bytes:
    words: list[str] = []
    for turn in turns:
        if turn.role != "system":
            break
        words += turn.words
    return _joined(words)


def _opening(turns: Sequence[Turn]) -> list[Turn]:
    """The user's turns before the first answer to them."""
    opening = []
    for turn in turns:
        if turn.role == "user":
            opening.append(turn)
        elif turn.role == "assistant" and opening:
            break
    return opening


def _conversation_key(system: bytes, opening: Sequence[Turn], first_ask: str) -> str:
    """The first ask counts beside the first message, since some agents open every conversation with the same one."""
    first_message = _joined(opening[0].words if opening else [])
    return xxh3_128_hexdigest(b"\xff".join([system, first_message, first_ask.encode(errors="replace")]))


def _joined(words: list[str]) -> bytes:
    return "\n".join(words).encode(errors="replace")


def _traits(transcript: Transcript, system: bytes, depth: int) -> tuple[str, ...]:
    traits = [f"needs:{capability}" for capability in sorted(transcript.requires)]
    if system:
        undated = system.translate(None, b"0123456789")
        traits += [f"system:{xxh3_64_hexdigest(undated)}", f"opening:{xxh3_64_hexdigest(undated[:SYSTEM_OPENING])}"]
    if transcript.tool_names:
        names = " ".join(sorted(transcript.tool_names)).encode(errors="replace")
        traits.append(f"tools:{xxh3_64_hexdigest(names)}")
    if depth:
        traits.append(f"depth:{depth.bit_length()}")
    if transcript.turns and transcript.turns[-1].role == "tool":
        traits.append("after a tool")
    return tuple(traits)
