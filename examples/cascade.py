"""Check each answer, and pay for the large model only when that says so. The models are simulated.

    python examples/cascade.py

With --kafka the decisions and the steps come from a worker, which you start first:

    signalbox demo --cascade
    signalbox topics create
    signalbox worker --manifest signalbox-demo/cascade.toml --state signalbox-demo/cascade.state
"""

import sys
import uuid
from collections import Counter

from signalbox import Client, Manifest, Router
from signalbox.answers import Question, terms_of
from signalbox.demo import answers

REQUESTS = 200


def answer(router: Router | Client, number: int) -> tuple[str, dict[str, answers.Reply]]:
    """The model whose answer is to be used, and all the replies that were paid for."""
    body, request_id = answers.body(number), uuid.uuid4().hex
    request = {"id": request_id, "body": body, "cascade": True}
    decision = router.route(request, timeout=30) if isinstance(router, Client) else router.route([request])[0]
    question, model, replies, first = Question(body), decision.model, {}, None
    while True:
        reply = replies[model] = answers.reply(number, model)  # Call the provider here.
        terms = terms_of(question, reply.message, ending=reply.ending, first=first)
        first = first or reply.message
        signal = {"id": f"{request_id}:{model}", "request_id": request_id, "model": model, "status": "ok"}
        signal |= reply.usage | {"answer_terms": terms}
        if not decision.is_checked:
            router.observe(signal if isinstance(router, Client) else [signal])
            return model, replies
        step = router.step(signal)
        if step.ask is None:
            return step.keep or model, replies
        model = step.ask


def show(router: Router | Client) -> None:
    paths, gained = Counter(), 0.0
    for number in range(REQUESTS):
        kept, replies = answer(router, number)
        paths[f"{', '.join(replies)}: kept {kept}"] += 1
        gained += replies[kept].quality - answers.reply(number, "large").quality
    for path, count in paths.most_common():
        print(f"{count:4} asked {path}")
    print(f"Quality against the large model alone: {gained / REQUESTS:+.3f}")


if "--kafka" in sys.argv:
    with Client.from_env() as client:
        show(client)
else:
    show(Router.from_manifest(Manifest.parse(answers.MANIFEST)).fit(answers.history(range(-1000, 0))))
