"""A history as two halves that share no prompt, and that do not depend on the order of the file."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from signalbox.history.layout import NUMBERS
from signalbox.history.table import has_text
from signalbox_schemas.codec import encode
from signalbox_schemas.events import HistoryRow, PastOutcome


def one_row_a_prompt(rows: Sequence[HistoryRow]) -> list[HistoryRow]:
    """Average each model's trials of a prompt. Scored one by one, they would pass for independent evidence."""
    repeats = defaultdict[tuple[int, bytes], list[HistoryRow]](list)
    for place, row in enumerate(rows):
        # Redacted rows all look alike, and yet are not trials of one prompt.
        details = (row.task, row.tools, row.max_tokens) if has_text(row) else place
        repeats[_hash_of(row), encode(details)].append(row)
    return [_averaged(repeats[key]) for key in sorted(repeats)]


def split(rows: Sequence[HistoryRow]) -> tuple[list[HistoryRow], list[HistoryRow]]:
    """The rows to fit on and the rows to score, by a hash of the content."""
    held_out, past = halves = list[HistoryRow](), list[HistoryRow]()
    for row in rows:
        halves[_hash_of(row) % 2].append(row)
    return past, held_out


def _hash_of(row: HistoryRow) -> int:
    content = row.messages or row.body or row.features or " ".join((row.prompt or "").split())
    return xxh3_64_intdigest(encode(content))


def _averaged(rows: list[HistoryRow]) -> HistoryRow:
    if len(rows) == 1:
        return rows[0]
    trials = defaultdict[str, list[PastOutcome]](list)
    for row in rows:
        for model, outcome in row.outcomes.items():
            trials[model].append(outcome)
    first = min(rows, key=lambda row: (row.prompt or "", row.input_tokens or 0))
    return replace(first, outcomes={model: _mean_outcome(trials[model]) for model in sorted(trials)})


def _mean_outcome(trials: list[PastOutcome]) -> PastOutcome:
    """Over the trials that gave an answer, and over the grades of those in which the model declined."""
    answered = [trial for trial in trials if trial.status in (None, "ok")]
    if not answered:
        return min(trials, key=lambda trial: (trial.quality is None, encode(trial)))
    answered += [PastOutcome(quality=trial.quality) for trial in trials if trial.status == "refused"]
    known = {name: [value for trial in answered if (value := getattr(trial, name)) is not None] for name in NUMBERS}
    # A mean grade says nothing of any one answer, unless they are all the same.
    answer = answered[0].answer if all(trial.answer == answered[0].answer for trial in answered) else None
    return replace(PastOutcome(answer=answer), **{name: fmean(values) for name, values in known.items() if values})
