"""A simulated team that uses one dear model, where a cheap one is as good at letters and far worse at proofs."""

from dataclasses import dataclass, field

import numpy as np

from signalbox import Router
from tests.worlds import T0, manifest_of

PRICES = {"cheap": 0.5, "dear": 10.0}
WORDS = {
    "letter": ["write", "polite", "letter", "thanks", "email", "friend", "invite", "reply"],
    "proof": ["prove", "theorem", "integral", "prime", "lemma", "matrix", "bound", "series"],
}


def manifest_with(baseline=None, models=PRICES, capabilities=(), **sections):
    priced = {
        name: {"input_usd_per_mtok": usd, "output_usd_per_mtok": usd, "capabilities": capabilities}
        for name, usd in models.items()
    }
    return manifest_of(priced, baseline={"model": "dear"} | (baseline or {}), **sections)


def bill(model, outcome):
    return PRICES[model] * (outcome["input_tokens"] + outcome["output_tokens"]) / 1e6


@dataclass
class Run:
    certificates: list = field(default_factory=list)
    losses: list = field(default_factory=list)  # in expectation
    spent_usd: float = 0.0
    baseline_usd: float = 0.0

    @property
    def loss(self):
        return np.mean(self.losses)

    @property
    def moved(self):
        return np.mean([c.model != "dear" for c in self.certificates])

    @property
    def saved(self):
        return 1 - self.spent_usd / self.baseline_usd


class Office:
    def __init__(self, seed=0, letter=0.9, proof=0.4, has_grader=True):
        """`letter` and `proof` are the cheap model's chances of a good answer. The dear one's is 0.9."""
        self.random, self.cheap, self.count = np.random.default_rng(seed), {"letter": letter, "proof": proof}, 0
        self.has_grader = has_grader

    def verdict(self, c, model, outcomes):
        """The signal for a comparison. Two answers agree if they are equally good."""
        own, served = dict(outcomes[model]), outcomes[c.model]["quality"]
        quality = own.pop("quality")
        said = own | {"id": f"c{c.request_id}", "model": model, "role": "comparison", "agrees": quality == served}
        return said | {"quality": quality, "served_quality": served} if self.has_grader and quality != served else said

    def row(self, topic=None):
        """A prompt with both models' outcomes, and its topic. The cheap model's answers are half as long."""
        topic = topic or ("letter", "proof")[self.random.integers(2)]
        prompt = " ".join(WORDS[topic][word] for word in self.random.integers(8, size=6))
        luck, length = self.random.random(), int(self.random.lognormal(5, 0.5))
        outcomes = {
            "dear": {"quality": float(luck < 0.9), "input_tokens": 10, "output_tokens": 2 * length},
            "cheap": {"quality": float(luck < self.cheap[topic]), "input_tokens": 10, "output_tokens": length},
        }
        return {"prompt": prompt, "outcomes": outcomes}, topic

    def history(self, count=1000):
        return [self.row()[0] for _ in range(count)]

    def fitted(self, baseline=None, audit=None, **sections):
        return Router.from_manifest(manifest_with(baseline, **sections), audit=audit).fit(self.history())

    def serve(self, router, count, graded=lambda model, quality: 0.0, block=50, late=0, topic=None, **fields):
        """`graded` is an answer's chance of a grade, which comes `late` blocks after its bill."""
        run, grades = Run(), [[] for _ in range(late)]
        for _ in range(count // block):
            rows, ts = [self.row(topic) for _ in range(block)], T0 + self.count / 10
            asked = [{"id": f"r{self.count + i}", "prompt": row["prompt"], "ts": ts} for i, (row, _) in enumerate(rows)]
            self.count += block
            bills = []
            grades.append([])
            for c, (row, own_topic) in zip(router.route(each | fields for each in asked), rows, strict=True):
                outcome, about = (
                    dict(row["outcomes"][c.model]),
                    {"request_id": c.request_id, "model": c.model, "ts": ts},
                )
                quality = outcome.pop("quality")
                bills.append(about | outcome | {"id": f"b{c.request_id}", "status": "ok"})
                if self.random.random() < graded(c.model, quality):
                    grades[-1].append(about | {"id": f"g{c.request_id}", "quality": quality})
                for model in c.compare:
                    bills.append(about | self.verdict(c, model, row["outcomes"]))
                    run.spent_usd += bill(model, row["outcomes"][model])
                run.certificates.append(c)
                run.losses.append((0.9 - self.cheap[own_topic]) * (c.model == "cheap"))
                run.spent_usd += bill(c.model, outcome)
                run.baseline_usd += bill("dear", row["outcomes"]["dear"])
            router.observe(bills + grades.pop(0))
        return run


def always(_model, _quality):
    return 1.0
