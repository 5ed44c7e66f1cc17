"""Who may call the gateway, and as which tenant."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from yarl import URL

from signalbox.gateway.errors import GatewayError
from signalbox_schemas.errors import InvalidInput

KEY = re.compile(r"[!-~]+")
"""What an HTTP header can carry."""

_MAX_TENANT_CHARACTERS = 256


class Caller(NamedTuple):
    tenant: str | None
    is_operator: bool  # It may read the report and the metrics, and report on any request.
    key: str | None = None  # what it showed
    own_key: str | None = None  # the same, if that is a provider's key to pass on, and not one of the gateway's


class Access:
    """With keys, the key decides. With none, only programs on this machine are served, and no web page is."""

    def __init__(self, listed_keys: str | None, *, passes_keys_on: bool = False) -> None:
        """`listed_keys` is the text of SIGNALBOX_API_KEYS."""
        tenants = {} if listed_keys is None else _tenants_by_key(listed_keys)
        # Looking up a digest takes no longer for a key that is nearly right.
        self._callers = {
            _digest(key): Caller(tenant=tenant, is_operator=tenant is None, key=key) for key, tenant in tenants.items()
        }
        self._passes_keys_on = passes_keys_on

    def caller(self, method: str, headers: Mapping[str, str]) -> Caller:
        shown = _keys_shown(method, headers)
        if self._callers:
            for key in shown:
                if caller := self._callers.get(_digest(key)):
                    return caller
            raise GatewayError(401, "invalid_api_key", "Send one of this gateway's API keys, as a bearer token.")
        # A page sends its Origin with every POST. One whose own name was pointed at this machine shows it in Host.
        if "origin" in headers or not _names_this_machine(headers.get("host", "localhost")):
            message = "Without SIGNALBOX_API_KEYS, only programs on this machine are served, and no web page is."
            raise GatewayError(403, "forbidden_origin", message)
        if shown and self._passes_keys_on and KEY.fullmatch(shown[0]):
            # Each provider's key has rate limits of its own, so each is a tenant.
            return Caller(tenant=f"key-{_digest(shown[0]).hex()[:8]}", is_operator=True, key=shown[0], own_key=shown[0])
        return Caller(tenant=None, is_operator=True)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


@lru_cache(maxsize=64)
def _names_this_machine(host_header: str) -> bool:
    try:
        return is_loopback(URL(f"//{host_header}").host or "")
    except ValueError:
        return False


def _keys_shown(method: str, headers: Mapping[str, str]) -> list[str]:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    keys = [headers.get("x-api-key", "")]
    if scheme.lower() == "bearer":
        keys.append(credentials.strip())
    elif scheme.lower() == "basic" and method == "GET":
        # A browser repeats a password for any page that asks, so a password is good only for reading.
        with suppress(ValueError):
            keys.append(base64.b64decode(credentials).decode().partition(":")[2])
    return [key for key in keys if key]


def _digest(key: str) -> bytes:
    return sha256(key.encode(errors="replace")).digest()


def _tenants_by_key(listed: str) -> dict[str, str | None]:
    tenants: dict[str, str | None] = {}
    for number, entry in enumerate(listed.split(","), 1):
        if not entry.strip():
            continue
        *named, key = (part.strip() for part in entry.split(":", 1))
        tenant = named[0] if named else None
        if not KEY.fullmatch(key) or (tenant is not None and not 0 < len(tenant) <= _MAX_TENANT_CHARACTERS):
            raise InvalidInput(f"SIGNALBOX_API_KEYS: entry {number} is not KEY or TENANT:KEY")
        if tenants.setdefault(key, tenant) != tenant:
            raise InvalidInput(f"SIGNALBOX_API_KEYS: entry {number} gives a key to a second tenant")
    if not tenants:
        raise InvalidInput("SIGNALBOX_API_KEYS is set, but lists no key")
    return tenants
