"""Signalbox as a policy, with default settings unless the scenario names others."""

import math

from msgspec.structs import replace

from scripts.quality.episode import Episode
from signalbox import Manifest, Request, Signal
from signalbox.core.blank import blank_state
from signalbox.offline.fitting.prior import fit_prior
from signalbox.offline.replay.cluster import Cluster
from signalbox_schemas.records import AuditRecord
from signalbox_state.prior import Prior

_priors: dict[object, Prior] = {}


class Signalbox:
    def __init__(self, episode: Episode) -> None:
        self._episode, table, scenario = episode, episode.table, episode.scenario
        sections = {
            "objective": {
                "lambda": episode.lam,
                "cost_unit_usd": table.unit,
                "latency_unit_s": scenario.latency_unit_s,
            },
            "exploration": {"enabled": scenario.explore},
        }
        for name, settings in scenario.manifest.items():
            sections[name] = sections.get(name, {}) | settings
        self.manifest = Manifest.from_mapping({"seed": episode.seed, "models": table.prices, **sections})
        self.records: list[AuditRecord] = []
        self._cluster = Cluster(
            [blank_state(self.manifest, self._prior(), shard, scenario.shards) for shard in range(scenario.shards)]
        )
        self._told = 0

    def _prior(self) -> Prior:
        episode, table, scenario = self._episode, self._episode.table, self._episode.scenario
        key = (
            table.name,
            episode.seed,
            episode.lam,
            scenario.past,
            scenario.history,
            scenario.in_order,
            scenario.task,
            self.manifest.geometry.rank,
        )
        if key not in _priors:
            rows = [table.rows[i] for i in episode.past]
            shown = [
                {table.models[m]: row.outcomes[table.models[m]] for m in episode.shown(i)}
                for i, row in zip(episode.past, rows, strict=True)
            ]
            if len(_priors) >= 8:
                del _priors[next(iter(_priors))]
            _priors[key] = fit_prior(
                [replace(row, task=self._task(row.task), outcomes=o) for row, o in zip(rows, shown, strict=True)],
                self.manifest,
            )
        return _priors[key]

    def _task(self, task: str | None) -> str | None:
        return task if self._episode.scenario.task else None

    def route(self, rows: list[int]) -> list[int]:
        known = self._episode.table.rows
        output = self._cluster.feed(
            [Request(id=str(i), prompt=known[i].prompt, task=self._task(known[i].task), ts=0.0) for i in rows]
        )
        self.records += output.records
        models = {int(c.request_id): self.manifest.places[c.model] for c in output.answers}
        return [models[i] for i in rows]

    def learn(self, outcomes: list[tuple[int, int]]) -> None:
        self.records += self._cluster.feed([self._signal(*outcome) for outcome in outcomes]).records

    def _signal(self, row: int, model: int) -> Signal:
        episode, table, scenario = self._episode, self._episode.table, self._episode.scenario
        quality, latency = float(episode.quality[row, model]), float(table.latency[row, model])
        signal = Signal(id=str(row), request_id=str(row), model=table.models[model], ts=0.0, status="ok")
        if scenario.graded:
            signal.quality, signal.cost_usd, signal.latency_s = (
                quality,
                float(table.cost[row, model]),
                None if math.isnan(latency) else latency,
            )
        if scenario.lens:
            signal.lens, signal.terms = (
                "evaluator",
                {"intent_fit": float(episode.random.random() < 0.2 + 0.6 * quality)},
            )
        since, self._told = self._told - len(episode.stream) // 4, self._told + 1
        if scenario.lie == "absurd" and since == 0:
            signal.cost_usd = signal.latency_s = 1e9
        elif scenario.lie == "burst" and 0 <= since < 64:
            signal.quality = 0.0
        return signal
