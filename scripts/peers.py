"""The peer libraries, set up once for both benchmarks. They are development dependencies only."""

import logging
import re
from typing import Any

_WORD = re.compile(r"\w+")


class VowpalWabbit:
    """`--cb_explore_adf`, from text, with words crossed with the model."""

    def __init__(self, models: int, options: str = "") -> None:
        from vowpalwabbit import Workspace

        self._workspace = Workspace(f"--cb_explore_adf -q sa --squarecb --quiet -b 20 {options}")
        self._actions = [f"|a m{model}" for model in range(models)]

    def predict(self, prompt: str) -> list[float]:
        return self._workspace.predict(self._example(prompt))

    def learn(self, prompt: str, model: int, loss: float, chance: float) -> None:
        example = self._example(prompt)
        example[1 + model] = f"0:{loss}:{chance} {example[1 + model]}"
        self._workspace.learn(example)

    def _example(self, prompt: str) -> list[str]:
        return ["shared |s " + " ".join(_WORD.findall(prompt.lower())), *self._actions]


def pareto_bandit(prices: dict[str, dict[str, float]], **options: Any) -> Any:
    """It takes a ready vector of 25 features and a constant, as its own encoder would give."""
    from pareto_bandit import BanditRouter
    from pareto_bandit.feature_service import FeatureService
    from pareto_bandit.storage import EphemeralContextStore

    logging.getLogger("pareto_bandit").setLevel(logging.ERROR)
    registry = {
        m: {"input_cost_per_m": p["input_usd_per_mtok"], "output_cost_per_m": p["output_usd_per_mtok"]}
        for m, p in prices.items()
    }
    features = FeatureService.for_precomputed(26)
    return BanditRouter.create(
        registry, priors="none", feature_service=features, context_store=EphemeralContextStore(), **options
    )
