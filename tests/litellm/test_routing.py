"""What the plug-in routes, for whom, and what it leaves alone."""

import json
import subprocess
import sys

import openai
import pytest

from scripts.harness import eventually
from signalbox import InvalidInput, audit
from signalbox.litellm.desk import Options
from signalbox_schemas.records import Certificate, Observation
from tests.gateway import provider as up
from tests.gateway.running import APIS, HELLO, MANIFEST, STATUS_ERRORS
from tests.litellm.running import MASTER_KEY, STEADY, Proxy, config_for


def test_a_named_model_is_left_to_litellm(proxy, provider):
    before = len(proxy.certificates())
    provider.will(up.fails(500))
    assert proxy.ask(model="medium", stream=True).text == up.TEXT
    assert (provider.models, len(proxy.certificates())) == (["medium", "other"], before)


def test_auto_opens_no_model_that_the_key_may_not_call(proxy, provider):
    assert proxy.ask(key="sk-narrow").model == "large"
    with pytest.raises(openai.PermissionDeniedError, match="none of the models"):
        proxy.ask(key="sk-only-auto")


@pytest.mark.parametrize("api", APIS)
def test_a_refusal_comes_in_the_apis_own_form(proxy_for, provider, api):
    with pytest.raises(STATUS_ERRORS, match="No model may take this request") as caught:
        proxy_for(api).ask(api, extra_headers={"x-signalbox-route": json.dumps({"requires": ["audio"]})})
    assert (caught.value.status_code, provider.calls) == (400, [])


def test_a_request_that_litellm_turns_away_keeps_no_reservation(proxy, provider):
    proxy.ask(key="sk-once")
    with pytest.raises(openai.RateLimitError):
        proxy.ask(key="sk-once")
    [signal] = proxy.latest_signals()
    assert (signal.notice, len(provider.calls)) == ("fallback", 1)


def test_a_malformed_request_is_no_outage(proxy_for, provider):
    proxy = proxy_for("messages")
    with pytest.raises(STATUS_ERRORS):
        proxy.ask(messages=[*HELLO, {"role": "assistant", "tool_calls": [{"type": "function"}]}, {"role": "tool"}])
    assert proxy.outcomes(1) == [("small", "invalid")]


def test_a_team_may_grade_only_its_own_answers(proxy):
    request_id = proxy.ask(key="sk-acme").request_id
    assert [proxy.grade(request_id, key).status_code for key in ("sk-wrong", "sk-bolt", "sk-acme")] == [401, 404, 200]
    assert proxy.grade(request_id, "sk-acme", cost_usd=0).status_code == 403
    assert [(signal.model, signal.quality) for signal in proxy.signals(request_id)] == [("small", None), ("small", 1)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_stored_response_goes_on_with_its_maker(proxy, provider, stream):
    provider.will(up.fails(500))
    last = proxy.ask("responses", stream=stream).events[-1]
    assert proxy.ask("responses", previous_response_id=(last.response if stream else last).id).model == "medium"


@pytest.mark.parametrize("stream", [False, True])
def test_signed_thinking_goes_back_to_its_maker(proxy_for, provider, stream):
    proxy = proxy_for("messages")
    provider.will(up.fails(500))
    proxy.ask("messages", stream=stream)
    thought = {"type": "thinking", "thinking": "Hm", "signature": provider.calls[-1].mark}
    turns = [{"role": "user", "content": "Another start"}, {"role": "assistant", "content": [thought]}, *HELLO]
    assert proxy.ask("messages", messages=turns).model == "medium"


def test_an_edit_to_the_manifest_caps_a_team_and_the_log_verifies(proxy, cli):
    proxy.manifest.write_text(STEADY + MANIFEST + "[tenants.bolt]\ncap_usd = 1e-12\n")

    def refusal():
        try:
            proxy.ask(key="sk-bolt")
        except openai.RateLimitError as error:
            return error

    assert eventually(refusal).response.headers["x-should-retry"] == "false"
    assert proxy.ask(key="sk-acme").text == up.TEXT
    assert cli("audit", "verify", proxy.data)[0] == 0


def test_several_workers_share_one_learner_over_kafka(namespace, provider, tmp_path):
    space = namespace(MANIFEST, shards=1)
    arguments = config_for(provider, "openai"), "--num_workers", "2", "--timeout_worker_healthcheck", "120"
    proxy = Proxy(tmp_path / "proxy", *arguments, environment=space.environment | {"SIGNALBOX_KAFKA": "true"})
    try:
        space.start().ready()
        proxy.ready()
        provider.will(up.fails(500))
        replies = [proxy.ask(api, stream=True, extra_headers={"connection": "close"}) for api in APIS]
        assert [proxy.grade(reply.request_id, MASTER_KEY).status_code for reply in replies] == [200] * 3
    finally:
        proxy.process.terminate()  # The workers go only if their parent is asked.
        proxy.process.wait()
        proxy.kill()

    def logged(kind):
        return [record for record in audit.read_kafka(space.settings) if isinstance(record, kind)]

    eventually(lambda: len(logged(Observation)) == 7)
    assert [record.request_id for record in logged(Certificate)] == [reply.request_id for reply in replies]
    assert [record.signal.model for record in logged(Observation) if record.signal.quality] == [
        "medium",
        "small",
        "small",
    ]
    assert not any(b"sk-" in record.value for record in space.read("requests"))


def test_settings_that_cannot_work_are_refused_at_the_start(monkeypatch):
    monkeypatch.delenv("SIGNALBOX_MANIFEST", raising=False)
    with pytest.raises(InvalidInput, match="SIGNALBOX_MANIFEST: Field required"):
        Options.from_environment()
    monkeypatch.setenv("SIGNALBOX_MANIFEST", __file__)
    monkeypatch.setenv("NUM_WORKERS", "2")
    with pytest.raises(InvalidInput, match="set SIGNALBOX_KAFKA=true"):
        Options.from_environment()


def test_the_package_can_be_imported_without_litellm():
    code = "import sys, signalbox.cli, signalbox.litellm.journey; sys.exit('litellm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
