"""The names by which a history calls models, and the manifest's models that they mean."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import field
from msgspec.structs import replace

from signalbox.history.table import models_in
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import HistoryRow, Outcome, PastOutcome
from signalbox_schemas.limits import Name
from signalbox_schemas.manifest import Manifest


class LoggedOutcome(PastOutcome, kw_only=True, gc=False):
    """An outcome from the log of a proxy or a test tool, which knows a model by more names than one."""

    provider_names: tuple[str, ...] = ()  # such as `vertex_ai/gemini-2.5-pro`, the most exact first
    group: str | None = None  # the name that the proxy's callers use


class LoggedRow(HistoryRow, kw_only=True):
    outcomes: dict[Name, LoggedOutcome] = field(default_factory=dict)  # type: ignore[assignment]


def is_one_of(name: str, models: Iterable[str]) -> bool:
    """Whether the name may mean one of the models, in any letter case and with or without a provider's prefix."""
    name = name.strip()
    return any(name.casefold() == model.casefold() or _differ_by_prefix(name, model) for model in models)


def with_declared_names(rows: Sequence[HistoryRow], manifest: Manifest) -> list[HistoryRow]:
    """The rows, with each model called by its name in the manifest. A model that it lacks keeps the history's name.

    A name means a model if it is that model's name or alias, in any letter case. Failing that, two names that differ
    only by a provider's prefix mean one model, as long as neither could mean another.
    """
    called = {_names_of(name, outcome) for row in rows for name, outcome in row.outcomes.items()}
    meanings = _meanings(called, manifest)
    if all(model == names[0] for names, model in meanings.items()):
        return list(rows)
    renamed = []
    for row in rows:
        # One row may show a model under two names. Each is a trial of its own, so the second goes to another row.
        trials: list[dict[str, PastOutcome]] = [{}]
        for name, outcome in sorted(row.outcomes.items()):
            model = meanings.get(_names_of(name, outcome), name)
            if all(model in trial for trial in trials):
                trials.append({})
            next(trial for trial in trials if model not in trial)[model] = outcome
        renamed += [replace(row, outcomes=trial) for trial in trials]
    return renamed


def with_only(rows: Sequence[HistoryRow], models: Sequence[str]) -> list[HistoryRow]:
    """The rows, with the outcomes of these models alone."""
    if absent := [model for model in models if not is_one_of(model, models_in(rows))]:
        raise InvalidInput(f"the history has no model {absent[0]!r}; it has {', '.join(models_in(rows)[:10])}")
    kept = {name for name in models_in(rows) if is_one_of(name, models)}
    return [replace(row, outcomes={m: o for m, o in row.outcomes.items() if m in kept}) for row in rows]


def _names_of(name: str, outcome: Outcome) -> tuple[str, ...]:
    """The history's own name comes first, and a proxy's group, which may hold several models, comes last."""
    if not isinstance(outcome, LoggedOutcome):
        return (name,)
    return (name, *outcome.provider_names, *filter(None, [outcome.group]))


def _meanings(called: Collection[tuple[str, ...]], manifest: Manifest) -> dict[tuple[str, ...], str]:
    declared = {alias.casefold(): model for alias, model in manifest.by_alias.items()} | manifest.by_alias
    meanings = {}
    for names in called:
        models = (declared.get(name) or declared.get(name.casefold()) for name in names)
        if model := next(filter(None, models), None):
            meanings[names] = model

    unused = {alias: model for alias, model in declared.items() if model not in meanings.values()}
    near = {
        names: {model for alias, model in unused.items() if _differ_by_prefix(names[0], alias)}
        for names in called
        if names not in meanings
    }
    for model in set(unused.values()):
        claims = [names for names, models in near.items() if model in models]
        if len({names[0] for names in claims}) == 1 and len(near[claims[0]]) == 1:
            meanings |= dict.fromkeys(claims, model)
    return meanings


def _differ_by_prefix(one: str, other: str) -> bool:
    short, long = sorted((one.casefold(), other.casefold()), key=len)
    return long.endswith(f"/{short}")
