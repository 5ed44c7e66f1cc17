"""Makes one call of a survey: paid for, paced and written down, and tried again only if the failure was free."""

import json
import time
from collections import defaultdict

from signalbox.core.budget.prices import Prices
from signalbox.gateway import asking
from signalbox.gateway.apis.answer import Json
from signalbox.gateway.calls.adapting import Adaptations, Changes, change_for
from signalbox.gateway.calls.attempt import Attempt
from signalbox.gateway.calls.faults import Cause, Fault
from signalbox.gateway.limits import Limits
from signalbox.gateway.sending import Sender
from signalbox.gateway.upstreams import KEY_VARIABLE, Upstreams
from signalbox.survey.journal import Begun, Ended, Journal
from signalbox.survey.limits import Ending, Halt, Purse, Watch
from signalbox.survey.orders import Order
from signalbox.survey.pacing import Pacing
from signalbox_schemas.events import Outcome

FIRST_PAUSE_S = 0.5
"""After a failure that names no time to wait. It doubles with each one."""
MAX_PAUSE_S = 600.0
"""An upstream that asks for longer has run out for the day, so the survey stops, and can be resumed."""
MAX_TRIES = {Cause.RATE_LIMITED: 10, Cause.BROKEN: 3}

_CUT_ENDINGS = {"length", "max_tokens", "max_output_tokens"}


