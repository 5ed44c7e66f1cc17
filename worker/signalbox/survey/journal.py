"""A survey's journal: JSON Lines beside its history, which say what was asked, what came back and what it cost.

A call is on disk before it is sent. So after a kill, a call that began and never ended is known: it is counted at the
most that it can have cost, and is not sent again. All that a survey knows of its past is in this file's `Journal`,
and changes only through `add`.
"""

import os
from collections import defaultdict
from io import FileIO
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Outcome
from signalbox_state.claims import InUse, claim_on

FIRST_LINE = b'{"type":"signalbox survey","version":1}\n'
OVERRUN_MARGIN = 2.0
"""A model that has cost more than its bound is expected to do so again, by this many times as much."""


class Asked(Struct, tag="prompt", kw_only=True):
    key: str
    place: int
    row: dict[str, Any]


class Begun(Struct, tag="begun", kw_only=True):
    key: str
    model: str
    ts: float
    tokens: int  # as counted against `tpm`
    max_tokens: int
    most_usd: float


class Ended(Struct, tag="ended", kw_only=True, omit_defaults=True):
    key: str
    outcome: Outcome
    unknown_usd: float = 0.0  # what it may have cost beyond `outcome.cost_usd`, where the upstream did not say
    answer: dict[str, Any] | None = None
    is_cut: bool = False  # It ended at its limit on tokens.
    error: str | None = None  # in the upstream's words

    @property
    def is_paid_for(self) -> bool:
        return self.answer is not None or bool(self.outcome.cost_usd or self.unknown_usd)


class Graded(Struct, tag="graded", kw_only=True):
    key: str  # the prompt's
    judge: str | None  # None for a grader
    quality: dict[str, float]
    spared: list[str] = []  # the models whose answers were not worth a grade
    judges_mark: int | None = None  # if the judge was tested on this prompt


class Written(Struct, tag="written", kw_only=True):
    """The hash of a history file that this survey wrote, and may therefore replace."""

    sha256: str


Entry = Asked | Begun | Ended | Graded | Written


def answer_key(prompt_key: str, model: str) -> str:
    """A call to a judge has this key too, with its question's hash after it."""
    return f"{prompt_key}/{model}"


def journal_of(history: Path) -> Path:
    return history.with_name(f"{history.name}.journal")


class Journal:
    def __init__(self, history: Path) -> None:
        self.path = journal_of(history)
        self.prompts: dict[str, Asked] = {}
        self.begun: dict[str, Begun] = {}  # the latest try of each call
        self.ended: dict[str, Ended] = {}  # of that same try
        self.grades: dict[str, Graded] = {}
        self.written: set[str] = set()
        self.margins = defaultdict[str, float](lambda: 1.0)  # by model, on the bound of a call's cost
        self.spent_usd = self.unknown_usd = 0.0
        self._file: FileIO | None = None
        try:
            self._claim = claim_on(self.path)
        except InUse:
            raise InvalidInput(f"another survey is writing {history}") from None
        self._size = self._load() if self.path.exists() else 0

    @property
    def committed_usd(self) -> float:
        """The most that can have been billed for the calls that are over."""
        return self.spent_usd + self.unknown_usd

    def marks_of(self, judge: str | None) -> list[int]:
        own = (graded.judges_mark for graded in self.grades.values() if graded.judge == judge)
        return [mark for mark in own if mark is not None]

    def doubted_judges(self) -> set[str | None]:
        """Those whose tests, taken together, do not show that their grades mean anything."""
        judges = {graded.judge for graded in self.grades.values()}
        return {judge for judge in judges if (marks := self.marks_of(judge)) and sum(marks) <= 0}

    def add(self, entry: Entry) -> None:
        if self._file is None:  # It is made only now, so that a survey that never starts leaves nothing behind.
            self._file = FileIO(self.path, "a")
        self._file.truncate(self._size)  # A kill or a full disk may have left a part of a line.
        data = (b"" if self._size else FIRST_LINE) + msgspec.json.encode(entry) + b"\n"
        if self._file.write(data) != len(data):
            raise OSError(f"{self.path} cannot be written: the disk is full")
        if isinstance(entry, Begun | Written):
            os.fsync(self._file.fileno())
        self._size += len(data)
        self._apply(entry)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        del self._claim

    def _load(self) -> int:
        """Returns the size of the whole lines."""
        decode = msgspec.json.Decoder(Entry).decode
        with self.path.open("rb") as file:
            head = file.read(len(FIRST_LINE))
            if not FIRST_LINE.startswith(head):
                raise InvalidInput(f"{self.path} is not a survey's journal: give --out another name")
            size = len(head) if head == FIRST_LINE else 0
            for number, line in enumerate(file, 2):
                if not line.endswith(b"\n"):
                    break
                try:
                    self._replay(decode(line))
                except (ValueError, KeyError):
                    raise InvalidInput(f"line {number} of {self.path} is damaged, so the spend is not known") from None
                size += len(line)
        for key in self.begun.keys() - self.ended.keys():
            self._lose(key)
        return size

    def _replay(self, entry: Entry) -> None:
        if isinstance(entry, Begun) and entry.key in self.begun and entry.key not in self.ended:
            self._lose(entry.key)
        self._apply(entry)

    def _lose(self, key: str) -> None:
        """The survey died while this call was open. That says nothing of the model."""
        self._apply(Ended(key=key, outcome=Outcome(status="invalid"), unknown_usd=self.begun[key].most_usd))

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Asked():
                self.prompts[entry.key] = entry
            case Begun():
                self.begun[entry.key] = entry
                self.ended.pop(entry.key, None)
                prompt_key = entry.key.partition("/")[0]
                if entry.key == answer_key(prompt_key, entry.model) and prompt_key in self.grades:
                    self.grades[prompt_key].quality.pop(entry.model, None)  # It was for the earlier answer.
            case Ended():
                begun, cost_usd = self.begun[entry.key], entry.outcome.cost_usd or 0.0
                self.ended[entry.key] = entry
                self.spent_usd += cost_usd
                self.unknown_usd += entry.unknown_usd
                if cost_usd > begun.most_usd > 0:
                    self.margins[begun.model] *= OVERRUN_MARGIN * cost_usd / begun.most_usd
            case Graded():
                self.grades[entry.key] = entry
            case Written():
                self.written.add(entry.sha256)
