"""What to use when the worker does not answer in time."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from signalbox.core.decision.feasibility import Rules, Size
from signalbox.core.features import reading
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Decision, Request
from signalbox_schemas.manifest import Manifest


class Fallback:
    """The first of `models` that the request's constraints allow, under `manifest`.

    It has no predictions, so it cannot promise a cost or latency ceiling, and never serves a request that sets one.
    """

    def __init__(self, manifest: str | Path | Manifest, models: Sequence[str]) -> None:
        manifest = manifest if isinstance(manifest, Manifest) else Manifest.load(manifest)
        if unknown := set(models) - manifest.models.keys():
            raise InvalidInput(f"the fallback names a model that the manifest does not: {min(unknown)!r}")
        self._models, self._rules, self._unbounded = models, Rules(manifest), [math.inf] * len(manifest.names)

    def decide(self, request: Request) -> Decision | None:
        read = reading.read(request)
        size = Size(math.ceil(read.tokens), math.ceil(read.tokens_high))
        asked = self._rules.asked(request, read)
        excluded = self._rules.exclusions(asked, size, time.time(), self._unbounded, self._unbounded)
        if not (feasible := [model for model in self._models if model not in excluded]):
            return None
        return Decision(
            request_id=request.id,
            model=feasible[0],
            fallbacks=feasible[1:],
            metadata=request.metadata,
            is_fallback=True,
        )
