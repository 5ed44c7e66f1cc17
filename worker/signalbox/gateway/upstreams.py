"""Where each model is served: its base URL, its key, its name there and the APIs that it speaks."""

import os
import tomllib
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from yarl import URL

from signalbox.gateway.access import KEY, is_loopback
from signalbox.gateway.apis import DIALECTS
from signalbox.grading import Grader
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.limits import Name
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.text import read_text

KEY_VARIABLE = "SIGNALBOX_UPSTREAM_API_KEY"
GRADER_KEY_VARIABLE = "SIGNALBOX_GRADER_API_KEY"
GRADER_REGIONS_VARIABLE = "SIGNALBOX_GRADER_REGIONS"


@dataclass(frozen=True, kw_only=True)
class Upstream:
    base_url: URL
    proxy: str | None
    key: str | None = field(repr=False)
    apis: frozenset[str] = frozenset(DIALECTS)
    name: str | None = None  # the model's name there, if it is not the manifest's


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    base_url: str
    key_variable: Name | None = None
    name: Name | None = None
    apis: Annotated[frozenset[Literal["chat", "responses", "messages"]], msgspec.Meta(min_length=1)] = frozenset(
        {"chat"}
    )


class Upstreams:
    def __init__(self, by_model: Mapping[str, Upstream], only: Upstream | None = None) -> None:
        self._by_model = by_model
        self.only = only
        """The upstream of every model, if `--upstream` gave one."""
        self.keys = {upstream.key for upstream in (only, *by_model.values()) if upstream and upstream.key}

    @classmethod
    def at(cls, base_url: str) -> "Upstreams":
        key = _key_in(KEY_VARIABLE) if os.environ.get(KEY_VARIABLE) else None
        url = _checked(base_url, "--upstream")
        return cls({}, Upstream(base_url=url, proxy=_proxy_for(url), key=key))

    @classmethod
    def load(cls, path: Path, manifest: Manifest) -> "Upstreams":
        """Read a TOML file with a table `[models.NAME]` for each model of the manifest."""
        try:
            tables = msgspec.convert(tomllib.loads(read_text(path)), dict[Literal["models"], dict[str, object]])
            by_model = {model: _upstream(model, table) for model, table in tables.get("models", {}).items()}
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path}: {error}") from None
        if missing := manifest.models.keys() - by_model.keys():
            raise InvalidInput(f"{path} has no table under `models` for {min(missing)}, which the manifest has")
        return cls(by_model)

    def of(self, model: str) -> Upstream:
        return self.only or self._by_model[model]

    def speaking(self, api: str, manifest: Manifest) -> tuple[str, ...] | None:
        """The models that a request in this API may go to, or None if there is no need to say."""
        if self.only is not None:
            return None
        return tuple(model for model in manifest.names if api in self._by_model[model].apis)


def grader_at(text: str) -> Grader:
    _checked(text, "--grader", "URL, such as https://example.com/grade")
    url = URL(text)  # A slash at its end is kept, since a redirect to it would not be followed.
    key = _key_in(GRADER_KEY_VARIABLE) if os.environ.get(GRADER_KEY_VARIABLE) else None
    regions = os.environ.get(GRADER_REGIONS_VARIABLE, "").replace(",", " ").split()
    return Grader(url, proxy=_proxy_for(url), key=key, regions=regions)


def _upstream(model: str, table: object) -> Upstream:
    try:
        entry = msgspec.convert(table, _Entry)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"`models.{model}`: {error}") from None
    url = _checked(entry.base_url, f"`models.{model}.base_url`")
    key = None if entry.key_variable is None else _key_in(entry.key_variable, f"`models.{model}.key_variable`")
    return Upstream(base_url=url, proxy=_proxy_for(url), key=key, apis=entry.apis, name=entry.name)


def _key_in(variable: str, named_by: str | None = None) -> str:
    key = os.environ.get(variable, "").strip()
    if not KEY.fullmatch(key):
        # The variable's name is not quoted, in case the key itself was written in its place.
        where = f"the environment variable that {named_by} names" if named_by else variable
        raise InvalidInput(f"{where} does not hold a key")
    return key


def _checked(text: str, where: str, kind: str = "base URL, such as https://api.openai.com/v1") -> URL:
    try:
        url = URL(text.rstrip("/"))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInput(f"{where} is not a {kind}")
    if url.user or url.password:
        raise InvalidInput(f"{where} holds a password: give the key in an environment variable")
    return url


def _proxy_for(url: URL) -> str | None:
    """HTTPS_PROXY and the like, read once. aiohttp would read them for each call, and take a key from .netrc."""
    host = url.host or ""
    return (
        None if is_loopback(host) or urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(url.scheme)
    )
