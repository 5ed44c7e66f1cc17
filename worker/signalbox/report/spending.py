"""The ledger, added up from a log."""

from collections import defaultdict

from signalbox.report.contents import Spend, TenantLine
from signalbox_schemas.records import AuditRecord, CascadeStep, Certificate, Charge, Match, Observation


class Spending:
    def __init__(self) -> None:
        self._by_model = defaultdict[str, float](float)
        self._tenants: dict[str | None, TenantLine] = {}

    def take(self, record: AuditRecord) -> None:
        if isinstance(record, Certificate):
            line = self._line(record.constraints.tenant)
            line.requests += 1
            line.refused += record.model is None
            line.reserved_usd += record.estimate.cost_usd if record.estimate else 0.0
        elif isinstance(record, Observation) and record.charge is not None:
            self._charge(record.charge)
            if record.charge.billed_usd:
                self._by_model[record.signal.model] += record.charge.billed_usd
        elif isinstance(record, CascadeStep) and record.charge is not None:
            self._charge(record.charge)
        elif isinstance(record, Match):
            for charge in record.charges:
                self._charge(charge)

    def spend(self) -> Spend:
        lines = sorted(self._tenants.values(), key=lambda line: (-line.billed_usd, line.tenant or ""))
        for line in lines:  # A log that retention has cut frees reservations that it never made.
            line.reserved_usd = max(0.0, round(line.reserved_usd, 12))
        return Spend(
            billed_usd=sum(line.billed_usd for line in lines),
            reserved_usd=sum(line.reserved_usd for line in lines),
            by_model=dict(sorted(self._by_model.items())),
            by_tenant=[line for line in lines if line.requests or line.billed_usd],
        )

    def _line(self, tenant: str | None) -> TenantLine:
        return self._tenants.get(tenant) or self._tenants.setdefault(tenant, TenantLine(tenant))

    def _charge(self, charge: Charge) -> None:
        line = self._line(charge.tenant)
        line.billed_usd += charge.billed_usd
        line.reserved_usd += charge.reserved_usd
