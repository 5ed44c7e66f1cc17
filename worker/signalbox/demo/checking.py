"""The cascade's demo: a cheap model's answers are checked, and for a while it breaks with no grade to show it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from signalbox.answers import Question, terms_of
from signalbox.answers.messages import Json
from signalbox.audit import Writer
from signalbox.demo import answers
from signalbox.library import Router
from signalbox.offline.playing import played
from signalbox_schemas.events import Signal
from signalbox_schemas.manifest import Manifest

REQUESTS, PAST, BROKEN, GRADED_ONE_IN = 4000, 1000, range(1500, 2300), 4
NOTE = (
    f"All models are simulated. The router was fitted on {PAST:,} past requests, and one answer in {GRADED_ONE_IN} is "
    f"graded. For requests {BROKEN.start:,} to {BROKEN.stop:,} the small model loops, and no answer is graded."
)
_START = 1.7e9


def run(audit: Path, advance: Callable[[int], None]) -> None:
    """On simulated time, so every run gives the same choices."""
    with Writer(audit, append=False) as log:
        router = Router.from_manifest(Manifest.parse(answers.MANIFEST), audit=log.write)
        router.fit(answers.history(range(-PAST, 0)))
        for number in range(REQUESTS):
            _serve(router, number)
            advance(1)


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


def _recorded(number: int, model: str) -> tuple[Signal, Json, str]:
    reply = answers.reply(number, model, "looping" if model == "small" and number in BROKEN else None)
    about = {"id": f"{number}:{model}", "request_id": str(number), "model": model, "ts": _START + number}
    return msgspec.convert(about | {"status": "ok"} | reply.usage, Signal), reply.message, reply.ending
