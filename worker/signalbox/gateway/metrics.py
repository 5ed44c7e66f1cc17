"""The gateway's Prometheus metrics. No request can add labels without bound."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from signalbox.gateway.calls.attempt import Attempt
from signalbox_schemas.events import Signal

_CALL_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_OVERHEAD_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
_QUALITY_BUCKETS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
_AGAINST_BASELINE = {
    "spent_usd": ("All that the audit log has billed.",),
    "saved_usd": ("The saving over the audit log, with its 95% interval.", "bound"),
    "quality_change": ("Likewise. It is NaN without the grades to tell.", "bound"),
    "moved_share": ("The share of requests that another model answered.",),
    "max_quality_loss": ("The allowance.",),
    "promise_at_risk": ("1 if quality has fallen, and lately by more than the allowance.",),
}
_TOKEN_KINDS = ("input", "output", "cached_input", "cache_write")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"signalbox_gateway_{name}", help, labels, registry=registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"signalbox_gateway_{name}", help, labels, buckets=buckets, registry=registry)

        # Finding a metric by its labels takes longer than counting, so those of every request are cached.
        self.requests = cache(
            counter("requests", "Requests, by the status of the reply. 499 is a hang-up.", "api", "status").labels
        )
        self.fallbacks = counter("fallbacks", "Times that a model failed and another was tried.", "model")
        self.standby_decisions = counter("standby_decisions", "Decisions made here, because no worker answered.")
        self.reloads = counter("reloads", "Changes to the manifest or the upstreams file.", "result")
        self.comparisons = counter("comparisons", "Answers that were asked for in the background.", "result")
        self.steps = counter("cascade_steps", "What followed a checked answer: keep, ask, or unchecked.", "step")
        self.against_baseline = {
            name: Gauge(f"signalbox_gateway_{name}", help, ["baseline", *labels], registry=registry)
            for name, (help, *labels) in _AGAINST_BASELINE.items()
        }
        self._attempts = cache(counter("attempts", "Calls to upstreams.", "model", "status").labels)
        self._tokens = cache(
            counter("tokens", "Tokens. The two cache kinds are parts of the input.", "model", "kind").labels
        )
        self._latency = cache(
            histogram("upstream_seconds", "The whole of a call that answered.", _CALL_BUCKETS, "model").labels
        )
        self._first_token = histogram(
            "time_to_first_token_seconds", "From a streamed call to its first content.", _CALL_BUCKETS, "model"
        )
        self.overhead = histogram(
            "overhead_seconds", "A request's time outside its calls, once its body is in.", _OVERHEAD_BUCKETS
        )
        self.quality = histogram("quality", "Grades that came to /v1/feedback.", _QUALITY_BUCKETS, "model")
        self.open_requests = Gauge("signalbox_gateway_open_requests", "Requests being served.", registry=registry)
        self.dropped_signals = Gauge(
            "signalbox_gateway_dropped_signals", "Signals that Kafka never took.", registry=registry
        )

    def count_attempt(self, attempt: Attempt, signal: Signal) -> None:
        model = attempt.model
        self._attempts(model, signal.status).inc()
        if attempt.fault is None and attempt.latency_s is not None:
            self._latency(model).observe(attempt.latency_s)
        if attempt.first_token_s is not None:
            self._first_token.labels(model).observe(attempt.first_token_s)
        counts = signal.input_tokens, signal.output_tokens, signal.cached_input_tokens, signal.cache_write_tokens
        for kind, tokens in zip(_TOKEN_KINDS, counts, strict=True):
            if tokens:
                self._tokens(model, kind).inc(tokens)
