"""The peers, each with a small grid of settings of which its best is kept.

Those that need an embedding get TF-IDF reduced by SVD, so that the benchmark downloads nothing.
"""

from functools import lru_cache, partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from scripts.peers import VowpalWabbit, pareto_bandit
from scripts.quality.episode import Episode, Table


@lru_cache(maxsize=4)
def _embedded(table: Table, past: tuple[int, ...], width: int) -> np.ndarray:
    prompts = [row.prompt for row in table.rows]
    embed = make_pipeline(TfidfVectorizer(sublinear_tf=True), TruncatedSVD(width, random_state=0), Normalizer())
    return embed.fit([prompts[i] for i in past]).transform(prompts)


class Frozen:
    def __init__(self, episode: Episode, method: str, size: int) -> None:
        x, utility = _embedded(episode.table, tuple(episode.past), 64), episode.utility[episode.past]
        if method == "kNN":
            self._scores = KNeighborsRegressor(size).fit(x[episode.past], utility).predict(x)
        else:
            labels = KMeans(size, n_init=1, random_state=0).fit(x[episode.past]).predict(x)
            self._scores = np.array([utility[labels[episode.past] == label].sum(0) for label in range(size)])[labels]

    def route(self, rows: list[int]) -> list[int]:
        return self._scores[rows].argmax(1).tolist()

    def learn(self, outcomes: list[tuple[int, int]]) -> None:
        """It is frozen."""


def _past_outcomes(episode: Episode) -> list[tuple[int, int]]:
    return [(row, model) for row in episode.past.tolist() for model in episode.shown(row)]


class Thompson:
    """Gaussian, with no context, and with evidence that is discounted after each block."""

    def __init__(self, episode: Episode, discount: float) -> None:
        self._episode, self._discount, self._sums = episode, discount, np.zeros((2, len(episode.table.models)))
        self.learn(_past_outcomes(episode)[-200 * len(episode.table.models) :])

    def route(self, rows: list[int]) -> list[int]:
        count, total = self._sums
        noise = self._episode.random.normal(size=(len(rows), len(count)))
        return ((total + 0.5) / (count + 1) + 0.3 * noise / np.sqrt(count + 1)).argmax(1).tolist()

    def learn(self, outcomes: list[tuple[int, int]]) -> None:
        self._sums *= self._discount
        for row, model in outcomes:
            self._sums[:, model] += 1, self._episode.utility[row, model]


class Wabbit:
    """SquareCB on words by model. Its loss holds each model's mean cost."""

    def __init__(self, episode: Episode, gamma: int) -> None:
        self._episode, self._chances = episode, dict[int, float]()
        self._penalties = episode.penalty[episode.past].mean(0)
        self._vw = VowpalWabbit(len(episode.table.models), f"--gamma_scale {gamma}")
        self.learn(_past_outcomes(episode))

    def route(self, rows: list[int]) -> list[int]:
        chosen = []
        for row in rows:
            chances = np.array(self._vw.predict(self._episode.table.rows[row].prompt))
            chosen.append(model := int(self._episode.random.choice(len(chances), p=chances / chances.sum())))
            self._chances[row] = chances[model]
        return chosen

    def learn(self, outcomes: list[tuple[int, int]]) -> None:
        for row, model in outcomes:
            loss = self._penalties[model] - self._episode.quality[row, model]
            self._vw.learn(self._episode.table.rows[row].prompt, model, loss, self._chances.get(row, 1.0))


class Pareto:
    def __init__(self, episode: Episode, cost_penalty: float) -> None:
        self._episode, self._ids, table = episode, dict[int, str](), episode.table
        x = _embedded(table, tuple(episode.past), 25)
        self._x = np.column_stack([(x - x.mean(0)) / x.std(0), np.ones(len(x))])
        self._router = pareto_bandit(table.prices, cost_penalty=cost_penalty * episode.lam**0.5)
        for row, model in _past_outcomes(episode)[-300 * len(table.models) :]:
            self._router.update(table.models[model], self._x[row], float(episode.quality[row, model]))

    def route(self, rows: list[int]) -> list[int]:
        routed = [self._router.route(self._x[row]) for row in rows]
        self._ids |= {row: log.request_id for row, (_, log) in zip(rows, routed, strict=True)}
        return [self._episode.table.models.index(model) for model, _ in routed]

    def learn(self, outcomes: list[tuple[int, int]]) -> None:
        for row, model in outcomes:
            self._router.process_feedback(self._ids[row], float(self._episode.quality[row, model]))


FROZEN = {
    "kNN": [partial(Frozen, method="kNN", size=size) for size in (40, 100)],
    "k-means": [partial(Frozen, method="k-means", size=size) for size in (10, 25)],
}
LEARNING = {
    "Thompson, no context": [partial(Thompson, discount=discount) for discount in (0.95, 1.0)],
    "Vowpal Wabbit": [partial(Wabbit, gamma=gamma) for gamma in (10, 1000)],
    "ParetoBandit": [partial(Pareto, cost_penalty=penalty) for penalty in (0.3, 1.0)],
}