class Caller:
    def __init__(
        self, upstreams: Upstreams, prices: Prices, journal: Journal, pacing: Pacing, purse: Purse, halt: Halt
    ) -> None:
        self._upstreams, self._prices, self._journal = upstreams, prices, journal
        self._pacing, self._purse, self._halt = pacing, purse, halt
        self._watches = defaultdict[str, Watch](lambda: Watch(halt))
        self._adaptations = Adaptations()
        self._sender = Sender(Limits())

    async def close(self) -> None:
        await self._sender.close()

    async def call(self, order: Order) -> None:
        """How it ended is left in the journal."""
        watch, api, fields = self._watches[order.model], order.posed.dialect.name, order.posed.body
        async with watch.turn():
            shape, failures = (order.model, api, frozenset(fields)), 0
            changes = self._adaptations.known(shape)
            while attempt := await self._try(order, changes):
                if (fault := attempt.fault) is None:
                    self._adaptations.remember(shape, changes)
                    return watch.worked()
                if _is_free(fault) and (change := change_for(fault, api, fields, changes)):
                    changes = changes | change
                    continue
                if mistake := self._mistake(order.model, fault):
                    return self._halt.set(Ending.FAILED, mistake)
                failures += 1
                if not _is_free(fault) or failures >= MAX_TRIES.get(fault.cause, 1):
                    return self._give_up(order.model, fault)
                self._pacing.pause(order.model, fault.retry_after_s or FIRST_PAUSE_S * 2 ** (failures - 1))
        return None

    async def _try(self, order: Order, changes: Changes) -> Attempt | None:
        """None if the survey has halted."""
        model, most_usd = order.model, order.most_usd * self._journal.margins[order.model]
        async with self._purse.holding(most_usd) as fits:
            if not fits:
                self._halt.set(Ending.AT_CAP, f"the next call, to {model}, could cost ${most_usd:,.4f}")
            tokens = await self._pacing.admit(order)
            if self._halt.is_set:
                return None
            self._journal.add(
                Begun(
                    key=order.key,
                    model=model,
                    ts=time.time(),
                    tokens=tokens,
                    max_tokens=order.max_tokens,
                    most_usd=most_usd,
                )
            )
            estimate = round(order.size.tokens)
            attempt = Attempt(request_id=order.key, number=1, model=model, estimated_input_tokens=estimate)
            answer = await asking.ask(self._sender, self._upstreams.of(model), order.posed, changes, attempt)
            ended = self._ended(order, attempt, answer, most_usd)
            self._journal.add(ended)
            self._pacing.correct(model, tokens, ended.outcome)
        return attempt

    def _ended(self, order: Order, attempt: Attempt, answer: Json | None, most_usd: float) -> Ended:
        usage, fault, reported = attempt.usage(), attempt.fault, attempt.answer.usage
        outcome = Outcome(status=attempt.status, latency_s=round(attempt.latency_s or 0.0, 4))
        if fault and (fault.cause is Cause.RATE_LIMITED or self._mistake(order.model, fault)):
            outcome.status = "invalid"  # It is the survey's doing, and `fit` must not hold it against the model.
        if usage.input_tokens is not None and (price := self._prices.of(order.model, usage.input_tokens)):
            outcome.input_tokens, outcome.output_tokens = usage.input_tokens, usage.output_tokens
            outcome.cached_input_tokens = usage.cached_input_tokens or None
            outcome.cache_write_tokens = usage.cache_write_tokens or None
            cached, written = usage.cached_input_tokens or 0, usage.cache_write_tokens or 0
            counted = max(usage.input_tokens, cached + written)
            outcome.cost_usd = price.cost(counted, usage.output_tokens or 0, cached, written)
        is_known = None not in (reported.input_tokens, reported.output_tokens) or (fault and _is_free(fault))
        return Ended(
            key=order.key,
            outcome=outcome,
            unknown_usd=0.0 if is_known else max(most_usd - (outcome.cost_usd or 0.0), 0.0),
            answer=answer and _storable(answer),
            is_cut=not _CUT_ENDINGS.isdisjoint(attempt.answer.endings),
            error=None if fault is None else fault.message.encode(errors="replace").decode(),
        )

    def _mistake(self, model: str, fault: Fault) -> str | None:
        """What is wrong with the set-up, if no later call would go any better."""
        status, is_new = fault.http_status, not self._watches[model].has_worked
        if "insufficient_quota" in fault.labels or status == 402:
            return f"the account for {model} is out of credit (status {status})"
        if fault.cause is Cause.MISCONFIGURED and status == 404:
            return f"the upstream does not know the model {model} (status 404)"
        if fault.cause is Cause.MISCONFIGURED and not 300 <= (status or 0) < 400:
            where = KEY_VARIABLE if self._upstreams.only else "its `key_variable`"
            return f"the upstream of {model} refused the key (status {status}): check {where}"
        if fault.cause is Cause.MISCONFIGURED or (is_new and (fault.is_unsent or status in (200, 404, 405))):
            return f"the upstream of {model} {_what_it_did(fault)}: check its base URL, which usually ends in /v1"
        if (fault.retry_after_s or 0.0) > MAX_PAUSE_S:
            return f"the upstream of {model} asks for a pause of {fault.retry_after_s:,.0f} seconds"
        return None

    def _give_up(self, model: str, fault: Fault) -> None:
        """The upstream's own words may quote the prompt, so they go only in the journal."""
        watch = self._watches[model]
        reason = f"the upstream of {model} {_what_it_did(fault)}, and its words are in {self._journal.path}"
        is_about_the_prompt = fault.status == "invalid" and (watch.has_worked or fault.cause is Cause.WINDOW)
        if fault.cause is Cause.RATE_LIMITED:
            self._halt.set(Ending.FAILED, f"{model} is still rate limited after {MAX_TRIES[fault.cause]} tries")
        elif not is_about_the_prompt:
            watch.failed(reason)


def _is_free(fault: Fault) -> bool:
    """An upstream bills nothing for a call that it turns down. One that timed out or broke off may be billed whole."""
    return fault.is_unsent or (fault.http_status not in (None, 200) and fault.cause is not Cause.TIMEOUT)


def _what_it_did(fault: Fault) -> str:
    if fault.is_unsent:
        return "cannot be reached"
    if fault.http_status in (None, 200):
        return "gave no whole answer"
    return f"answered with status {fault.http_status}"


def _storable(value: Json) -> Json:
    """Model servers can send half of a surrogate pair, which UTF-8 cannot hold."""
    cleaned: Json = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return cleaned
