import pytest

from tests.gateway.provider import Provider
from tests.gateway.running import MANIFEST, Gateway


@pytest.fixture(scope="session")
def shared_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    return shared_provider


@pytest.fixture(scope="session")
def shared_gateway(shared_provider, tmp_path_factory):
    """No model ever goes out on it, so one test's failures leave the next test's choices alone."""
    manifest = "outages = {failures = 1000000, max_retry_after_s = 1e-9, cooldown_s = 1e-9}\n" + MANIFEST
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), "--upstream", shared_provider.url, manifest=manifest)
    yield gateway
    gateway.kill()


@pytest.fixture
def gateway(shared_gateway, provider):
    yield shared_gateway
    assert not shared_gateway.process.events("request failed")


@pytest.fixture
def serve(provider, tmp_path):
    """Starts a gateway for this test alone."""
    started = []

    def start(*arguments, **options):
        upstream = () if {"--upstream", "--upstreams"} & set(arguments) else ("--upstream", provider.url)
        started.append(Gateway(tmp_path / f"gateway-{len(started)}", *upstream, *arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()
