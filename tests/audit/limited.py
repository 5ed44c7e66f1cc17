"""A short simulated log with tenants, caps, rates, a probe past a ceiling, early signals and notices."""

import tomllib

from signalbox import Manifest, Router
from signalbox.audit import Writer
from signalbox.demo.providers import MANIFEST
from tests.worlds import T0


def limited_manifest():
    """The demo's models, so that `what-if` can compare the two."""
    tables = tomllib.loads(MANIFEST) | {"budget": {"cap_usd": 1.0}, "tenants": {"*": {"cap_usd": 0.05}}}
    tables["models"]["mini"] |= {"rpm": 2, "context_tokens": 2000, "max_output_tokens": 500}
    tables["models"]["coder"] |= {"tpm": 1000}
    return Manifest.from_mapping(tables)


def limited_log(path):
    with Writer(path) as writer:
        router = Router.from_manifest(limited_manifest(), audit=writer.write)

        def ask(id, **fields):
            return router.route([{"id": id, "prompt": "Hello", "ts": T0, **fields}])[0].model

        def tell(id, request_id, model, **fields):
            router.observe([{"id": id, "request_id": request_id, "model": model, "ts": T0, **fields}])

        tell("probed", "probe", ask("probe", max_latency_s=0.05), status="ok", latency_s=0.01)
        tell("ahead", "early", "frontier", status="ok", cost_usd=0.004, quality=1)
        ask("early", tenant="beta", allowed_models=["frontier"])
        tell("failed", "2", ask("2", tenant="=acme"), attempt=1, status="timeout")
        tell("dear", "2", "frontier", attempt=2, status="ok", cost_usd=0.06, quality=1)
        ask("spent", tenant="=acme")
        ask("r2", max_cost_usd=1e-3, tenant="beta")
        tell("gave up", "r2", "frontier", notice="fallback")
        for number in range(4):
            ask(f"mini{number}", allowed_models=["mini"])
        ask("limited", input_tokens=5000, max_tokens=600)
        tell("wait", None, "polyglot", status="rate_limited", tenant="beta", retry_after_s=60)
        ask("waiting", tenant="beta")
        tell("lift", None, "*", notice="lift")
        tell("stray", "unknown", "mini", input_tokens=900, cached_input_tokens=800, output_tokens=10, tenant="beta")
    return path
