"""Signalbox picks a language model for each request and keeps learning."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from signalbox.client import Client, Fallback, RouteTimeout
    from signalbox.library import Router
    from signalbox_schemas.errors import InvalidInput
    from signalbox_schemas.events import Decision, NextStep, Request, Signal
    from signalbox_schemas.manifest import Manifest
    from signalbox_schemas.records import Certificate

__all__ = [
    "Certificate",
    "Client",
    "Decision",
    "Fallback",
    "InvalidInput",
    "Manifest",
    "NextStep",
    "Request",
    "RouteTimeout",
    "Router",
    "Signal",
]

# Imported on first use, so that `signalbox --help` loads no NumPy and a gateway no router.
_HOMES = {
    "Certificate": "signalbox_schemas.records",
    "Client": "signalbox.client",
    "Fallback": "signalbox.client",
    "RouteTimeout": "signalbox.client",
    "Decision": "signalbox_schemas.events",
    "InvalidInput": "signalbox_schemas.errors",
    "Manifest": "signalbox_schemas.manifest",
    "NextStep": "signalbox_schemas.events",
    "Request": "signalbox_schemas.events",
    "Router": "signalbox.library",
    "Signal": "signalbox_schemas.events",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
