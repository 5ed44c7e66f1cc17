"""The history file. It is written whole from the journal, so it holds the answers of all runs."""

import gzip
import hashlib
from collections import defaultdict
from pathlib import Path

import msgspec

from signalbox.gateway.apis.answer import Json
from signalbox.history.reading import WORKBOOKS
from signalbox.survey.journal import Journal, Written, answer_key
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import MAX_EVENT_BYTES
from signalbox_state.replacing import replace_file

_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".msgpack", *WORKBOOKS)


def check_ours(path: Path, journal: Journal) -> None:
    """A file that someone has changed since the survey wrote it, as by adding grades, is no longer the survey's."""
    if Path(path.name.lower().removesuffix(".gz")).suffix in _OTHER_FORMATS:
        raise InvalidInput(f"a survey writes JSON Lines, so {path} should end in .jsonl")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if not path.stat().st_size or hashlib.file_digest(file, "sha256").hexdigest() in journal.written:
                return
    if journal.written:
        raise InvalidInput(f"{path} has changed since the survey wrote it: move it, and the survey will go on")
    raise InvalidInput(f"{path} exists, and no survey's journal is beside it: give --out another name")


def write(path: Path, journal: Journal) -> int:
    """Returns the number of rows. With none, no file is made."""
    rows = _rows(journal)
    if rows:
        data = b"".join(map(_line, rows))
        data = gzip.compress(data) if path.suffix.lower() == ".gz" else data
        check_ours(path, journal)
        journal.add(Written(sha256=hashlib.sha256(data).hexdigest()))
        replace_file(path, data)
    return len(rows)


def _rows(journal: Journal) -> list[Json]:
    outcomes, doubted = defaultdict[str, Json](dict), journal.doubted_judges()
    for key, ended in journal.ended.items():
        prompt, model = key.partition("/")[0], journal.begun[key].model
        if key != answer_key(prompt, model) or ended.outcome.status == "invalid":
            continue
        outcome = outcomes[prompt][model] = msgspec.to_builtins(ended.outcome)
        if (graded := journal.grades.get(prompt)) and model in graded.quality and graded.judge not in doubted:
            outcome["quality"] = graded.quality[model]
            if graded.judge is not None:
                outcome["is_model_labelled"] = True
        if ended.answer is not None:
            outcome["answer"] = ended.answer
    asked = sorted((journal.prompts[key] for key in outcomes), key=lambda prompt: prompt.place)
    return [prompt.row | {"outcomes": outcomes[prompt.key]} for prompt in asked]


def _line(row: Json) -> bytes:
    line = msgspec.json.encode(row)
    if len(line) >= MAX_EVENT_BYTES:  # `fit` would refuse the whole file. The journal still has the answers.
        for outcome in row["outcomes"].values():
            outcome.pop("answer", None)
        line = msgspec.json.encode(row)
    return line + b"\n"
