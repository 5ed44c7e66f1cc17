import pytest
from prometheus_client import CollectorRegistry, Counter

from signalbox.spend import MAX_TENANT_LABELS, Bills
from tests.worlds import router_of


def test_ten_thousand_tenants_give_few_labels_and_a_correction_is_not_counted_twice():
    registry, records = CollectorRegistry(), []
    bills = Bills(*(Counter(label, "", [label], registry=registry) for label in ("model", "tenant")))
    router = router_of(audit=records.extend, tenants={"t9999": {}})
    for name, usd in ("first", 3.0), ("corrected", 1.0):
        signal = {"model": "a", "cost_usd": usd}
        router.observe({"id": f"{name}{i}", "request_id": str(i % 100), "tenant": f"t{i}"} | signal for i in range(100))
    router.observe({"id": str(i), "tenant": f"t{i}", "model": "a", "cost_usd": 5.0} for i in range(10_000))
    for record in records:
        bills.count([record], router.manifest)
    by_tenant = {s.labels["tenant"]: s.value for m in registry.collect() for s in m.samples if s.name == "tenant_total"}
    assert len(by_tenant) <= MAX_TENANT_LABELS + 1
    assert by_tenant["t9999"] == 5.0
    assert sum(by_tenant.values()) == registry.get_sample_value("model_total", {"model": "a"}) == pytest.approx(50_100)
