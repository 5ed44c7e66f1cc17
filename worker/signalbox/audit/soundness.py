"""What the tools that read a log take for granted. A damaged record is named here, before it can break one of them.

It is much less than `verify` checks: a sound record may still be a lie.
"""

import math
import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from signalbox.audit.log import Hashed, Unreadable
from signalbox_schemas.records import Anchor, AuditRecord, Candidates, Certificate, Contrast, PolicyChange

MAX_WEIGHT, MAX_U = 1e6, 100.0
"""No signal may weigh more, and evidence is clamped far lower. A pool could overflow beyond them."""
MAX_UNCERTAINTY = 1e300
"""Beyond it the axis of a plot overflows."""

_columns = attrgetter(*(name for name in Candidates.__struct_fields__ if name not in ("excluded", "token_ratio")))
# In msgpack, a float with every bit of its exponent set. Other bytes can look the same, so a match is only a hint.
_may_not_be_finite = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]").search


def sound(log: Hashed) -> Iterator[AuditRecord]:
    models: dict[str, tuple[str, ...]] = {}  # by the digest of a manifest
    for record, data in log:
        if isinstance(record, Anchor | PolicyChange):
            models[record.manifest] = _models_in(record.manifest_toml)
        if why := _fault(record, data, models):
            raise Unreadable(f"shard {record.shard}, record {record.seq} is damaged: {why}")
        yield record


def has_whole_candidates(certificate: Certificate) -> bool:
    """Whether each column has an entry for each model, and every model that it names is among them."""
    rivals = certificate.candidates
    models = set(rivals.models)
    knows_them = rivals.excluded.keys() <= models and (certificate.model is None or certificate.model in models)
    ratios = rivals.token_ratio or models  # Version 1 logged none.
    return bool(models) and knows_them and set(map(len, (*_columns(rivals), ratios))) == {len(models)}


def _fault(record: AuditRecord, data: bytes | None, models: dict[str, tuple[str, ...]]) -> str | None:
    if data and _may_not_be_finite(data) and not _is_finite(msgspec.msgpack.decode(data)):
        return "it holds a number that is not finite"
    if isinstance(record, Certificate):
        rivals = record.candidates
        if not has_whole_candidates(record) or rivals.models != models.get(record.manifest, rivals.models):
            return "its candidates are malformed, or are not its manifest's models"
        if record.model is not None and len(rivals.excluded) == len(rivals.models):
            return "it names a model, though none was feasible"
        if not 0 <= record.boundary.uncertainty <= MAX_UNCERTAINTY:
            return "its uncertainty is out of range"
    if isinstance(record, Contrast) and not (0 <= record.weight <= MAX_WEIGHT and abs(record.u) <= MAX_U):
        return "its weight or its evidence is out of range"
    return None


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


@lru_cache(maxsize=8)
def _models_in(manifest_toml: str) -> tuple[str, ...]:
    try:
        return tuple(sorted(tomllib.loads(manifest_toml)["models"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Unreadable("a manifest in the log is damaged") from None
