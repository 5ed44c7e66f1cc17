from signalbox.audit import Writer
from tests.worlds import one, router_of


def test_explain_gives_the_numbers_behind_each_exclusion_and_what_then_happened(cli):
    models = {"narrow": {"context_tokens": 16_000}, "dear": {"input_usd_per_mtok": 100.0}, "fine": {}}
    with Writer("log.jsonl") as log:
        router = router_of(models, audit=log.write, budget={"cap_usd": 1.0})
        one(router, input_tokens=20_000, max_tokens=500)
        router.observe([{"id": "s", "request_id": "r", "model": "fine", "status": "ok", "cost_usd": 0.25}])
    said = cli("audit", "explain", "r", "log.jsonl")[1]
    assert "an input of about 20,000 tokens may need 20,500 with its answer, and the window is 16,000" in said
    assert "it may cost $2.000500, and $1.000000 was left of this shard's share of the cap" in said
    assert "Then fine: ok, billed $0.250000." in said
