"""Decisions joined to the outcomes of the models that they chose, in bounded memory."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from signalbox_schemas.events import FAILURES
from signalbox_schemas.records import AuditRecord, Certificate, Observation

T = TypeVar("T")
WINDOW = 200_000
BATCH = 512


def joined(
    records: Iterable[AuditRecord], summarise: Callable[[list[Certificate]], Sequence[T]]
) -> Iterator[tuple[T, list[float]]]:
    """A summary of each certificate, and its quality, cost and latency, with NaN for any that never came.

    `summarise` gets runs of certificates under one manifest, so that only what it returns need be kept.
    """
    waiting: OrderedDict[str, tuple[str | None, list[T], list[float]]] = OrderedDict()
    run: list[Certificate] = []
    boxes: list[list[T]] = []

    def close_run() -> None:
        for box, summary in zip(boxes, summarise(run) if run else (), strict=True):
            box.append(summary)
        run.clear()
        boxes.clear()

    for record in records:
        if isinstance(record, Certificate):
            if run and (len(run) == BATCH or record.manifest != run[0].manifest or record.request_id in waiting):
                close_run()
            if record.request_id in waiting or len(waiting) == WINDOW:
                _, box, outcome = waiting.pop(
                    record.request_id if record.request_id in waiting else next(iter(waiting))
                )
                yield box[0], outcome
            run.append(record)
            boxes.append([])
            waiting[record.request_id] = record.model, boxes[-1], [math.nan] * 3
        elif isinstance(record, Observation) and (entry := waiting.get(record.signal.request_id or "")):
            signal, (model, _, outcome) = record.signal, entry
            if signal.model == model:
                no_answer = 0.0 if signal.status in FAILURES else None
                for place, value in enumerate(
                    (no_answer if signal.quality is None else signal.quality, signal.cost_usd, signal.latency_s)
                ):
                    if value is not None:
                        outcome[place] = value
    close_run()
    for _, box, outcome in waiting.values():
        yield box[0], outcome
