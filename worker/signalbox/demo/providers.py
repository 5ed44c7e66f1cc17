"""Four simulated providers, each with its strengths, and traffic for them. No real model is called."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from signalbox.core.budget.prices import Prices
from signalbox.offline.evaluation.truth import Truth
from signalbox_schemas.events import HistoryRow, PastOutcome, Request, Signal
from signalbox_schemas.manifest import Manifest

MANIFEST = """\
[objective]
lambda = 0.1
cost_unit_usd = 0.003

[outages]
cooldown_s = 0.1  # The demo's stream lasts only seconds.
max_cooldown_s = 0.4

[models]
coder = { input_usd_per_mtok = 0.4, output_usd_per_mtok = 1.6 }
frontier = { input_usd_per_mtok = 2.5, output_usd_per_mtok = 10.0 }
mini = { input_usd_per_mtok = 0.1, output_usd_per_mtok = 0.4 }
polyglot = { input_usd_per_mtok = 0.5, output_usd_per_mtok = 1.5 }

[lenses.answer]
support = { schema_match = 1.0 }
penalty = { retries = 0.5 }
"""

# Each task has openings, subjects, and the chance that coder, frontier, mini and polyglot answer it well.
_TASKS = {
    "chat": (
        ("Hi! Can you suggest", "Thanks. What is your view of", "Tell me something fun about"),
        ("a weekend trip", "a birthday gift", "houseplants", "an easy dinner", "board games"),
        (0.75, 0.93, 0.92, 0.85),
    ),
    "code": (
        (
            "Fix this function: def run(x): return",
            "Write a Python class {} that handles",
            "Why does the compiler reject",
        ),
        ("a linked_list[i]", "parse(json)", "an async lock()", "a SQL join;", "the regex ^\\d+$"),
        (0.92, 0.86, 0.35, 0.45),
    ),
    "maths": (
        ("Prove that for every integer n > 2,", "Find all x with 3x^2 + 5 =", "Compute the integral of"),
        ("n^3 - n = 6k", "sin(x) / x", "log(7 + 2x)", "the sum 1/2^k", "a prime p < 100"),
        (0.5, 0.9, 0.25, 0.35),
    ),
    "translation": (
        ("Translate into French:", "Übersetze ins Englische:", "请把这句话翻译成英文"),
        ("the train leaves at dawn", "das Signal steht auf Rot", "火车马上就要进站了", "la gare est fermée"),
        (0.35, 0.85, 0.5, 0.93),
    ),
}
_FILLER = [
    "please",
    "kindly",
    "now",
    "today",
    "briefly",
    "carefully",
    "again",
    "first",
    "also",
    "just",
    "really",
    "simply",
]
_SECONDS = np.array([1.2, 2.5, 0.6, 1.3])
DOWN = "coder"


@dataclass(frozen=True)
class World:
    manifest: Manifest
    prompts: list[str]
    truth: Truth
    outage: range
    """The requests during which DOWN answers with errors."""

    def request(self, i: int, ts: float | None = None) -> Request:
        return Request(id=str(i), prompt=self.prompts[i], ts=ts)

    def signal(self, i: int, model: str, ts: float | None = None) -> Signal:
        signal = Signal(id=f"s{i}", request_id=str(i), model=model, ts=ts, status="error")
        if model != DOWN or i not in self.outage:
            outcome = self.outcome(i, model)
            signal.status, signal.quality, signal.cost_usd, signal.latency_s = (
                "ok",
                outcome.quality,
                outcome.cost_usd,
                outcome.latency_s,
            )
            signal.lens, signal.terms = (
                "answer",
                {"schema_match": float(bool(outcome.quality) or i % 3 == 0), "retries": float(i % 7 == 0)},
            )
        return signal

    def outcome(self, i: int, model: str) -> PastOutcome:
        truth, cell = self.truth, (i, self.manifest.places[model])
        assert truth.cost_usd is not None
        assert truth.latency_s is not None
        return PastOutcome(
            quality=float(truth.quality[cell]),
            cost_usd=float(truth.cost_usd[cell]),
            latency_s=float(truth.latency_s[cell]),
        )

    def history(self) -> Iterator[HistoryRow]:
        for i, (prompt, task) in enumerate(zip(self.prompts, self.truth.tasks, strict=True)):
            yield HistoryRow(
                id=i,
                prompt=prompt,
                task=task,
                outcomes={model: self.outcome(i, model) for model in self.manifest.names},
            )


def simulate(requests: int, seed: int = 0, outage: range = range(0)) -> World:
    generator, manifest = np.random.default_rng(seed), Manifest.parse(MANIFEST)
    tasks = generator.choice(list(_TASKS), requests).tolist()
    prompts = []
    for task in tasks:
        opening, subject = (options[generator.integers(len(options))] for options in _TASKS[task][:2])
        prompts.append(" ".join([str(opening), str(subject), *generator.choice(_FILLER, generator.integers(1, 9))]))
    shape = requests, len(manifest.names)
    quality = (generator.random(shape) < np.array([_TASKS[task][2] for task in tasks])) * 1.0
    input_tokens = np.array([[len(prompt.encode()) / 4] for prompt in prompts])
    cost = Prices(manifest).base.cost(input_tokens, generator.lognormal(5.6, 0.4, shape))
    latency = _SECONDS * generator.lognormal(0, 0.3, shape)
    for table in quality, cost:
        table[outage.start : outage.stop, manifest.places[DOWN]] = 0
    return World(manifest, prompts, Truth(manifest.names, tasks, quality, cost, latency), outage)
