"""The names by which a history calls models, and the manifest's models that they mean."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from signalbox_schemas.events import HistoryRow, Outcome
from signalbox_schemas.manifest import Manifest


class ProxiedOutcome(Outcome, kw_only=True, gc=False):
    """An outcome from the log of a proxy, which knows a model by more names than one."""

    provider_names: tuple[str, ...] = ()  # such as `vertex_ai/gemini-2.5-pro`, the most exact first
    group: str | None = None  # the name that the proxy's callers use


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
        trials: list[dict[str, Outcome]] = [{}]
        for name, outcome in sorted(row.outcomes.items()):
            model = meanings.get(_names_of(name, outcome), name)
            if all(model in trial for trial in trials):
                trials.append({})
            next(trial for trial in trials if model not in trial)[model] = outcome
        renamed += [replace(row, outcomes=trial) for trial in trials]
    return renamed


def _names_of(name: str, outcome: Outcome) -> tuple[str, ...]:
    """The history's own name comes first, and a proxy's group, which may hold several models, comes last."""
    if not isinstance(outcome, ProxiedOutcome):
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
    return long.endswith((f"/{short}", f":{short}"))  # LiteLLM writes `openai/gpt-4o`, and promptfoo `openai:gpt-4o`.
