"""The caller's side of a running Signalbox."""

from signalbox.client.client import Client, RouteTimeout
from signalbox.client.fallback import Fallback

__all__ = ["Client", "Fallback", "RouteTimeout"]
