"""The models of a LiteLLM proxy's `config.yaml`. The file holds keys, so no error quotes it."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct

from signalbox.history.price_entry import (
    PRICES,
    REQUIRED_PRICES,
    Entry,
    ModelTable,
    is_about_money,
    number_of,
    remarks_on,
    table_of,
    why_not_for_chat,
)
from signalbox.history.price_list import PriceList
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.text import read_text

Warn = Callable[[str], None]

_FROM_THE_ENVIRONMENT = "os.environ/"
_NAMED_AS_NO_CHAT_MODEL = re.compile(r"embed|rerank|whisper|transcribe|\btts\b|dall-e|gpt-image|imagen|moderation")


class _Deployment(Struct):
    model_name: str | int | float
    litellm_params: dict[str, Any]
    model_info: dict[str, Any] | None = None
    rpm: Any = None
    tpm: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.litellm_params.get("model"), str):
            raise ValueError("`litellm_params` needs a `model`")

    @property
    def model(self) -> str:
        model, provider = self.litellm_params["model"], self.litellm_params.get("custom_llm_provider")
        has_provider = not isinstance(provider, str) or model.startswith(f"{provider}/")
        return str(model if has_provider else f"{provider}/{model}")

    @property
    def settings(self) -> Entry:
        """In LiteLLM's order of precedence."""
        limits = {name: limit for name, limit in (("rpm", self.rpm), ("tpm", self.tpm)) if limit}
        # Among the parameters of a call, `max_tokens` is a default for requests, and no limit of the model.
        parameters = {key: value for key, value in self.litellm_params.items() if key != "max_tokens"}
        merged = [*(self.model_info or {}).items(), *parameters.items(), *limits.items()]
        return {key: value for key, value in merged if value is not None and not _is_a_reference(value)}


class _GroupAlias(Struct):
    model: str


class _Settings(Struct):
    model_group_alias: dict[str, str | _GroupAlias] | None = None
    model_alias_map: dict[str, str] | None = None


class _Config(Struct):
    model_list: list[_Deployment] | None = None
    router_settings: _Settings | None = None
    litellm_settings: _Settings | None = None
    include: list[str] | None = None


def tables_of(path: Path, prices: PriceList | None, only: Sequence[str], warn: Warn) -> dict[str, ModelTable]:
    """A table for each `model_name`, which is what the proxy's callers ask for. With `only`, for those alone."""
    configs = _with_includes(path)
    groups = defaultdict[str, list[_Deployment]](list)
    for deployment in (deployment for config in configs for deployment in config.model_list or []):
        groups[str(deployment.model_name)].append(deployment)
    if absent := [name for name in only if name not in groups]:
        raise InvalidInput(f"{path} has no model_name {absent[0]!r}")
    tables = {}
    for name in only or groups:
        try:
            if table := _group_table(name, groups[name], prices, warn):
                tables[name] = table
        except InvalidInput as error:
            raise InvalidInput(f"{path}: {name!r}: {error}") from None
    if not tables:
        raise InvalidInput(f"{path} has no chat model in its `model_list`")
    for settings in filter(None, (s for config in configs for s in (config.router_settings, config.litellm_settings))):
        for alias, target in {**(settings.model_alias_map or {}), **(settings.model_group_alias or {})}.items():
            if table := tables.get(target if isinstance(target, str) else target.model):
                table["aliases"].append(alias)
    return tables


def _with_includes(path: Path) -> list[_Config]:
    configs, paths = [], [path]
    for each in paths:
        configs.append(_load(each))
        for name in configs[-1].include or []:
            if "\0" in name or not (included := each.parent / name).is_file():
                raise InvalidInput(f"{each} includes {name!r}, which is not there")
            if not any(map(included.samefile, paths)):
                paths.append(included)
    return configs


def _load(path: Path) -> _Config:
    try:
        return msgspec.convert(yaml.safe_load(read_text(path)) or {}, _Config)
    except (InvalidInput, msgspec.ValidationError) as error:
        raise InvalidInput(f"{path}: {error}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InvalidInput(f"{path}: not valid YAML{place}. Look there for a tab or a missing quote") from None


def _group_table(name: str, group: list[_Deployment], prices: PriceList | None, warn: Warn) -> ModelTable | None:
    if "*" in name:
        warn(f"{name}: left out, as it is a wildcard. Add the models that it stands for")
        return None
    entries = [_entry(name, deployment, prices, warn) for deployment in group]
    for deployment, entry in zip(group, entries, strict=True):
        by_name = "mode" not in entry and _NAMED_AS_NO_CHAT_MODEL.search(deployment.model)
        if reason := why_not_for_chat(entry) or (by_name and "it is not named like a chat model"):
            warn(f"{name}: left out, as {reason}")
            return None
    for remark in dict.fromkeys(remark for entry in entries for remark in remarks_on(entry)):
        warn(f"{name}: {remark}")
    tables = list(map(table_of, entries))
    table = _whichever_answers(tables)
    if any(other != table for other in tables):
        warn(f"{name}: its deployments differ, so it has the prices of the dearest, and only what all of them can do")
    for limit in "rpm", "tpm":  # One deployment without a limit leaves the group without one.
        if all(shares := [int(number_of(limit, deployment.settings.get(limit, 0))) for deployment in group]):
            table[limit] = sum(shares)
    models = [deployment.model for deployment in group if not _is_a_reference(deployment.model)]
    return table | {"aliases": [alias for model in models for alias in (model, model.partition("/")[2]) if alias]}


def _entry(name: str, deployment: _Deployment, prices: PriceList | None, warn: Warn) -> Entry:
    """The deployment's own settings, over the price file's entry for its model."""
    own, listed = deployment.settings, Entry()
    has_own_prices = "input_cost_per_token" in own or "output_cost_per_token" in own
    if prices is not None:
        base, provider = own.get("base_model"), deployment.model.partition("/")[0]
        names = [f"{provider}/{base}", base] if isinstance(base, str) else [deployment.model]
        try:
            listed = _in_litellms_form(prices.entry(*names))
        except InvalidInput as error:
            if not has_own_prices:
                warn(f"{name}: {error}")
    if has_own_prices:  # The list's tiers and cache prices do not hold for a price that was negotiated.
        kept = ("input_cost_per_token", "output_cost_per_token")
        listed = {key: value for key, value in listed.items() if key in kept or not is_about_money(key)}
    return listed | own


def _in_litellms_form(entry: Entry) -> Entry:
    """A price file may be in the manifest's form, of which the prices are taken here."""
    return entry | {key: number_of(name, entry[name]) / 1e6 for key, name in PRICES.items() if name in entry}


def _whichever_answers(tables: list[ModelTable]) -> ModelTable:
    """A table that holds for any of a group's deployments, since the proxy chooses among them."""
    table: ModelTable = {}
    dearest: ModelTable = {}
    if all(REQUIRED_PRICES[0] in each for each in tables):
        dearest = max(tables, key=lambda each: sum(each[name] for name in REQUIRED_PRICES))
    table |= {name: dearest[name] for name in PRICES.values() if name in dearest}
    for limit in "context_tokens", "max_output_tokens":
        if known := [each[limit] for each in tables if limit in each]:
            table[limit] = min(known)
    offered = [each.get("capabilities", []) for each in tables]
    if shared := [name for name in offered[0] if all(name in others for others in offered)]:
        table["capabilities"] = shared
    return table | ({"tiers": dearest["tiers"]} if "tiers" in dearest else {})


def _is_a_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_FROM_THE_ENVIRONMENT)
