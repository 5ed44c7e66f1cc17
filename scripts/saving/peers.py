"""Two published methods. Each takes its cheapest setting that loses no more than `aim` on the known rows, out of fold.

They are told each served request's true costs, and the second is given Signalbox's own terms. Both favour them.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from scripts.saving.table import Result, Table

NEIGHBOURS = 100


class Setting(NamedTuple):
    """For every row of the table."""

    kept: np.ndarray
    cost_usd: np.ndarray


def knn_router(table: Table, seed: int, known: int) -> Iterator[Setting]:
    """One call, to the model whose mean quality on the nearest known prompts is best for its cost."""
    quality = _predicted(
        KNeighborsRegressor(NEIGHBOURS), _embedded(table, seed, known), table.quality, table, seed, known
    )
    relative_cost = table.cost.mean(0) / table.cost[:, table.baseline].mean()
    for weight in np.geomspace(1e-3, 10, 200):
        kept = (quality - weight * relative_cost).argmax(1)
        yield Setting(kept, table.cost[np.arange(len(kept)), kept])


def scorer_and_threshold(table: Table, seed: int, known: int) -> Iterator[Setting]:
    """As in FrugalGPT (Chen, Zaharia and Zou, 2023): keep a cheap answer that scores well, or else ask the baseline."""
    for place, model in enumerate(table.models):
        if place == table.baseline:
            continue
        terms = DictVectorizer(sparse=False).fit_transform([row[model] for row in table.terms])
        x = np.hstack([_embedded(table, seed, known), StandardScaler().fit_transform(terms)])
        score = _predicted(RidgeCV(np.geomspace(0.1, 1e4, 11)), x, table.quality[:, place], table, seed, known)
        for threshold in np.quantile(score, np.linspace(0, 1, 101)):
            is_kept = score >= threshold
            cost = table.cost[:, place] + ~is_kept * table.cost[:, table.baseline]
            yield Setting(np.where(is_kept, place, table.baseline), cost)


def served_by(settings: list[Setting], table: Table, seed: int, known: int, aim: float) -> Result:
    past, served = table.split(seed, known)
    usual = Setting(np.full(len(table.rows), table.baseline), table.cost[:, table.baseline])
    least = table.quality[past, table.baseline].mean() - aim
    safe = [usual, *(each for each in settings if table.quality[past, each.kept[past]].mean() >= least)]
    best = min(safe, key=lambda each: each.cost_usd[past].sum())
    return table.result(served, best.kept[served], best.cost_usd[served].sum())


@lru_cache(maxsize=1)
def _embedded(table: Table, seed: int, known: int) -> np.ndarray:
    asks = [question.ask for question in table.questions]
    embed = make_pipeline(TfidfVectorizer(sublinear_tf=True), TruncatedSVD(64, random_state=0), Normalizer())
    return embed.fit([asks[row] for row in table.split(seed, known)[0]]).transform(asks)


def _predicted(learner: object, x: np.ndarray, y: np.ndarray, table: Table, seed: int, known: int) -> np.ndarray:
    past = table.split(seed, known)[0]
    predicted = learner.fit(x[past], y[past]).predict(x)
    predicted[past] = cross_val_predict(learner, x[past], y[past])
    return predicted
