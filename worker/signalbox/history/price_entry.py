"""One model's entry in LiteLLM's form, as a table of the manifest."""

import math
import re
from typing import Any

from signalbox_schemas.errors import InvalidInput

Entry = dict[str, Any]
ModelTable = dict[str, Any]

TEXT_MODES = ("chat", "responses", "completion")
PRICES = {
    "input_cost_per_token": "input_usd_per_mtok",
    "output_cost_per_token": "output_usd_per_mtok",
    "cache_read_input_token_cost": "cached_input_usd_per_mtok",
    "cache_creation_input_token_cost": "cache_write_usd_per_mtok",
}
REQUIRED_PRICES = ("input_usd_per_mtok", "output_usd_per_mtok")

# For each capability, the flags that declare it and the input modality that implies it.
_CAPABILITIES = {
    "tools": (["supports_function_calling"], None),
    "vision": (["supports_vision", "supports_image_input"], "image"),
    "audio": (["supports_audio_input"], "audio"),
    "video": (["supports_video_input"], "video"),
    "pdf": (["supports_pdf_input"], "pdf"),
    "json_schema": (["supports_response_schema", "supports_native_structured_output"], None),
}
_TIER_PRICE = re.compile(rf"({'|'.join(PRICES)})_above_(\d{{1,9}})(k?)_tokens")
_ABOUT_MONEY = re.compile(r"cost|pricing|uplift_multiplier")
_SERVICE_TIER = re.compile(r".+_(batches|priority|flex|ultrafast|balanced)")
# Prices that are lost only where they differ from the one that the manifest does hold.
_USUALLY_EQUAL = {
    "output_cost_per_reasoning_token": "output_cost_per_token",
    "input_cost_per_token_cache_hit": "cache_read_input_token_cost",
    "input_cost_per_audio_token": "input_cost_per_token",
    "input_cost_per_image_token": "input_cost_per_token",
}


def why_not_for_chat(entry: Entry) -> str | None:
    if (mode := entry.get("mode")) and str(mode).lower() not in TEXT_MODES:
        return f"its mode is {str(mode)[:40]}, not chat"
    if isinstance(outputs := entry.get("supported_output_modalities"), list) and outputs and "text" not in outputs:
        return "it writes no text"
    return None


def is_about_money(key: str) -> bool:
    return bool(_ABOUT_MONEY.search(key))


def table_of(entry: Entry) -> ModelTable:
    """What the entry does not say is left out, prices too."""
    base, *tiers = _price_steps(entry)
    table = base[1] if _is_complete(base[1]) else {}
    # `max_tokens` is an older key. It gives the output's limit where that is known, and else the input's.
    window = entry.get("max_input_tokens") or (None if entry.get("max_output_tokens") else entry.get("max_tokens"))
    for name, limit in ("context_tokens", window), ("max_output_tokens", entry.get("max_output_tokens")):
        if limit and (tokens := int(number_of(name, limit))):
            table[name] = tokens
    if capabilities := [name for name in _CAPABILITIES if _has(entry, name)]:
        table["capabilities"] = capabilities
    if tiers and _is_complete(table):
        table["tiers"] = [{"above_input_tokens": tokens} | prices for tokens, prices in tiers]
    return table


def remarks_on(entry: Entry) -> list[str]:
    """What a user should know that the table does not show: above all, the prices that a manifest cannot express."""
    parts = [entry, *_ranges(entry)]
    lost = sorted({key for part in parts for key in part if _is_lost(part, key)})
    service_tiers = sorted({match[1] for match in map(_SERVICE_TIER.fullmatch, lost) if match})
    lost = [key for key in lost if not _SERVICE_TIER.fullmatch(key)]
    lost += [f"the prices for {', '.join(service_tiers)}"] if service_tiers else []
    remarks = [f"a manifest cannot express, and so leaves out: {', '.join(lost)}"] if lost else []
    if entry.get("mode") in ("responses", "completion"):
        remarks.append(f"its mode is {entry['mode']}, so its provider may not serve it as a chat completion")
    if all(table_of(entry).get(name) == 0 for name in REQUIRED_PRICES):
        remarks.append("its tokens are priced at 0, so it will count as free")
    return remarks


def number_of(key: str, value: Any) -> float:
    """YAML reads such as 1e-6 as text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 <= number < 1e24:
        raise InvalidInput(f"`{key}` must be a number, and not a negative one")
    return number


def _price_steps(entry: Entry) -> list[tuple[int, ModelTable]]:
    """The prices above each length of input, from 0 up. A price that a step does not give stays as it was."""
    changes: dict[int, Entry] = {0: entry}
    for key, price in entry.items():
        if match := _TIER_PRICE.fullmatch(key):
            tokens = int(match[2]) * (1000 if match[3] else 1)
            changes[tokens] = changes.get(tokens, {}) | {match[1]: price}
    for tier in _ranges(entry):
        tokens = int(number_of("range", tier["range"][0]))
        changes[tokens] = changes.get(tokens, {}) | tier
    steps, prices = [], ModelTable()
    for tokens, change in sorted(changes.items()):
        given = {name: number_of(key, change[key]) for key, name in PRICES.items() if change.get(key) is not None}
        prices = prices | {name: float(f"{price * 1e6:.12g}") for name, price in given.items()}
        steps.append((tokens, dict(prices)))
    return steps


def _ranges(entry: Entry) -> list[Entry]:
    """The other way in which LiteLLM writes tiers."""
    tiers = entry.get("tiered_pricing") or []
    if not isinstance(tiers, list) or not all(isinstance(tier, dict) for tier in tiers):
        raise InvalidInput("`tiered_pricing` must be a list of tables")
    ranged = [tier for tier in tiers if isinstance(tier.get("range"), list) and tier["range"]]
    return [{str(key): value for key, value in tier.items()} for tier in ranged]


def _is_complete(prices: ModelTable) -> bool:
    return all(name in prices for name in REQUIRED_PRICES)


def _has(entry: Entry, capability: str) -> bool:
    flags, modality = _CAPABILITIES[capability]
    if said := [entry[flag] for flag in flags if isinstance(entry.get(flag), bool)]:
        return any(said)
    modalities = entry.get("supported_modalities")
    return modality is not None and isinstance(modalities, list) and modality in modalities


def _is_lost(entry: Entry, key: str) -> bool:
    if key == "tiered_pricing":
        return len(_ranges(entry)) < len(entry[key] or [])
    if not is_about_money(key) or not entry[key] or key in PRICES or _TIER_PRICE.fullmatch(key):
        return False
    return "_dbu_" not in key and entry[key] != entry.get(_USUALLY_EQUAL.get(key, ""))  # DBUs restate the dollars.
