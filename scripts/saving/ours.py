"""Signalbox's library on recorded answers, driven as the gateway drives it: one request at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scripts.saving.table import ALLOWANCE, Result, Table
from signalbox import Certificate, Manifest, Router
from signalbox.answers import agree, terms_of
from signalbox.core.blank import blank_state
from signalbox.offline.fitting.prior import fit_prior
from signalbox_state.prior import Prior

_priors: dict[tuple[str, int, bytes], Prior] = {}
"""Scenarios that share a history share its fit."""


@dataclass(frozen=True)
class Scenario:
    known: float = 0.5  # the share of the table that is graded history
    max_calls: int = 1
    compare: float = 0.0
    has_grader: bool = False  # for compared answers that differ
    thumbs: float = 0.0  # the share of the served answers that their callers grade
    is_shifted: bool = False  # The history is on other topics than the served requests.
    has_break: bool = False  # For the middle third of the stream, every answer but the baseline's is empty.
    has_terms: bool = True


def router_for(table: Table, scenario: Scenario, seed: int, past: np.ndarray) -> Router:
    baseline = {"model": table.models[table.baseline], "max_quality_loss": ALLOWANCE, "compare": scenario.compare}
    sections = {"seed": seed, "baseline": baseline, "cascade": {"max_calls": scenario.max_calls}}
    manifest, key = Manifest.from_mapping({"models": table.prices} | sections), (table.name, seed, past.tobytes())
    if not len(past):
        return Router.from_manifest(manifest)
    if key not in _priors:
        _priors[key] = fit_prior([table.rows[row] for row in past], manifest)
    return Router(blank_state(manifest, _priors[key]))


def served_by_signalbox(table: Table, scenario: Scenario, seed: int) -> Result:
    split = table.split_by_topic if scenario.is_shifted else table.split
    past, served = split(seed, int(scenario.known * len(table.rows)))
    is_broken = scenario.has_break & (3 * np.arange(len(served)) // len(served) == 1)
    router, random, kept, spent = router_for(table, scenario, seed, past), np.random.default_rng([seed, 1]), [], 0.0
    for row, is_empty in zip(served.tolist(), is_broken.tolist(), strict=True):
        exchange = _Exchange(router, table, row, has_terms=scenario.has_terms, is_broken=is_empty)
        model, rivals = exchange.answer()
        if random.random() < scenario.thumbs:
            router.observe([exchange.about(model, "thumb") | {"quality": exchange.outcomes[model].quality}])
        router.observe([exchange.compared(model, rival, is_graded=scenario.has_grader) for rival in rivals])
        kept.append(table.models.index(model))
        spent += sum(table.cost[row, table.models.index(called)] for called in exchange.called)
    return table.result(served, np.array(kept), spent, is_broken & (np.array(kept) != table.baseline))


class _Exchange:
    def __init__(self, router: Router, table: Table, row: int, *, has_terms: bool, is_broken: bool) -> None:
        self._router, self._table, self._row = router, table, row
        self._has_terms, self._is_broken = has_terms, is_broken
        self.outcomes, self.called = table.rows[row].outcomes, list[str]()

    def answer(self) -> tuple[str, list[str]]:
        """The model whose answer is used, and those to compare with it."""
        content = self._table.rows[self._row]
        fields = {"prompt": content.prompt, "messages": content.messages, "tools": content.tools}
        certificate: Certificate = self._router.route([{"id": str(self._row), "cascade": True} | fields])[0]
        decision = certificate.decision()
        if not decision.is_checked:
            self._router.observe([self._call(decision.model)])
            return decision.model, decision.compare
        step = self._router.step(self._call(decision.model))
        while step.ask is not None:
            step = self._router.step(self._call(step.ask))
        return step.keep, step.compare

    def compared(self, served: str, rival: str, *, is_graded: bool) -> dict[str, Any]:
        ours, theirs = self.outcomes[served], self.outcomes[rival]
        signal = self.about(rival, "verdict") if rival in self.called else self._call(rival)
        signal |= {"role": "comparison", "agrees": agree(ours.answer, theirs.answer)}
        if is_graded and not signal["agrees"]:
            signal |= {"quality": theirs.quality, "served_quality": ours.quality}
        return signal

    def about(self, model: str, what: str) -> dict[str, Any]:
        return {"id": f"{self._row}:{model}:{what}", "request_id": str(self._row), "model": model}

    def _call(self, model: str) -> dict[str, Any]:
        outcome, terms = self.outcomes[model], self._table.terms[self._row][model]
        if self.called:
            first = self.outcomes[self.called[0]].answer
            terms = terms_of(self._table.questions[self._row], outcome.answer, first=first)
        if self._is_broken and model != self._table.models[self._table.baseline]:
            terms = terms_of(self._table.questions[self._row], {"content": ""})
        self.called.append(model)
        usage = {"input_tokens": outcome.input_tokens, "output_tokens": outcome.output_tokens}
        return self.about(model, "call") | usage | {"status": "ok", "answer_terms": terms if self._has_terms else None}
