"""When each model may be called: within its `rpm` and `tpm`, and not while its upstream has asked for a pause."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from signalbox.core.blank import blank_state
from signalbox.core.budget.rates import Rates
from signalbox.survey.estimate import TYPICAL_ANSWER_TOKENS
from signalbox.survey.journal import Begun
from signalbox.survey.limits import Halt
from signalbox.survey.orders import Order
from signalbox_schemas.events import Outcome
from signalbox_schemas.manifest import Manifest

NOTABLE_WAIT_S = 10.0


class Pacing:
    def __init__(self, manifest: Manifest, earlier: Iterable[Begun], halt: Halt, say: Callable[[str], None]) -> None:
        self._manifest, self._halt, self._say = manifest, halt, say
        self._rates = Rates(blank_state(manifest))
        self._paused_until = defaultdict[str, float](float)
        self._announced_until = 0.0
        self._longest_answer = defaultdict[str, float](lambda: TYPICAL_ANSWER_TOKENS)
        for call in sorted(earlier, key=lambda call: call.ts):  # A provider's minute does not start again with ours.
            self._rates.count(call.model, call.tokens, min(call.ts, time.time()))

    async def admit(self, order: Order) -> int:
        """Wait until the call may go, or the survey halts. Returns the tokens that it was counted for."""
        model = order.model
        expected = order.size.tokens_high + min(self._longest_answer[model], order.max_tokens)
        tokens = math.ceil(min(expected, self._manifest.models[model].tpm or math.inf))
        while not self._halt.is_set:
            now = time.time()
            limit = self._rates.wait(model, tokens, now) if model in self._rates.shares else None
            until = max(self._paused_until[model], limit[1] if limit else 0.0)
            if until <= now:
                self._rates.count(model, tokens, now)
                break
            if until - max(now, self._announced_until) >= NOTABLE_WAIT_S:
                self._say(f"Waiting {until - now:.0f} seconds for the rate limit of {model}.")
                self._announced_until = until
            await self._halt.sleep(until - now)
        return tokens

    def correct(self, model: str, counted: int, outcome: Outcome) -> None:
        self._longest_answer[model] = max(self._longest_answer[model], outcome.output_tokens or 0)
        excess = (outcome.input_tokens or 0) + (outcome.output_tokens or 0) - counted
        if excess > 0 and self._manifest.models[model].tpm:
            self._rates.count(model, math.ceil(excess), time.time())

    def pause(self, model: str, seconds: float) -> None:
        self._paused_until[model] = max(self._paused_until[model], time.time() + seconds)
