"""Keys, tenants, and what each may do."""

import json

import anthropic
import openai
import pytest

from tests.gateway import provider as up
from tests.gateway.running import APIS, MANIFEST, PATHS, STATUS_ERRORS, UPSTREAM_KEY, Gateway, body_for

OPERATOR, ACME, BOLT, BROKE = "operator-key-0001", "acme-key-0002", "bolt-key-0003", "broke-key-0004"
KEYS = {"SIGNALBOX_API_KEYS": f"{OPERATOR}, acme:{ACME},bolt:{BOLT},broke:{BROKE}"}
TENANTS = MANIFEST + '[tenants.acme]\nallowed_models = ["medium", "large"]\n[tenants.broke]\ncap_usd = 0.0\n'


@pytest.fixture(scope="module")
def keyed(shared_provider, tmp_path_factory):
    gateway = Gateway(
        tmp_path_factory.mktemp("keyed"), "--upstream", shared_provider.url, manifest=TENANTS, environment=KEYS
    )
    yield gateway
    gateway.kill()


def routed(**fields):
    return {"extra_headers": {"x-signalbox-route": json.dumps(fields)}}


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def test_another_address_than_loopback_needs_keys(cli, tmp_path, provider, monkeypatch):
    monkeypatch.delenv("SIGNALBOX_API_KEYS", raising=False)
    (tmp_path / "m.toml").write_text(MANIFEST)
    code, _, error = cli("serve", "--manifest", "m.toml", "--upstream", provider.url, "--host", "0.0.0.0")
    assert (code, "set SIGNALBOX_API_KEYS" in error, (tmp_path / "signalbox-data").exists()) == (2, True, False)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://page.example"},
        {"origin": "null"},
        {"host": "rebound.example:8080"},
        {"content-type": "text/plain"},
    ],
    ids=str,
)
def test_a_web_page_cannot_spend_money(gateway, provider, headers):
    headers = {"content-type": "application/json"} | headers
    for path in PATHS["chat"], "/v1/embeddings", "/v1/feedback":
        reply = gateway.http.post(path, content=json.dumps(body_for("chat")), headers=headers)
        assert (reply.status_code in (403, 415), "access-control-allow-origin" in reply.headers) == (True, False)
    assert not provider.calls


@pytest.mark.parametrize("api", APIS)
def test_a_wrong_key_raises_the_sdks_authentication_error(keyed, provider, api):
    with pytest.raises((openai.AuthenticationError, anthropic.AuthenticationError)):
        keyed.ask(api, key=ACME + "x")
    assert (provider.calls, keyed.http.get("/healthz").status_code) == ([], 200)


@pytest.mark.parametrize("api", APIS)
def test_the_key_decides_the_tenant_and_its_models(keyed, provider, api):
    assert keyed.ask(api, key=ACME).model == "medium"
    assert keyed.certificates()[-1].constraints.tenant == "acme"
    with pytest.raises((openai.PermissionDeniedError, anthropic.PermissionDeniedError)):
        keyed.ask(api, key=ACME, model="vendor/small-1")


@pytest.mark.parametrize(
    "attempt",
    [
        routed(tenant="bolt"),
        routed(allowed_models=["small"]),
        routed(input_tokens=0),
        routed(reading={"ask": "", "tokens": 0, "tokens_high": 0}),
        routed(regoin="eu"),
        {"extra_body": {"models": ["small"]}},
    ],
    ids=str,
)
def test_nothing_that_a_tenant_sends_loosens_its_limits(keyed, provider, attempt):
    with pytest.raises((openai.BadRequestError, openai.PermissionDeniedError)):
        keyed.ask(key=ACME, **attempt)
    assert not provider.calls


def test_the_route_header_narrows_the_choice(gateway):
    assert gateway.ask(**routed(requires=["vision"], task="triage")).model == "large"
    assert gateway.certificates()[-1].task == "triage"
    with pytest.raises(openai.BadRequestError, match="region:eu"):
        gateway.ask(**routed(region="eu"))


def test_a_spent_cap_is_a_429_that_the_sdk_does_not_retry(keyed, provider):
    before = len(keyed.certificates())
    with pytest.raises(openai.RateLimitError) as raised:
        keyed.openai.with_options(api_key=BROKE, max_retries=2).chat.completions.create(**body_for("chat"))
    assert (raised.value.code, len(keyed.certificates()) - before, provider.calls) == ("insufficient_quota", 1, [])


def test_only_an_operator_reads_the_report_and_the_metrics(keyed, provider):
    keyed.ask(key=BOLT)
    for path in "/report", "/metrics":
        assert [keyed.http.get(path, headers=headers).status_code for headers in ({}, bearer(ACME))] == [401, 403]
    page = keyed.http.get("/report", auth=("", OPERATOR))
    assert (page.status_code, page.headers["content-type"], "small" in page.text) == (
        200,
        "text/html; charset=utf-8",
        True,
    )
    assert keyed.http.post(PATHS["chat"], json=body_for("chat"), auth=("", OPERATOR)).status_code == 401


def test_a_grade_is_for_the_model_that_answered_and_counts_once(keyed, provider):
    provider.will(up.fails(500))
    reply = keyed.ask(key=BOLT)
    assert [keyed.grade(reply.request_id, BOLT, id=str(n)).status_code for n in range(3)] == [200] * 3
    graded = [each for each in keyed.observations(reply.request_id) if each.signal.quality is not None]
    assert [(each.signal.model, each.fate) for each in graded] == [(reply.model, "matched")]


