"""Prices from LiteLLM's `model_prices_and_context_window.json`. None is ever guessed."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec

from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.manifest import Manifest

PLAUSIBLE_USD_PER_MTOK = (0.002, 1000.0)
_CAPABILITIES = {"supports_function_calling": "tools", "supports_vision": "vision", "supports_audio_input": "audio"}


class PriceList:
    """Entries in LiteLLM's form, or in the manifest's own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._entries = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, dict[str, Any]])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InvalidInput(f"{path}: {error}") from None
        self._entries.pop("sample_spec", None)
        self.names = list(self._entries)
        self.notes: list[str] = []

    def model(self, name: str) -> dict[str, Any]:
        """The manifest's table for a model."""
        provider, _, bare = name.partition("/")
        if name in self._entries:
            keys = [name]
        elif self._entries.get(bare, {}).get("litellm_provider") == provider:
            keys = [bare]
        else:
            keys = [key for key in self._entries if key.endswith(f"/{name}")]
        if not keys:
            raise InvalidInput(f"{self._path} has no price for {name!r}{_hint(get_close_matches(name, self.names))}")
        first, *others = map(self._table, keys)
        if any(other != first for other in others):
            raise InvalidInput(f"{self._path} has several entries for {name!r}{_hint(keys)}")
        if keys[0].endswith(f"/{name}"):
            self.notes.append(f"{name!r} is priced as {keys[0]!r}: check that this is your provider")
        return first

    def _table(self, key: str) -> dict[str, Any]:
        entry = self._entries[key]
        if "input_usd_per_mtok" in entry:
            return entry
        table: dict[str, Any] = {}
        for side in "input", "output":
            if not isinstance(price := entry.get(f"{side}_cost_per_token"), int | float):
                raise InvalidInput(f"{self._path} has no {side}_cost_per_token for {key!r}")
            table[f"{side}_usd_per_mtok"] = float(f"{price * 1e6:.12g}")
        if context := entry.get("max_input_tokens"):
            table["context_tokens"] = int(context)
        if capabilities := [capability for flag, capability in _CAPABILITIES.items() if entry.get(flag)]:
            table["capabilities"] = capabilities
        return table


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
