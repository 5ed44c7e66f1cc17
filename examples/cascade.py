"""Check each answer, and pay for the large model only when that says so. The models are simulated.

With Kafka, use `client.route(request)` and `client.step(signal)` in the same way.
"""

from collections import Counter

from signalbox import Manifest, Router
from signalbox.answers import Question, terms_of
from signalbox.demo import answers

router = Router.from_manifest(Manifest.parse(answers.MANIFEST)).fit(answers.history(range(1000)))


def answer(number: int) -> tuple[str, dict[str, answers.Reply]]:
    """The model whose answer is to be used, and all the replies that were paid for."""
    body, request_id = answers.body(number), f"r{number}"
    [decision] = router.route([{"id": request_id, "body": body, "cascade": True}])
    question, model, replies, first = Question(body), decision.model, {}, None
    while True:
        reply = replies[model] = answers.reply(number, model)  # Call the provider here.
        terms = terms_of(question, reply.message, ending=reply.ending, first=first)
        first = first or reply.message
        signal = {"id": f"{request_id}:{model}", "request_id": request_id, "model": model, "status": "ok"}
        signal |= reply.usage | {"answer_terms": terms}
        if not decision.is_checked:
            router.observe([signal])
            return model, replies
        step = router.step(signal)
        if step.ask is None:
            return step.keep or model, replies
        model = step.ask


paths, gained = Counter(), 0.0
for number in range(1000, 2000):
    kept, replies = answer(number)
    paths[f"{', '.join(replies)}: kept {kept}"] += 1
    gained += replies[kept].quality - answers.reply(number, "large").quality
for path, count in paths.most_common():
    print(f"{count:4} asked {path}")
print(f"Quality against the large model alone: {gained / 1000:+.3f}")
