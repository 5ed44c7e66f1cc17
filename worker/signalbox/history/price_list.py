"""Prices from LiteLLM's `model_prices_and_context_window.json`. None is ever guessed."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from signalbox.history.price_entry import Entry, ModelTable, remarks_on, table_of, why_not_for_chat
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.text import read_text

PLAUSIBLE_USD_PER_MTOK = (0.002, 1000.0)

_NOT_MODELS = ("sample_spec", "fallback_generalizations")
_ROUTE = re.compile(r"(?<=/)(converse|converse_like|invoke|responses|chat_completions)/")
_VARIANT_OF_PROVIDER = re.compile(r"^text-completion-|(_converse|_chat|_beta|_text)$|(?<=^vertex_ai)-.*")


class PriceList:
    """Entries in LiteLLM's form, or in the manifest's own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            entries = msgspec.json.decode(read_text(path), type=dict[str, Any])
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path}: {error}") from None
        self._entries = {key: e for key, e in entries.items() if isinstance(e, dict) and key not in _NOT_MODELS}
        self._spellings = {key.casefold(): key for key in self._entries}
        self.names = [key for key, entry in self._entries.items() if not why_not_for_chat(entry)]
        self.notes: list[str] = []

    def model(self, name: str, other_names: Sequence[str] = ()) -> ModelTable:
        """The manifest's table for a model. `other_names` are more exact ones for it, and are tried first."""
        entry = self.entry(*other_names, name)
        try:
            if "input_usd_per_mtok" in entry:
                Manifest.from_mapping({"models": {name: entry}})
                return {key: value for key, value in entry.items() if value is not None}
            if reason := why_not_for_chat(entry):
                raise InvalidInput(f"no request can be routed to it, as {reason}")
            if "input_usd_per_mtok" not in (table := table_of(entry)):
                raise InvalidInput("it has no input_cost_per_token and output_cost_per_token")
            self.notes += [f"{name}: {remark}" for remark in remarks_on(entry)]
        except InvalidInput as error:
            raise InvalidInput(f"{self._path}: {name!r}: {error}") from None
        return table

    def entry(self, *names: str) -> Entry:
        """That of the first name that is listed. A provider's model is never priced as another provider's."""
        for name in names:
            if key := self._key_of(name):
                return self._entries[key]
        name = names[-1]
        keys = [key for key in self.names if key.endswith(f"/{name}")]
        if not keys:
            raise InvalidInput(f"{self._path} has no price for {name!r}{_hint(get_close_matches(name, self.names))}")
        first, *others = (self._entries[key] for key in keys)
        if any(_in_own_form(other) != _in_own_form(first) for other in others):
            raise InvalidInput(f"{self._path} has several entries for {name!r}{_hint(keys)}")
        self.notes.append(f"{name!r} is priced as {keys[0]!r}: check that this is your provider")
        return first

    def _key_of(self, name: str) -> str | None:
        """The file lists some models with their provider in front, and some without."""
        provider, _, bare = _ROUTE.sub("", name).partition("/")
        provider = _provider(provider)
        for key in name, f"{provider}/{bare}":
            if key in self._entries or key.casefold() in self._spellings:
                return key if key in self._entries else self._spellings[key.casefold()]
        if bare in self._entries and _provider(str(self._entries[bare].get("litellm_provider"))) == provider:
            return bare
        return None


def _provider(name: str) -> str:
    """The provider, without the part of its name that says which of its APIs is used.

    >>> _provider("vertex_ai-language-models"), _provider("bedrock_converse"), _provider("azure_ai")
    ('vertex_ai', 'bedrock', 'azure_ai')
    """
    return _VARIANT_OF_PROVIDER.sub("", name)


def _in_own_form(entry: Entry) -> ModelTable:
    return entry if "input_usd_per_mtok" in entry else table_of(entry)


def unit_slips(manifest: Manifest) -> list[str]:
    low, high = PLAUSIBLE_USD_PER_MTOK
    return [
        f"models.{name}.{key} = {price:g} looks like a unit slip: it should be dollars for a million tokens"
        for name, model in manifest.models.items()
        for key in ("input_usd_per_mtok", "output_usd_per_mtok")
        if (price := getattr(model, key)) and not low <= price <= high
    ]


def _hint(names: Sequence[str]) -> str:
    return f"; did you mean {', '.join(names[:5])}?" if names else ""
