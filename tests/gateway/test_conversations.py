"""A conversation stays on its model, and a turn that only one model can read goes nowhere else."""

import json

import openai
import pytest

from tests.gateway import provider as up
from tests.gateway.running import HELLO, MODELS, STATUS_ERRORS

NEXT = {"role": "user", "content": "Go on."}
EXPLORING = "exploration.floor = 1.0\nconversation.switch_margin = 0.0\n" + MODELS


def next_turn(kind, mark):
    """The API and the fields of a turn that hands a mark back. Its opening is not the first turn's."""
    opening = {"role": "user", "content": "A summary of what was said."}
    if kind == "signature":
        thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": mark}]}
        return "messages", {"messages": [opening, thought, NEXT]}
    if kind == "encrypted":
        return "responses", {"input": [opening, {"type": "reasoning", "summary": [], "encrypted_content": mark}, NEXT]}
    return "responses", {"input": "Go on.", "previous_response_id": f"resp_{mark}"}


@pytest.mark.parametrize("kind", ["signature", "encrypted", "previous_response_id"])
def test_a_bound_turn_stays_on_its_maker_while_exploring_and_after_a_kill(serve, provider, kind):
    gateway, api = serve(manifest=EXPLORING), next_turn(kind, "")[0]
    provider.will(up.fails(500))  # The first answer comes from a fallback, which the certificate does not name.
    makers = {}
    for turn in range(12):
        model = gateway.ask(api, stream=turn % 2 == 1).model
        makers[provider.calls[-1].mark] = model
    assert len(set(makers.values())) > 1
    gateway.kill()
    gateway.start()
    assert {mark: gateway.ask(api, **next_turn(kind, mark)[1]).model for mark in makers} == makers


def test_a_bound_turn_does_not_fall_back_to_a_model_that_cannot_read_it(gateway, provider):
    gateway.ask("messages", model="medium")
    provider.will(up.fails(500))
    with pytest.raises(STATUS_ERRORS):
        gateway.ask("messages", **next_turn("signature", provider.calls[0].mark)[1])
    assert provider.models == ["medium"] * 2


def test_a_turn_whose_maker_is_unknown_is_offered_to_each_model_until_one_can_read_it(gateway, provider):
    provider.will(up.fails(400, "messages.1.content.0: Invalid `signature` in `thinking` block"))
    messages = next_turn("signature", "from before the gateway")[1]["messages"]
    assert gateway.ask("messages", messages=[{"role": "user", "content": "Old."}, *messages[1:]]).model == "medium"


def test_a_thought_signature_in_a_chat_tool_call_binds_the_next_turn(gateway, provider):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    message = {"role": "assistant", "tool_calls": [call | {"extra_content": {"google": {"thought_signature": "s/1"}}}]}
    provider.will(up.sends(json.dumps({"choices": [{"message": message}]}).replace("/", r"\/")))
    gateway.ask(model="large")
    turns = [{"role": "user", "content": "Shortened."}, message, {"role": "tool", "tool_call_id": "c", "content": "1"}]
    assert gateway.ask(messages=turns).model == "large"


def test_a_later_turn_is_routed_with_the_model_that_holds_its_cache(gateway):
    opening = [{"role": "system", "content": "You run a signal box."}, *HELLO]
    gateway.ask(messages=opening, model="medium")
    gateway.ask(messages=[*opening, {"role": "assistant", "content": up.TEXT}, NEXT])
    gateway.ask(messages=opening)  # This is another conversation's first turn.
    assert [each.constraints.previous_model for each in gateway.certificates()[-3:]] == [None, "medium", None]


def test_a_tenant_cannot_continue_what_was_stored_for_another(serve, provider):
    gateway = serve(environment={"SIGNALBOX_API_KEYS": "acme:acme-key,bolt:bolt-key"})
    stored = gateway.ask("responses", key="acme-key").events[0].id
    with pytest.raises(openai.NotFoundError):
        gateway.ask("responses", key="bolt-key", previous_response_id=stored)
    assert gateway.ask("responses", key="acme-key", previous_response_id=stored).text == up.TEXT


def test_a_caller_with_its_own_provider_key_may_rotate_it_in_mid_conversation(serve):
    gateway = serve(environment={"SIGNALBOX_UPSTREAM_API_KEY": ""})
    stored = gateway.ask("responses", key="sk-old-key", model="medium").events[0].id
    assert gateway.ask("responses", key="sk-new-key", previous_response_id=stored).model == "medium"
