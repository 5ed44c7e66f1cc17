"""All that a log says about one request: why it got its model, and what then happened."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from signalbox.audit import explain
from signalbox.audit.derivation import size_of
from signalbox.core.budget.ledger import CAP, TENANT_CAP
from signalbox.core.decision.constants import CONSTANTS
from signalbox.core.decision.feasibility import Rules
from signalbox_schemas.events import NO_MODEL
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import (
    Anchor,
    AuditRecord,
    CascadeStep,
    Certificate,
    Constants,
    Contrast,
    Observation,
    PolicyChange,
)


@dataclass
class Story:
    certificate: Certificate | None = None
    later: list[Observation | Contrast | CascadeStep] = field(default_factory=list)
    manifest: Manifest | None = None  # None if retention has taken it
    constants: Constants = field(default_factory=lambda: CONSTANTS)

    @classmethod
    def of(cls, request_id: str, records: Iterable[AuditRecord]) -> "Story":
        story, texts, constants = cls(), dict[str, str](), dict[int, Constants]()
        for record in records:
            if isinstance(record, Anchor | PolicyChange):
                texts[record.manifest] = record.manifest_toml
                if isinstance(record, Anchor) and record.constants is not None:
                    constants[record.shard] = record.constants
            elif isinstance(record, Observation | Contrast | CascadeStep) and _request_of(record) == request_id:
                story.later.append(record)
            elif isinstance(record, Certificate) and record.request_id == request_id and story.certificate is None:
                story.certificate, story.constants = record, constants.get(record.shard, CONSTANTS)
        if story.certificate is not None and story.certificate.manifest in texts:
            story.manifest = Manifest.stored(texts[story.certificate.manifest])
        return story

    @property
    def signals(self) -> list[Observation]:
        return [record for record in self.later if isinstance(record, Observation)]

    @property
    def steps(self) -> list[CascadeStep]:
        return [record for record in self.later if isinstance(record, CascadeStep)]

    def exclusions(self) -> Iterator[str]:
        """The numbers behind each exclusion that has any."""
        if (c := self.certificate) is None:
            return
        for model, reasons in c.candidates.excluded.items():
            for reason in reasons:
                if model in c.candidates.models and (numbers := self._numbers(c, model, reason)):
                    yield f"{model} is excluded by {reason}: {numbers}."
        for model in c.probed:
            yield f"{model} was let past a ceiling as a probe, to find out whether it meets it now."

    def events(self) -> Iterator[str]:
        for record in self.later:
            if isinstance(record, Observation):
                yield _told(record)
            else:
                yield explain.appraisal(record) if isinstance(record, Contrast) else explain.weighing(record)

    def _numbers(self, c: Certificate, model: str, reason: str) -> str | None:
        rivals, asked = c.candidates, c.constraints
        place = rivals.models.index(model)
        most_usd = max(rivals.cost_usd[place], rivals.cost_high_usd[place])
        room = {CAP: c.cap_room_usd, TENANT_CAP: c.tenant_room_usd}.get(reason)
        if room is not None:
            whose = "the cap" if reason == CAP else f"the cap of {asked.tenant!r}"
            left = f"${max(room, 0):.6f} was left of this shard's share of {whose}{self._cap(c, reason)}"
            return f"it may cost ${most_usd:.6f}, and {left}"
        if reason == "max_cost_usd" and asked.max_cost_usd is not None:
            return f"it may cost ${rivals.cost_high_usd[place]:.6f}, and the ceiling is ${asked.max_cost_usd:.6f}"
        if reason == "max_latency_s" and asked.max_latency_s is not None:
            return f"it may take {rivals.latency_high_s[place]:.2f} s, and the ceiling is {asked.max_latency_s:g} s"
        if reason == "deadline" and asked.deadline_ts is not None:
            return f"the deadline had passed {c.ts - asked.deadline_ts:.3f} s before"
        if self.manifest is None or self.manifest.names != rivals.models:
            return None
        declared = self.manifest.models[model]
        if reason == "context_window" and declared.context_tokens:
            needed = c.input_tokens
            if c.schema_version > 1:
                needed = Rules(self.manifest, self.constants).window_needed(model, size_of(c), asked.max_tokens)
            return (
                f"an input of about {c.input_tokens:,} tokens may need {needed:,} with its answer, "
                f"and the window is {declared.context_tokens:,}"
            )
        if reason == "max_output_tokens" and asked.max_tokens and declared.max_output_tokens:
            return f"`max_tokens` is {asked.max_tokens:,}, and it writes at most {declared.max_output_tokens:,}"
        if reason == "rpm" and declared.rpm:
            return f"this shard had used its share of {declared.rpm:,} requests a minute"
        if reason == "tpm" and declared.tpm:
            return (
                f"an input of about {c.input_tokens:,} tokens did not fit in what was left "
                f"of this shard's share of {declared.tpm:,} tokens a minute"
            )
        return None

    def _cap(self, c: Certificate, reason: str) -> str:
        if self.manifest is None:
            return ""
        terms = self.manifest.budget if reason == CAP else self.manifest.terms_of(c.constraints.tenant)
        return "" if terms is None or terms.cap_usd is None else f", which is ${terms.cap_usd:,.2f}"


def _request_of(record: Observation | Contrast | CascadeStep) -> str | None:
    return record.signal.request_id if isinstance(record, Observation) else record.request_id


def _told(record: Observation) -> str:
    signal, said = record.signal, list[str]()
    if signal.notice == "fallback":
        used = "no model" if signal.model == NO_MODEL else f"its fallback, {signal.model}"
        return f"The caller got no decision in time, and used {used}."
    said += [signal.status] if signal.status else []
    said += [f"quality {signal.quality:g}"] if signal.quality is not None else []
    said += [f"{signal.latency_s:g} s"] if signal.latency_s is not None else []
    said += [f"billed ${record.charge.billed_usd:.6f}"] if record.charge and record.charge.billed_usd else []
    said += [f"as a {signal.role}"] if signal.role else []
    said += [] if signal.agrees is None else ["the answers agree" if signal.agrees else "the answers differ"]
    attempt = f", attempt {signal.attempt}" if signal.attempt else ""
    return f"Then {signal.model}{attempt}: {', '.join(said) or 'a signal'}."
