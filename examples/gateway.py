"""The whole loop: route, call an OpenAI-compatible endpoint, fall back down the list, and report how each call went.

OPENAI_BASE_URL=http://localhost:4000/v1 python examples/gateway.py "What is a signal box?"
"""

import json
import os
import sys
import time
import urllib.error
import urllib.request
import uuid
from typing import Any

from signalbox import Client

TIMEOUT_S = 60


def answer(client: Client, messages: list[dict[str, Any]]) -> str:
    request_id = str(uuid.uuid4())
    decision = client.route({"id": request_id, "messages": messages}, timeout=5.0)
    if decision.model is None:
        raise RuntimeError(f"no model may take this request: {decision.refusal}")
    for model in [decision.model, *decision.fallbacks]:
        text, outcome = call(model, messages)
        # The signal names the model that was really called, so a fallback gets its own credit.
        client.observe({"id": f"{request_id}:{model}", "request_id": request_id, "model": model} | outcome)
        if text is not None:
            return text
    raise RuntimeError("every feasible model failed")


def call(model: str, messages: list[dict[str, Any]]) -> tuple[str | None, dict[str, Any]]:
    """The answer, or None to try the next model; and the fields of the signal."""
    request = urllib.request.Request(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
        json.dumps({"model": model, "messages": messages}).encode(),
        {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', '')}"},
    )
    started = time.monotonic()
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
            reply = json.load(response)
    except urllib.error.HTTPError as error:
        if error.code in (400, 413, 422):  # The request is at fault. That is no outage.
            return None, {"status": "refused"}
        wait = error.headers.get("Retry-After", "")
        return None, {
            "status": "rate_limited" if error.code == 429 else "error",
            "retry_after_s": float(wait) if wait.isdigit() else None,
        }
    except (OSError, ValueError) as error:
        return None, {"status": "timeout" if isinstance(error, TimeoutError) else "error"}

    choice, usage = reply["choices"][0], reply.get("usage", {})
    text = choice["message"].get("content") or ""
    if (refusal := choice["message"].get("refusal")) or choice["finish_reason"] == "content_filter":
        return refusal or text, {"status": "refused"}
    return text, {
        "status": "ok",
        "latency_s": time.monotonic() - started,
        "input_tokens": usage.get("prompt_tokens"),
        "output_tokens": usage.get("completion_tokens"),
        # Evidence that needs no judge: did it finish, and did it say anything?
        "lens": "decoding",
        "terms": {"constraint_satisfaction": choice["finish_reason"] == "stop", "style_violation": not text.strip()},
    }


if __name__ == "__main__":
    with Client.from_env() as signalbox:
        print(answer(signalbox, [{"role": "user", "content": sys.argv[1]}]))