def test_no_tenant_can_grade_anothers_request_even_after_a_restart(keyed, provider):
    request_id = keyed.ask(key=BOLT).request_id
    keyed.kill()
    keyed.start()
    statuses = [keyed.grade(request_id, key).status_code for key in (ACME, BOLT, OPERATOR)]
    assert (statuses, keyed.grade("made-up", ACME, model="small").status_code) == ([404, 200, 200], 404)


@pytest.mark.parametrize(
    "fields",
    [
        {"cost_usd": 1e6},
        {"status": "rate_limited", "retry_after_s": 86400},
        {"notice": "lift"},
        {"input_tokens": 0},
        {"weight": 1e6},
        {"tenant": "acme"},
        {"model": "large"},
    ],
    ids=str,
)
def test_a_tenants_feedback_cannot_hurt_others(keyed, provider, fields):
    request_id = keyed.ask(key=BOLT, model="medium").request_id
    assert keyed.grade(request_id, BOLT, **fields).status_code == 403
    assert len(keyed.signals(request_id)) == 1


@pytest.mark.parametrize("fields", [{"quality": 5}, {"qualty": 1}, {"quality": None}, {"model": "none"}], ids=str)
def test_bad_feedback_gets_a_400(gateway, fields):
    assert gateway.grade(gateway.ask().request_id, **fields).status_code == 400


@pytest.mark.parametrize("api", APIS)
def test_no_key_reaches_a_reply_a_log_or_the_data_though_the_upstream_quotes_it(serve, provider, api):
    gateway, quote = serve(environment=KEYS), f"Bad request with {UPSTREAM_KEY}."

    async def quotes_in_mid_stream(call):
        opening, content, _ = up.events(call)
        return await up.streaming(call, up.framed([*opening, *content, {"type": "error", "error": {"message": quote}}]))

    escaped = json.dumps({"error": {"message": quote}}).replace("/", r"\/")
    provider.will(up.sends(escaped, status=400, headers={"x-request-id": UPSTREAM_KEY}), quotes_in_mid_stream)
    provider.will(up.fails(500, quote), up.fails(200, quote), up.fails(401, quote))
    replies = [gateway.http.post(PATHS[api], json=body_for(api, stream=True), headers=bearer(BOLT)) for _ in range(3)]
    assert all("[redacted]" in reply.text for reply in replies)
    seen = [f"{reply.headers.raw} {reply.text}".encode() for reply in replies] + [gateway.process.log.read_bytes()]
    seen += [path.read_bytes() for path in gateway.data.rglob("*") if path.is_file()]
    assert not [text for text in (b"0123456789abcdef", BOLT.encode(), b"Hello") for each in seen if text in each]
    assert not any(BOLT in str(call.http.raw_headers) for call in provider.calls)


def test_each_upstream_sees_only_its_own_key_name_and_apis(serve, provider, tmp_path):
    upstreams = tmp_path / "upstreams.toml"
    upstreams.write_text(f"""
        models.small = {{base_url = "{provider.url}/a", key_variable = "KEY_A", name = "small-2025"}}
        models.medium = {{base_url = "{provider.url}/b/"}}
        models.large = {{base_url = "{provider.url}/c", key_variable = "KEY_C", apis = ["chat", "messages"]}}
    """)
    gateway = serve("--upstreams", upstreams, environment={"KEY_A": "key-of-a", "KEY_C": "key-of-c"})
    provider.will(up.fails(500, headers={"set-cookie": "session=a"}), up.fails(500))
    gateway.ask(extra_headers={"cookie": "mine=1", "openai-organization": "mine"})
    gateway.ask("messages")
    assert [(call.http.path, call.model, call.http.headers.get("authorization")) for call in provider.calls] == [
        ("/v1/a/chat/completions", "small-2025", "Bearer key-of-a"),
        ("/v1/b/chat/completions", "medium", None),
        ("/v1/c/chat/completions", "large", "Bearer key-of-c"),
        ("/v1/c/messages", "large", "Bearer key-of-c"),
    ]
    assert provider.calls[-1].http.headers["x-api-key"] == "key-of-c"
    assert not any(name in call.http.headers for call in provider.calls for name in ("cookie", "openai-organization"))
    for path in "/v1/responses", "/v1/embeddings":
        assert gateway.http.post(path, json=body_for("responses")).status_code == 404


def test_with_no_upstream_key_the_callers_own_is_used_and_its_troubles_are_its_own(serve, provider):
    gateway = serve(manifest="outages.failures = 1\n" + MANIFEST, environment={"SIGNALBOX_UPSTREAM_API_KEY": ""})
    provider.will(up.fails(401, "Incorrect API key provided: sk-mistyped."))
    with pytest.raises(STATUS_ERRORS) as raised:
        gateway.ask(key="sk-mistyped")
    assert (raised.value.status_code, "sk-mistyped" in raised.value.message) == (401, False)
    provider.will(up.fails(429, headers={"retry-after": "600"}))
    assert [gateway.ask(key=key).model for key in ("sk-first", "sk-second", "sk-first")] == [
        "medium",
        "small",
        "medium",
    ]
    assert provider.calls[-1].http.headers["authorization"] == "Bearer sk-first"


def test_a_gateway_key_is_never_passed_on_for_want_of_an_upstream_key(serve, provider):
    serve(environment=KEYS | {"SIGNALBOX_UPSTREAM_API_KEY": ""}).ask("messages", key=BOLT)
    assert BOLT not in str(provider.calls[0].http.raw_headers)
