"""The plug-in for LiteLLM's proxy: `callbacks: signalbox.litellm.router` routes the model `auto`.

    hooks      what LiteLLM calls, in the order that it calls them
    proxy      all that reaches into the proxy: its keys, its models and its routes
    desk       the manifest, the decider and the memory of conversations, as the gateway has them
    journey    one request's attempts, each reported once
    failures   LiteLLM's exceptions, as the gateway's faults

Only the first two import LiteLLM, and they are loaded only when the proxy asks for `router`.
"""

from functools import cache


def __getattr__(name: str) -> object:
    if name != "router":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _router()


@cache
def _router() -> object:
    from signalbox.litellm.hooks import start

    return start()
