"""Prometheus metrics, counted once a batch has committed. Labels come from the manifest, never from an event."""

import collections
import math
import time
from collections.abc import Iterable, Mapping

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from signalbox.core.shard import Output
from signalbox.kafka.settings import Topic
from signalbox.spend import Bills
from signalbox.worker.batch import Batch
from signalbox_schemas.records import Match, Observation, PoolTotal
from signalbox_state.arrays import Floats
from signalbox_state.health import EVERYONE
from signalbox_state.pools import Pools
from signalbox_state.shard import ShardState

_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Summary:
    """What the metrics need of a batch, so that its certificates can be freed before the commit is awaited."""

    def __init__(self, batch: Batch, output: Output) -> None:
        self.served, self.predicted_usd = collections.Counter[str](), collections.defaultdict[str, float](float)
        self.repeats = self.refusals = 0
        for answer in output.answers:
            if answer.model is not None and answer.estimate is not None:
                self.served[answer.model] += 1
                self.predicted_usd[answer.model] += answer.estimate.cost_usd
            elif answer.repeat:
                self.repeats += 1
            else:
                self.refusals += 1
        self.observations = [record for record in output.records if type(record) is Observation]
        self.matches = [record for record in output.records if type(record) is Match]
        self.arrivals_ms, self.dead_letters, self.forwarded = batch.arrivals_ms, batch.dead_letters, batch.forwarded


class _Latencies(Collector):
    """A histogram that takes a batch at a time. The library's own takes a lock for each value."""

    def __init__(self) -> None:
        self._counts, self._sum_s = np.zeros(len(_LATENCY_BUCKETS) + 1, np.int64), 0.0

    def observe(self, seconds: Floats) -> None:
        buckets = np.searchsorted(_LATENCY_BUCKETS, seconds)
        self._counts = self._counts + np.bincount(buckets, minlength=len(self._counts))
        self._sum_s += float(seconds.sum())

    def collect(self) -> Iterable[Metric]:
        bounds = map(floatToGoString, (*_LATENCY_BUCKETS, math.inf))
        yield HistogramMetricFamily(
            "signalbox_decision_latency_seconds",
            "From a request's Kafka time to its commit.",
            buckets=list(zip(bounds, self._counts.cumsum().tolist(), strict=True)),
            sum_value=self._sum_s,
        )


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"signalbox_{name}", help, labels, registry=registry)

        def gauge(name: str, help: str, *labels: str) -> Gauge:
            return Gauge(f"signalbox_{name}", help, labels, registry=registry)

        self._decisions = counter("decisions", "Requests that were given a model.", "model")
        self._refusals = counter("refusals", "Requests for which no model was feasible.")
        self._repeats = counter("repeats", "Requests whose id had been decided.")
        self._feedback = counter("feedback", "Signals, by whether they met their request.", "fate")
        self._spend = counter("predicted_spend_usd", "The cost predicted at decision time.", "model")
        self._bills = Bills(
            counter("reported_spend_usd", "What the ledger has billed, from reported costs or tokens.", "model"),
            counter("tenant_spend_usd", "The same, by tenant.", "tenant"),
        )
        self._matches = counter("early_signals", "Signals that were unmatched until their request came.")
        self._dead_letters = counter("dead_letters", "Events that were set aside.")
        self._forwarded = counter("forwarded", "Events that were sent on to their home shard.")
        self.lost_inputs = counter("lost_inputs", "Offsets that retention deleted before they were read.")
        self.failures = counter("shard_failures", "Errors after which the worker rejoined its group and recovered.")
        self._lag = gauge("lag", "Input offsets not yet committed, as of the last batch.", "shard", "topic")
        self._radius = gauge("trust_radius", "The trust region's radius.", "shard")
        self._out = gauge("model_out", "1 while a model is out or on probation.", "shard", "model")
        self._manifest = gauge("manifest", "1 for each shard's active manifest.", "shard", "digest")
        self._rsi = gauge("pooled_rsi", "RSI over all shards.", "lens", "digest", "model")
        self.redis_up = gauge("redis_up", "1 if the last exchange with Redis worked.")
        self._latency = _Latencies()
        registry.register(self._latency)
        self._digests: dict[int, str] = {}

    def record(self, state: ShardState, summary: Summary, lag: Mapping[Topic, int]) -> None:
        self._latency.observe(time.time() - np.array(summary.arrivals_ms) / 1000)
        self._bills.count(summary.observations + summary.matches, state.manifest)
        for metric, amounts in (
            (self._decisions, summary.served),
            (self._spend, summary.predicted_usd),
            (self._feedback, collections.Counter([observation.fate for observation in summary.observations])),
        ):
            for label, amount in amounts.items():
                metric.labels(label).inc(amount)
        self._repeats.inc(summary.repeats)
        self._refusals.inc(summary.refusals)
        self._matches.inc(sum(len(match.signal_ids) for match in summary.matches))
        self._dead_letters.inc(summary.dead_letters)
        self._forwarded.inc(summary.forwarded)
        for topic, behind in lag.items():
            self._lag.labels(state.shard, topic).set(behind)
        self._radius.labels(state.shard).set(state.learning.geometry.trust_region.radius)
        for model in state.manifest.names:
            if (outage := state.health.outages.rows.get((EVERYONE, model))) is not None:
                self._out.labels(state.shard, model).set(outage.is_open)
        if (old := self._digests.get(state.shard)) != state.manifest.digest:
            if old:
                self._manifest.remove(str(state.shard), old)
            self._digests[state.shard] = state.manifest.digest
            self._manifest.labels(state.shard, state.manifest.digest).set(1)

    def record_pools(self, by_shard: Iterable[list[PoolTotal]]) -> None:
        for key, pool in Pools.from_totals(total for totals in by_shard for total in totals).by_key.items():
            self._rsi.labels(*key[:3]).set(pool.rsi)

    def forget_shards(self) -> None:
        self._digests.clear()
        for metric in self._lag, self._radius, self._out, self._manifest:
            metric.clear()
