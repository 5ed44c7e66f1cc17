"""A caller that checks the simulated models' answers, and what came of it."""

from dataclasses import dataclass, field
from functools import cache

import msgspec

from signalbox import Manifest, Router
from signalbox.answers import Question, terms_of
from signalbox.core.blank import UNFITTED, blank_state
from signalbox.demo import answers
from signalbox.offline.fitting.prior import fit_prior
from signalbox_schemas.codec import validate
from signalbox_schemas.events import HistoryRow
from tests.worlds import T0

MANIFEST = Manifest.parse(answers.MANIFEST)
LAMBDA = {"baseline": None, "objective": {"lambda": 0.25, "latency_unit_s": float("inf")}}


def manifest_with(**sections):
    return Manifest.from_mapping(msgspec.to_builtins(MANIFEST) | sections)


@cache
def prior():
    return fit_prior(validate(answers.history(range(-1000, 0)), HistoryRow), MANIFEST)


def state_with(is_fitted=True, shard=0, shards=1, **sections):
    return blank_state(manifest_with(**sections), prior() if is_fitted else UNFITTED, shard, shards)


def router_with(audit=None, **options):
    return Router(state_with(**options), audit)


def request(number, **fields):
    return {"id": f"r{number}", "body": answers.body(number), "cascade": True, "ts": T0 + number} | fields


def signal(number, model, first=None, flaw=None, **fields):
    """For a model's answer to that request. `first` is the model that answered it first, if this is another."""
    reply, earlier = answers.reply(number, model, flaw), first and answers.reply(number, first).message
    terms = terms_of(Question(answers.body(number)), reply.message, ending=reply.ending, first=earlier)
    about = {"id": f"r{number}:{model}", "request_id": f"r{number}", "model": model, "ts": T0 + number}
    return about | reply.usage | {"status": "ok", "answer_terms": terms} | fields


def bill(model):
    declared = MANIFEST.models[model]
    return (20 * declared.input_usd_per_mtok + 30 * declared.output_usd_per_mtok) / 1e6


@dataclass
class Served:
    decision: object
    asked: list = field(default_factory=list)
    kept: str | None = None
    loss: float = 0.0


def serve(router, number, broken=None, is_graded=False, has_grader=False, **fields):
    """One request to its end, through a router or a client. `broken` gives each broken model its flaw."""
    asked, broken = request(number, **fields), broken or {}
    decision = router.route([asked])[0] if isinstance(router, Router) else router.route(asked, 60)
    served, model, compare = Served(decision), decision.model, decision.compare

    def tell(said):
        router.observe([said] if isinstance(router, Router) else said)

    def quality(model):
        return answers.reply(number, model, broken.get(model)).quality

    while model is not None:
        said = signal(number, model, next(iter(served.asked), None), broken.get(model))
        served.asked.append(model)
        if decision.is_checked:
            step = router.step(said) if isinstance(router, Router) else router.step(said, 60)
            model, served.kept, compare = step.ask, step.keep, step.compare
        else:
            tell(said)
            model, served.kept = None, model
    about = {"request_id": f"r{number}", "ts": T0 + number}
    if served.kept:
        served.loss = answers.reply(number, "large").quality - quality(served.kept)
    if is_graded:
        tell(about | {"id": f"g{number}", "model": served.kept, "quality": quality(served.kept)})
    for other in compare if has_grader else ():
        if other not in served.asked:
            tell(signal(number, other, role="comparison"))
        verdict = {"id": f"v{number}:{other}", "model": other, "role": "comparison", "agrees": True}
        if not quality(other) or not quality(served.kept):
            verdict |= {"agrees": False, "quality": quality(other), "served_quality": quality(served.kept)}
        tell(about | verdict)
    return served


def serve_all(router, numbers, **options):
    return [serve(router, number, **options) for number in numbers]


def saved(served):
    return 1 - sum(bill(model) for each in served for model in each.asked) / (len(served) * bill("large"))


def loss(served):
    return sum(each.loss for each in served) / len(served)


def opened(router, numbers=range(100), **fields):
    """The number of the next request that is checked. Those before it are left unanswered."""
    return next(number for number in numbers if router.route([request(number, **fields)])[0].is_checked)
