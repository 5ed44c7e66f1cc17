"""What is kept of the old evidence when a new fit is installed."""

from collections.abc import Sequence

from signalbox_schemas.manifest import Manifest
from signalbox_state.packing import pack
from signalbox_state.prior import Prior
from signalbox_state.shard import ShardState
from signalbox_state.sums import QUALITY, Sums, added, folded, no_sums, with_prior


def known_to(states: Sequence[ShardState]) -> Prior:
    """All that the predictors of some shards know, fitted and live, as one prior."""
    first = states[0]
    own = (folded(s.learning.sums, s.learning.unfolded(), s.learning.trends.roster, s.memory) for s in states)
    if not any(live := added(own)):
        return first.prior
    sums = with_prior(first.prior.sums, live, first.manifest.learning.memory)
    return first.prior.changed(sums=sums, geometry=first.learning.geometry, is_graded=True)


def has_same_encoder(one: Prior, other: Prior) -> bool:
    return pack(one.encoding) == pack(other.encoding)


def covers_all(prior: Prior, manifest: Manifest) -> bool:
    return all(manifest.models.keys() <= by_model.keys() for by_model in prior.sums)


def not_covered(sums: Sums, fitted: Sums, *, keeps_features: bool) -> Sums:
    """The evidence on each target and model that a fit lacks. Under another encoder, only its mean and spread hold."""
    return tuple(
        {model: old if keeps_features else old.without_features() for model, old in own.items() if model not in new}
        for own, new in zip(sums, fitted, strict=True)
    )


def carried_over(known: Prior, new: Prior) -> Prior:
    """The new fit, with what is `known` of all that it does not cover.

    A fit with no grades would otherwise erase all that was learned about quality. So where quality is known, such a fit
    keeps the old encoder, and brings only what it knows of lengths, latencies and failures.
    """
    is_same = has_same_encoder(known, new)
    if known.answers.lessons and not new.answers.lessons:
        new = new.changed(answers=known.answers)
    if known.sums[QUALITY] and not new.sums[QUALITY]:
        brought = not_covered(new.sums, no_sums(), keeps_features=is_same)
        new = known.changed(sums=brought, records=new.records, is_graded=False)
        is_same = True
    kept = not_covered(known.sums, new.sums, keeps_features=is_same)
    if not any(kept):
        return new
    return new.changed(sums=tuple(old | own for old, own in zip(kept, new.sums, strict=True)))
