"""A model's `rpm` and `tpm`, kept so that traffic spills over to another model before the provider says 429.

Each shard keeps to an equal share of each limit in every minute, not only on average. A call that is larger than a
whole share, but not than the limit, goes through when the shard's minute is empty, and then counts for longer.
"""

import math

from signalbox_state.books import Rate
from signalbox_state.shard import ShardState

MINUTE_S = 60.0


class Rates:
    def __init__(self, state: ShardState) -> None:
        self._rates, self._shards = state.books.rates, state.shards
        self.shares = {
            name: ((model.rpm or math.inf) / state.shards, (model.tpm or math.inf) / state.shards)
            for name, model in sorted(state.manifest.models.items())
            if model.rpm or model.tpm
        }

    def wait(self, model: str, tokens: int, now: float) -> tuple[str, float] | None:
        """If the call does not fit now: the limit that it would break, and when it will fit, which may be never."""
        most_requests, most_tokens = self.shares[model]
        if tokens > most_tokens * self._shards:
            return "tpm", math.inf
        rate, broken = self._rates.get(model, Rate()), None
        requests, tokens = rate.requests + 1, rate.tokens + tokens
        for expires, its_requests, its_tokens in rate.groups:
            if requests <= most_requests and tokens <= most_tokens:
                break
            if expires > now:
                broken = broken[0] if broken else "rpm" if requests > most_requests else "tpm", expires
            requests, tokens = requests - its_requests, tokens - its_tokens
        return broken

    def count(self, model: str, tokens: int, now: float) -> None:
        if model not in self.shares:
            return
        (most_requests, most_tokens), rate = self.shares[model], self._rates.setdefault(model, Rate())
        groups = rate.groups
        while groups and groups[0][0] <= now:
            _, its_requests, its_tokens = groups.pop(0)
            rate.requests, rate.tokens = rate.requests - its_requests, rate.tokens - its_tokens
        tokens = int(min(tokens, most_tokens * self._shards))
        expires = float(math.ceil(now + MINUTE_S * max(1, 1 / most_requests, tokens / most_tokens)))
        if groups and groups[-1][0] == expires:
            groups[-1] = expires, groups[-1][1] + 1, groups[-1][2] + tokens
        else:
            groups.append((expires, 1, tokens))
            groups.sort()  # A call from a wrong clock must not keep the ones after it from expiring.
        rate.requests, rate.tokens = rate.requests + 1, rate.tokens + tokens
