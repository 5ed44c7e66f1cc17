"""A real LiteLLM proxy with the plug-in. It is asked, and its log is read, in the same way as the gateway."""

import os
from contextlib import suppress

import anthropic
import httpx
import openai

from scripts import litellm_proxy
from scripts.harness import WorkerProcess, eventually
from scripts.stack import free_port
from signalbox import audit
from tests.gateway.running import MANIFEST, UPSTREAM_KEY, Gateway

MASTER_KEY = "sk-master-0123456789abcdef0123456789"
STEADY = "outages = {failures = 1000000, max_retry_after_s = 1e-9, cooldown_s = 1e-9}\n"

# LiteLLM's own keys need a database, and this stands in for its table of them.
KEYS = f"""
from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth

KEYS = {{
    "{MASTER_KEY}": dict(user_role="proxy_admin"),
    "sk-acme": dict(team_id="acme"),
    "sk-bolt": dict(team_id="bolt"),
    "sk-narrow": dict(user_id="ann", models=["auto", "large"]),
    "sk-only-auto": dict(user_id="ann", models=["auto"]),
    "sk-once": dict(user_id="ben", rpm_limit=1),
}}

async def check(request, api_key):
    if api_key not in KEYS:
        raise HTTPException(401)
    return UserAPIKeyAuth(api_key=api_key, **KEYS[api_key])
"""


def config_for(provider, kind, **router_settings):
    """Every model is served in the API of one `kind` of provider, and LiteLLM translates the others."""
    base = provider.url.removesuffix("/v1") if kind == "anthropic" else provider.url

    def entry(group, name):
        return {
            "model_name": group,
            "litellm_params": {"model": f"{kind}/{name}", "api_base": base, "api_key": UPSTREAM_KEY},
        }

    # The first is known to the manifest by an alias, and the last not at all.
    groups = {"vendor/small-1": "small", "medium": "medium", "large": "large", "other": "other"}
    return {
        "model_list": [entry(group, name) for group, name in groups.items()],
        "litellm_settings": {
            "callbacks": "signalbox.litellm.router",
            "cache": True,
            "cache_params": {"type": "local", "mode": "default_off"},
        },
        "router_settings": {"num_retries": 0, "disable_cooldowns": True, "fallbacks": [{"*": ["other"]}]}
        | router_settings,
        "general_settings": {"master_key": MASTER_KEY, "custom_auth": "keys.check"},
    }


class Proxy(Gateway):
    def __init__(self, folder, config, *arguments, manifest=STEADY + MANIFEST, environment=None):
        folder.mkdir(exist_ok=True)
        self.manifest, self.data, self.port = folder / "signalbox.toml", folder / "data", free_port()
        self.manifest.write_text(manifest)
        (folder / "keys.py").write_text(KEYS)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SIGNALBOX_", "OTEL_"))}
        own = {"SIGNALBOX_MANIFEST": str(self.manifest), "SIGNALBOX_DATA": str(self.data)}
        command = [*litellm_proxy.command(config, folder, self.port), *arguments]
        variables = inherited | litellm_proxy.ENVIRONMENT | own | (environment or {})
        self.process = WorkerProcess(command, variables, folder / "proxy.log")
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        options = {"api_key": MASTER_KEY, "max_retries": 0, "timeout": 60}
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", **options)
        self.anthropic = anthropic.Anthropic(base_url=self.url, **options)

    def ready(self):
        def is_up():
            with suppress(httpx.TransportError):
                return self.http.get("/health/liveliness").is_success

        eventually(lambda: self.process.poll() is not None or is_up(), 180, what="the proxy")
        assert self.process.poll() is None, self.process.log.read_text()[-3000:]
        return self

    def records(self):
        """The keeper refuses an unknown lens and logs nothing of it, but only after all that came before."""
        if self.process.poll() is None:
            assert self.grade(None, MASTER_KEY, model="small", lens="absent", terms={}).status_code == 400
        return list(audit.read(self.data))

    def outcomes(self, count):
        """The model and the status of each attempt for the latest request, once there are `count`."""
        signals = eventually(lambda: len(found := self.latest_signals()) >= count and found, 20, what="the signals")
        assert [signal.attempt for signal in signals] == list(range(1, count + 1))
        return [(signal.model, signal.status) for signal in signals]
