import pytest

from tests.gateway import provider as up
from tests.gateway.conftest import provider, shared_provider  # noqa: F401
from tests.litellm.running import Proxy, config_for


@pytest.fixture(scope="package")
def proxies(shared_provider, tmp_path_factory):  # noqa: F811
    """One before an OpenAI-like provider and one before an Anthropic-like one. They start together, to save time."""
    kinds = "openai", "anthropic"
    started = {kind: Proxy(tmp_path_factory.mktemp(kind), config_for(shared_provider, kind)) for kind in kinds}
    yield started
    for each in started.values():
        each.kill()


@pytest.fixture
def proxy_for(proxies, provider, monkeypatch):  # noqa: F811
    """The proxy whose provider speaks an API itself."""
    whole = up.whole
    monkeypatch.setattr(up, "whole", lambda call: whole(call) | {"created_at": 0})  # LiteLLM insists on it.
    return lambda api: proxies["anthropic" if api == "messages" else "openai"].ready()


@pytest.fixture
def proxy(proxy_for):
    return proxy_for("chat")
