import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from scripts.harness import Namespace, eventually
from signalbox import Client, InvalidInput
from signalbox.demo.providers import MANIFEST
from signalbox.kafka import topics
from signalbox.kafka.errors import Unreachable
from signalbox.kafka.oauth import Tokens
from signalbox.kafka.settings import Settings

pytestmark = pytest.mark.services
SECRET = "correct-horse"


def token(lifetime_s):
    parts = {"alg": "none"}, {"sub": "admin", "iat": time.time() - 100, "exp": time.time() + lifetime_s}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class TokenEndpoint(BaseHTTPRequestHandler):
    """A mock of an identity provider."""

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(f"router:{SECRET}".encode()).decode()
        is_right = is_known and form == {"grant_type": ["client_credentials"], "scope": ["kafka"]}
        status = self.server.status if is_right else 401
        grant = {"access_token": token(self.server.lifetime_s), "expires_in": self.server.lifetime_s}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(grant if status == 200 else {"error": "invalid_client"}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        server.status, server.lifetime_s = 200, 4
        server.environment = {
            "KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
            "KAFKA_SASL_MECHANISM": "OAUTHBEARER",
            "KAFKA_OAUTH_TOKEN_URL": f"http://127.0.0.1:{server.server_port}/token",
            "KAFKA_OAUTH_CLIENT_ID": "router",
            "KAFKA_OAUTH_CLIENT_SECRET": SECRET,
            "KAFKA_OAUTH_SCOPE": "kafka",
            "KAFKA_OAUTH_EXTENSIONS": "logicalCluster=one, identityPoolId=two",
        }
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def settings_of(environment):
    return Settings.read(**{name.lower(): value for name, value in environment.items()})


def test_the_worker_client_and_tools_go_on_after_their_first_tokens_expire(managed, endpoint, tmp_path):
    with Namespace(managed.addresses | endpoint.environment, tmp_path, MANIFEST, shards=1) as space:
        worker = space.start().ready()
        with Client(space.settings) as client:
            assert client.route({"id": "before", "prompt": "x"}, 60).model
            time.sleep(endpoint.lifetime_s + 1)
            assert client.route({"id": "after", "prompt": "x"}, 60).model
        assert "2 certificates verify" in space.run("audit", "verify", "--kafka").stdout
        assert not any(secret in worker.log.read_text() + repr(space.settings) for secret in (SECRET, token(1)[:20]))


def test_a_token_file_is_read_afresh_and_an_expired_token_is_named(managed, tmp_path):
    (path := tmp_path / "token").write_text(token(600) + "\n")
    oauth = {"KAFKA_SASL_MECHANISM": "OAUTHBEARER", "KAFKA_OAUTH_TOKEN_FILE": str(path)}
    space = Namespace(managed.addresses | oauth, tmp_path, MANIFEST, shards=1)
    with Client(space.settings) as client:
        client.observe({"id": "s", "model": "mini", "status": "ok"})
    assert eventually(lambda: space.read("signals"))
    path.write_text(token(-10))
    with pytest.raises(InvalidInput, match="refused the OAuth token"):
        topics.partitions(space.settings)


def test_a_wrong_secret_is_named_and_not_shown(managed, endpoint):
    settings = settings_of(managed.addresses | endpoint.environment | {"KAFKA_OAUTH_CLIENT_SECRET": "wrong-horse"})
    with pytest.raises(InvalidInput, match="status 401") as raised:
        Client(settings, connect_s=60)
    assert "horse" not in str(raised.value)


def test_a_failing_endpoint_does_no_harm_until_the_token_expires(endpoint, monkeypatch):
    endpoint.lifetime_s, tokens, now = 1000, Tokens(settings_of(endpoint.environment)), time.time()
    first = tokens.token()
    assert tokens.token() == first
    endpoint.status = 503
    monkeypatch.setattr(time, "time", lambda: now + 900)
    assert tokens.token() == first
    monkeypatch.setattr(time, "time", lambda: now + 1100)
    with pytest.raises(Unreachable, match="503"):
        tokens.token()


@pytest.mark.parametrize(
    "change",
    [{"KAFKA_SASL_MECHANISM": "PLAIN"}, {"KAFKA_SECURITY_PROTOCOL": "SSL"}, {"KAFKA_OAUTH_CLIENT_ID": None}],
)
def test_oauth_settings_that_would_be_ignored_or_are_incomplete_are_an_error(endpoint, change):
    with pytest.raises(InvalidInput, match="OAUTHBEARER"):
        settings_of(endpoint.environment | change)
