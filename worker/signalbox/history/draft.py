"""A first manifest, as text for a person to finish."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import tomli_w

from signalbox.core.features import reading
from signalbox.history.names import LoggedOutcome
from signalbox.history.price_entry import REQUIRED_PRICES, ModelTable
from signalbox.history.price_list import PriceList, unit_slips
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow
from signalbox_schemas.manifest import Baseline, Manifest, Objective

EXAMPLES: dict[str, ModelTable] = {
    "small": {"input_usd_per_mtok": 0.15, "output_usd_per_mtok": 0.6},
    "large": {"input_usd_per_mtok": 2.5, "output_usd_per_mtok": 10.0, "capabilities": ["tools", "vision"]},
}
HEAD = """\
seed = 0

[objective]
# The most quality, on its scale of 0 to 1, that you would ever give up for cost. A request's cost is measured against
# that of the dearest model that can take it, so a model at half the price wins if it is less than lambda / 2 worse.
# Latency counts in the same way, against the slowest model.
lambda = {lambda_}
"""
BASELINE = """
[baseline]
{model}# The mean quality that may be lost against that model. The router seeks the lowest bill within it, and lambda
# then applies only to the requests that the baseline cannot take.
max_quality_loss = {max_quality_loss}
holdout = {holdout}  # the share that always goes to the baseline, as a control
shadow = false  # true: the baseline answers everything, and the report says what would have been saved
"""
NO_PRICES = """\
# input_usd_per_mtok =    dollars for a million tokens
# output_usd_per_mtok =
# capabilities = ["tools", "vision", "json_schema"]    A request that needs one goes only to a model that lists it.
"""


def tables_for(rows: Sequence[HistoryRow], prices: PriceList | None) -> dict[str, ModelTable]:
    """A table for each model of a history. One that a proxy serves alone under a name gets that name.

    Where the price list gives no capabilities, a model has those that the requests which it answered needed.
    """
    shown = defaultdict[str, set[str]](set)
    exact_names, groups = dict[str, tuple[str, ...]](), defaultdict[str, set[str]](set)
    for row in rows:
        needs = reading.read(row).requires
        for model, outcome in row.outcomes.items():
            if outcome.status == "invalid":  # A proxy also logs the models that callers misspell.
                continue
            logged = outcome if isinstance(outcome, LoggedOutcome) else LoggedOutcome()
            exact_names.setdefault(model, logged.provider_names)
            if outcome.status in (None, "ok"):
                shown[model].update(needs)
            if logged.group:
                groups[logged.group].add(model)
    served = {group: models - {group} for group, models in groups.items()}
    group_of = {min(models): group for group, models in sorted(served.items(), reverse=True) if len(models) == 1}
    tables = {}
    for model, names in sorted(exact_names.items()):
        if not served.get(model):  # A call that failed before the proxy chose a deployment is logged under its group.
            table = prices.model(model, names) if prices else {}
            if shown[model]:
                table.setdefault("capabilities", sorted(shown[model]))
            tables[group_of.get(model, model)] = table | {"aliases": [*table.get("aliases", ()), model, *names]}
    return tables


def manifest_text(tables: dict[str, ModelTable], warn: Callable[[str], None], baseline: str | None = None) -> str:
    """It is valid as it stands, unless some prices are unknown. Those are left as blanks to fill in."""
    text = HEAD.format(lambda_=Objective().lambda_)
    if baseline is not None:
        text += _baseline_table(baseline, _with_unique_aliases(tables))
    if not tables:
        text, tables = f"{text}\n# Two examples. Put your own models and prices in their place.", EXAMPLES
    tables = _with_unique_aliases(tables)
    free = dict.fromkeys(REQUIRED_PRICES, 0.0)
    for slip in unit_slips(Manifest.from_mapping({"models": {name: free | table for name, table in tables.items()}})):
        warn(slip)
    unpriced = [name for name, table in tables.items() if REQUIRED_PRICES[0] not in table]
    if unpriced:
        warn(f"prices are never guessed: fill in those of {', '.join(unpriced)}, or pass --prices that lists them")
    for name, table in tables.items():
        try:
            header, _, keys = tomli_w.dumps({"models": {name: table}}).encode().decode().partition("\n")
        except (TypeError, UnicodeError) as error:
            raise InvalidInput(f"{name!r} cannot be written as TOML: {error}") from None
        text += f"\n{header}\n{NO_PRICES if name in unpriced else ''}{keys}"
    return text


def _baseline_table(wanted: str, tables: dict[str, ModelTable]) -> str:
    names = [name for name, table in tables.items() if wanted in (name, *table.get("aliases", ()))]
    if not names:
        raise InvalidInput(f"the baseline {wanted!r} is not among the models: {', '.join(tables)}")
    usual, model = Baseline(model=names[0]), tomli_w.dumps({"model": names[0]})
    return BASELINE.format(model=model, max_quality_loss=usual.max_quality_loss, holdout=usual.holdout)


def _with_unique_aliases(tables: dict[str, ModelTable]) -> dict[str, ModelTable]:
    """An alias that could mean two models is dropped from both."""
    aliases = {name: list(dict.fromkeys(table.get("aliases", ()))) for name, table in tables.items()}
    uses = Counter(alias for names in aliases.values() for alias in names)
    unique = {}
    for name, table in tables.items():
        kept = [alias for alias in aliases[name] if uses[alias] == 1 and alias not in tables]
        unique[name] = {key: value for key, value in table.items() if key != "aliases"}
        unique[name] |= {"aliases": kept} if kept else {}
    return unique
