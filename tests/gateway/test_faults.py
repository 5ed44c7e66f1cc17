"""Whose fault an upstream's error is, and what it calls for, in the words that upstreams use."""

import json

import pytest

from signalbox.gateway.calls import faults
from signalbox.gateway.calls.adapting import change_for
from signalbox.gateway.calls.faults import Cause


def fault_of(status, message, **error):
    body = json.dumps({"error": {"message": message} | error}).encode()
    return faults.of_reply(status, {}, body, 0.0, is_callers_key=False)


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (404, "The model `gpt-9` does not exist or you do not have access to it.", Cause.MISCONFIGURED),
        (404, 'model "llama9" not found, try pulling it first', Cause.MISCONFIGURED),
        (404, "model: claude-9", Cause.MISCONFIGURED),
        (404, "No such file: 'model: x'", Cause.UNFIT),
        (400, "Unknown parameter: 'Your credit balance is too low'.", Cause.CALLER),
        (400, "Previous response with id 'resp_1' not found.", Cause.UNFIT),
        (403, "Your input was flagged by moderation.", Cause.CALLER),
        (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 50000.", Cause.UNFIT),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed.", Cause.WINDOW),
        (400, "Input tokens exceed the configured limit of 272000 tokens.", Cause.WINDOW),
        (400, "Range of input length should be [1, 30720]", Cause.WINDOW),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.", Cause.WINDOW),
        (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", Cause.UNFIT),
        (400, "Unrecognized request argument supplied: reasoning_effort", Cause.UNFIT),
        (422, "messages: Field required", Cause.CALLER),
        (503, "Loading model", Cause.BROKEN),
    ],
)
def test_what_a_request_caused_is_told_from_what_is_wrong_with_the_upstream(status, message, cause):
    assert fault_of(status, message).cause is cause


@pytest.mark.parametrize(
    ("error", "change"),
    [
        ({"message": "Bad.", "code": "unsupported_parameter", "param": "temperature"}, {"temperature": None}),
        ({"message": "invalid temperature: only 1 is allowed for this model"}, {"temperature": None}),
        ({"message": "`temperature` and `top_p` cannot both be specified for this model."}, {"temperature": None}),
        ({"message": "max_completion_tokens: Extra inputs are not permitted"}, {"max_completion_tokens": "max_tokens"}),
        ({"message": "temperature: Input should be less than or equal to 1"}, {}),
        ({"message": "'response_format' is not supported with this model."}, {}),
    ],
)
def test_only_a_setting_that_is_rejected_as_such_is_changed(error, change):
    fields = "temperature", "top_p", "max_completion_tokens", "response_format"
    assert change_for(fault_of(400, **error), "chat", fields, {}) == change


@pytest.mark.parametrize(
    ("value", "seconds"), [("1.5", 1.5), ("-3", 0.0), ("1e99", 86400.0), ("nan", None), ("soon", None), ("", None)]
)
def test_an_absurd_retry_after_is_bounded_or_ignored(value, seconds):
    assert faults.retry_after_s({"retry-after": value}, 0.0) == seconds
