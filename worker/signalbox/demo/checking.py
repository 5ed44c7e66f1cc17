"""The cascade's demo: a cheap model's answers are checked, and for a while it breaks with no grade to show it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import fmean

import msgspec

from signalbox.answers import Question, terms_of
from signalbox.answers.messages import Json
from signalbox.audit import Writer
from signalbox.demo import answers
from signalbox.library import Router
from signalbox.offline.playing import played
from signalbox_schemas.events import Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import AuditRecord, Contrast

REQUESTS, PAST, BROKEN, GRADED_ONE_IN = 4000, 1000, range(1500, 2300), 4
NOTE = (
    f"All models are simulated. The router was fitted on {PAST:,} past requests, and one answer in {GRADED_ONE_IN} is "
    f"graded. For requests {BROKEN.start:,} to {BROKEN.stop:,} the small model loops, and no answer is graded. "
    "The reliability curve has a point for each band, over all answers, since the simulation knows their grades."
)
_START = 1.7e9


def run(audit: Path, advance: Callable[[int], None]) -> None:
    """On simulated time, so every run gives the same choices. Its manifest and its fit are left beside the log."""
    audit.with_suffix(".toml").write_text(answers.MANIFEST)
    with Writer(audit, append=False) as log:
        router = Router.from_manifest(Manifest.parse(answers.MANIFEST), audit=log.write)
        router.fit(answers.history(range(-PAST, 0))).save(audit.with_suffix(".state"))
        for number in range(REQUESTS):
            _serve(router, number)
            advance(1)


def reliability(records: Iterable[AuditRecord]) -> list[tuple[float, float]]:
    """The mean foretold and true quality in each band. A live report has grades only for answers that were kept."""
    bands = defaultdict[str, list[tuple[float, float]]](list)
    for record in records:
        if isinstance(record, Contrast) and record.request_id is not None:
            bands[record.band].append(((1 + record.rsi) / 2, _reply(int(record.request_id), record.model).quality))
    return sorted((fmean(told for told, _ in own), fmean(true for _, true in own)) for own in bands.values())


def _serve(router: Router, number: int) -> None:
    body, about = answers.body(number), {"request_id": str(number), "ts": _START + number}
    [decision] = router.route([{"id": str(number), "body": body, "cascade": True, "ts": about["ts"]}])
    kept = decision.model
    assert kept is not None
    if decision.is_checked:
        kept = played(decision, Question(body), partial(_recorded, number), router.step)[1]
    else:
        signal, message, ending = _recorded(number, kept)
        signal.answer_terms = terms_of(Question(body), message, ending=ending)
        router.observe([signal])
    if number % GRADED_ONE_IN == 0 and number not in BROKEN:
        router.observe(
            [about | {"id": f"{number}:grade", "model": kept, "quality": answers.reply(number, kept).quality}]
        )


def _reply(number: int, model: str) -> answers.Reply:
    return answers.reply(number, model, "looping" if model == "small" and number in BROKEN else None)


def _recorded(number: int, model: str) -> tuple[Signal, Json, str]:
    reply = _reply(number, model)
    about = {"id": f"{number}:{model}", "request_id": str(number), "model": model, "ts": _START + number}
    return msgspec.convert(about | {"status": "ok"} | reply.usage, Signal), reply.message, reply.ending
