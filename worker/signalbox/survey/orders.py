"""Which models may be asked a prompt, what each is sent, and the most that each call can cost."""

import hashlib
import json
import math

from msgspec import Struct

from signalbox.core.budget.prices import Prices
from signalbox.core.decision.feasibility import Rules, Size
from signalbox.core.features.reading import Reading, read
from signalbox.gateway.apis import CHAT
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.asking import Posed, posed_for
from signalbox.gateway.upstreams import Upstreams
from signalbox.survey import bodies
from signalbox.survey.journal import Ended, answer_key
from signalbox.survey.prompts import Prompt
from signalbox_schemas.content import Content
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Constraints

HIDDEN_TOKENS = 100
HIDDEN_TOKENS_WITH_TOOLS = 1000
"""Providers bill for text of their own that they add to a request. Anthropic's, about tools, is several hundred."""


class Order(Struct, kw_only=True):
    """One call that is to be made."""

    key: str
    model: str
    posed: Posed
    size: Reading
    max_tokens: int
    most_usd: float


class Plan(Struct, kw_only=True):
    """The calls for one prompt."""

    prompt: Prompt
    asked: Constraints
    size: Reading
    orders: list[Order]  # the baseline's first
    excluded: dict[str, list[str]]  # the reasons against each model that is not asked

    def was_cut_by_the_survey(self, ended: Ended) -> bool:
        """A request's own limit would cut the answer in real use too."""
        return ended.is_cut and self.size.max_tokens is None


class Planner:
    def __init__(self, manifest: Manifest, upstreams: Upstreams, max_tokens: int) -> None:
        """`max_tokens` is for requests with no limit of their own. A call with none could cost any amount."""
        self._manifest, self._upstreams, self._max_tokens = manifest, upstreams, max_tokens
        self._rules, self.prices = Rules(manifest), Prices(manifest)
        baseline = manifest.baseline and manifest.baseline.model
        self._models = sorted(manifest.names, key=lambda model: model != baseline)

    def plan(self, prompt: Prompt) -> Plan:
        size = read(prompt.request)
        asked = self._rules.asked(prompt.request, size)
        orders = {model: self._order(prompt, size, model) for model in self._models}
        costs = [order.most_usd if (order := orders[model]) else 0.0 for model in self._manifest.names]
        counted = Size(math.ceil(size.tokens), math.ceil(size.tokens_high))
        excluded = self._rules.exclusions(asked, counted, 0.0, costs, [0.0] * len(costs))
        for model, order in orders.items():
            if order is None:
                excluded.setdefault(model, []).append("api")
            elif size.is_bound:
                excluded.setdefault(model, []).append("bound")
            elif size.tokens_high >= (self._manifest.models[model].tpm or math.inf):
                excluded.setdefault(model, []).append("tpm")
        feasible = [order for model, order in orders.items() if order and model not in excluded]
        return Plan(prompt=prompt, asked=asked, size=size, orders=feasible, excluded=excluded)

    def judges_order(self, prompt_key: str, judge: str, chat: Json) -> Order:
        """It is known by its question, so a resumed survey finds the verdict that it has paid for."""
        question = hashlib.sha256(json.dumps(chat).encode()).hexdigest()[:16]
        posed = posed_for(self._upstreams.of(judge), chat)
        return self._priced(
            f"{prompt_key}/{judge}/{question}", judge, posed, read(Content(body=chat)), chat["max_tokens"]
        )

    def most_usd(self, model: str, input_tokens: float, output_tokens: float) -> float:
        """If all of the input is written to a cache, where that is dearer."""
        price = self.prices.of(model, input_tokens)
        assert price is not None
        return max(price.cost(input_tokens, output_tokens), price.cost(input_tokens, output_tokens, 0.0, input_tokens))

    def _order(self, prompt: Prompt, size: Reading, model: str) -> Order | None:
        """None if the model's upstream does not speak the request's API."""
        body, upstream, dialect = prompt.body, self._upstreams.of(model), bodies.dialect_of(prompt.body)
        assert dialect is not None
        max_tokens = size.max_tokens or self._limit_for(model, size)
        body = bodies.limited(body, dialect, max_tokens)
        if dialect.name in upstream.apis:
            posed = Posed(dialect=dialect, body=body)
        elif dialect is CHAT and bodies.is_plain_chat(body):
            posed = posed_for(upstream, body)
        else:
            return None
        return self._priced(answer_key(prompt.key, model), model, posed, size, max_tokens)

    def _limit_for(self, model: str, size: Reading) -> int:
        declared = self._manifest.models[model]
        room = (declared.context_tokens or math.inf) - size.tokens_high
        return max(int(min(self._max_tokens, declared.max_output_tokens or math.inf, room)), 1)

    def _priced(self, key: str, model: str, posed: Posed, size: Reading, max_tokens: int) -> Order:
        hidden = HIDDEN_TOKENS_WITH_TOOLS if {"tools", "json_schema"} & set(size.requires) else HIDDEN_TOKENS
        most_usd = self.most_usd(model, size.tokens_high + hidden, max_tokens)
        return Order(key=key, model=model, posed=posed, size=size, max_tokens=max_tokens, most_usd=most_usd)
