"""Simulated prompts, models and signals of a chosen size. Words follow Zipf's law, with numbers and punctuation."""

import itertools
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from signalbox import Manifest, Router
from signalbox.history import read_history


class Workload:
    def __init__(self, models: int = 10, characters: int = 650, history: Path | None = None) -> None:
        """With `history`, its prompts are used as they are."""
        self._random = random = np.random.default_rng(0)
        self.prices = {
            f"model-{i}": {"input_usd_per_mtok": 0.1 * (1 + i % 10), "output_usd_per_mtok": 0.4 * (1 + i % 10)}
            for i in range(models)
        }
        self.manifest = Manifest.from_mapping({"models": self.prices})
        self._skill = dict(zip(self.prices, random.uniform(0.4, 0.8, models).tolist(), strict=True))
        self._ids, self._luck = itertools.count(), itertools.cycle(random.random(10_007).tolist())
        if history:
            self.prompts = [row.prompt for row in read_history(history)]
            return
        words = [
            "".join(random.choice(list(string.ascii_lowercase), 2 + min(i // 20, random.integers(9))))
            for i in range(20_000)
        ]
        words = np.array(
            [
                random.choice([w, w.title(), f"{w},", f"{w}.", f"({i})"], p=[0.8, 0.06, 0.05, 0.05, 0.04])
                for i, w in enumerate(words)
            ]
        )
        chances = 1 / np.arange(5, 5 + len(words))
        drawn = random.choice(
            len(words), (min(4000, 10**7 // characters), characters // 3 + 1), p=chances / chances.sum()
        )
        self.prompts = [" ".join(words[row])[:characters] for row in drawn]

    def requests(self, count: int) -> list[dict[str, Any]]:
        return [
            {"id": f"request-{i}", "prompt": self.prompts[i % len(self.prompts)]}
            for i in itertools.islice(self._ids, count)
        ]

    def outcome(self, model: str) -> dict[str, float]:
        luck = next(self._luck)
        return {
            "quality": float(next(self._luck) < self._skill[model]),
            "cost_usd": 0.0003 + 0.001 * luck,
            "latency_s": 0.5 + luck,
        }

    def signal(self, request_id: str, model: str) -> dict[str, Any]:
        return {"id": f"s-{request_id}", "request_id": request_id, "model": model, **self.outcome(model)}

    def history(self, count: int) -> Iterator[dict[str, Any]]:
        return (
            request | {"outcomes": {model: self.outcome(model) for model in self.prices}}
            for request in self.requests(count)
        )

    def router(self) -> Router:
        return Router.from_manifest(self.manifest).fit(self.history(min(2000, 5 * len(self.prompts))))
