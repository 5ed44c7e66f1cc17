"""LiteLLM's exceptions, as the gateway's faults."""

import re
import time

from signalbox.gateway.calls import faults
from signalbox.gateway.calls.faults import Cause, Fault

# LiteLLM puts its own words, such as "litellm.BadRequestError: OpenAIException - ", before the provider's.
_PREFACE = re.compile(r"(\w+\.)?\w+Error: |\w+Exception( \w+Error)? - ")


def fault_of(error: BaseException, *, is_callers_key: bool = False) -> Fault:
    """
    >>> error = ValueError("litellm.NotFoundError: OpenAIException - model: gpt-0")
    >>> error.status_code = 404
    >>> fault_of(error).cause.name, fault_of(ValueError("A bug")).cause.name
    ('MISCONFIGURED', 'BROKEN')
    """
    error = getattr(error, "original_exception", None) or error  # A stream's error is wrapped once more.
    status = getattr(error, "status_code", None)
    if not isinstance(status, int):
        return Fault(cause=Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.BROKEN, message="")
    words = str(getattr(error, "message", error))
    while preface := _PREFACE.match(words):
        words = words[preface.end() :]
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", {}
    )
    body = words.encode(errors="replace")
    fault = faults.of_reply(status, headers, body, time.time(), is_callers_key=is_callers_key)
    if type(error).__name__ == "ContextWindowExceededError":  # LiteLLM knows more providers' words for it.
        fault.cause = Cause.WINDOW
    return fault
