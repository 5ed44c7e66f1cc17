"""The ledger's bills as Prometheus counters, by model and by tenant."""

from collections import defaultdict
from collections.abc import Iterable

from prometheus_client import Counter

from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import AuditRecord, Match, Observation

MAX_TENANT_LABELS = 100
"""Tenants' names come from callers, so only this many get a label of their own. Reports have a line for each."""
NO_TENANT, OTHERS = "", "*"


class Bills:
    def __init__(self, by_model: Counter, by_tenant: Counter) -> None:
        self._by_model, self._by_tenant = by_model, by_tenant
        self._labelled: set[str] = set()
        # A counter cannot fall, so a bill that was corrected downward is taken off the next ones.
        self._uncounted = defaultdict[tuple[Counter, str], float](float)

    def count(self, records: Iterable[AuditRecord], manifest: Manifest) -> None:
        for record in records:
            if isinstance(record, Observation) and record.charge is not None and record.charge.billed_usd:
                self._uncounted[self._by_model, record.signal.model] += record.charge.billed_usd
                self._uncounted[self._by_tenant, self._label(record.charge.tenant, manifest)] += (
                    record.charge.billed_usd
                )
            elif isinstance(record, Match):
                for charge in record.charges:
                    self._uncounted[self._by_tenant, self._label(charge.tenant, manifest)] += charge.billed_usd
        for (counter, label), usd in list(self._uncounted.items()):
            if usd > 0:
                counter.labels(label).inc(self._uncounted.pop((counter, label)))

    def _label(self, tenant: str | None, manifest: Manifest) -> str:
        """The first tenants to be billed get their own. Half the labels are kept for those that the manifest lists."""
        if tenant is None:
            return NO_TENANT
        if len(self._labelled) < MAX_TENANT_LABELS // (1 if tenant in manifest.tenants else 2):
            self._labelled.add(tenant)
        return tenant if tenant in self._labelled else OTHERS
