"""Version 1's pending requests and waiting signals, as today's window, attempts and feedback."""

import math

import msgspec
import numpy as np
from msgspec.structs import replace

from signalbox_schemas.manifest import Manifest
from signalbox_state.books import Attempt
from signalbox_state.learning import Feedback
from signalbox_state.v1 import evidence, stored
from signalbox_state.window import Entries, decision_row

FAILURES = ("error", "timeout", "rate_limited")
MAX_BILL_USD = 1e6
"""A larger cost counts as this much, or it would leave nothing of the cents that it is added to."""


class Pending:
    """Version 1 charged a signal's cost when its stride ended, and today it is charged as it comes.

    So the waiting signals are charged here, by version 1's rule: a request's first cost replaces its reservation,
    another model's cost is extra, and a second report of the same model's is ignored.
    """

    def __init__(self, saved: stored.Checkpoint, requests: stored.Entries) -> None:
        self._requests, self._roster = requests, saved.trends.roster
        models = Manifest.stored(saved.manifest_toml).models
        # Dollars a token, in and out. A retired model has none, and neither has the last row, which is a refusal's.
        self._prices = np.full((len(self._roster) + 1, 2), np.nan)
        for name, model in models.items():
            self._prices[self._roster.index(name)] = model.input_usd_per_mtok / 1e6, model.output_usd_per_mtok / 1e6
        self._payers: list[int] = requests.rows["settled_by"].tolist()
        self.feedback = [self._charged(each) for each in saved.progress.waiting]
        in_period = max(saved.progress.cap_from - requests.first, 0)
        self.cap_change_usd = sum(f.billed_usd + f.reserved_usd for f in self.feedback if f.request >= in_period)

    def entries(self) -> Entries:
        """No estimate or ranking was kept. An answer's predicted length is the one that its reservation implies."""
        old = self._requests
        rows = evidence.by_name(old.rows, decision_row(len(self._roster)))
        rows["serial"], rows["estimate"], rows["ranking"] = np.arange(old.first, old.next), np.nan, -1
        price_in, price_out = self._prices[rows["model"]].T
        for_output = np.maximum(rows["reserved_usd"] - price_in * rows["input_tokens"], 0)
        np.divide(for_output, price_out, out=rows["output_tokens"], where=price_out > 0)
        return Entries(ids=old.ids, tenants=[None] * len(rows), times=old.times, seqs=old.rows["seq"], rows=rows)

    def attempts(self) -> dict[str, bytes]:
        """One for each request whose cost has come, so that no later signal frees its reservation or bills it again.

        The amounts were not kept. Zeros mark them as told, so that a second report is not learned from either.
        """
        told = Attempt(number=1, model="", input_tokens=0, output_tokens=0, reported_usd=0, is_closed=True)
        paid = [msgspec.msgpack.encode([replace(told, model=model)]) for model in self._roster]
        payers = dict(zip(self._requests.ids, self._payers, strict=True))  # Of an id that came again, the later counts.
        return {id: paid[payer] for id, payer in payers.items() if payer >= 0}

    def _charged(self, waiting: stored.Waiting) -> Feedback:
        signal, place = waiting.signal, max(waiting.request - self._requests.first, -1)
        new = Feedback(
            model=self._roster.index(signal.model),
            request=place,
            quality=None if signal.status in FAILURES else signal.quality,
            failed=None if math.isnan(waiting.failed) else waiting.failed,
        )
        if not math.isnan(waiting.u):
            new.u, new.weight = waiting.u, signal.weight
        if signal.status in (None, "ok"):
            new.latency_s, new.cost_usd = signal.latency_s, signal.cost_usd
            new.input_tokens, new.output_tokens = signal.input_tokens, signal.output_tokens
        if place >= 0 and self._payers[place] != new.model and (usd := self._cost(signal, new)) is not None:
            new.billed_usd = min(usd, MAX_BILL_USD)
            if self._payers[place] < 0:
                new.reserved_usd = -float(self._requests.rows["reserved_usd"][place])
            self._payers[place] = new.model
        return new

    def _cost(self, signal: stored.Signal, about: Feedback) -> float | None:
        if signal.cost_usd is not None or signal.output_tokens is None:
            return signal.cost_usd
        estimated = self._requests.rows["input_tokens"][about.request]
        tokens = estimated if signal.input_tokens is None else signal.input_tokens, signal.output_tokens
        return float(self._prices[about.model] @ tokens)
