"""How shares of a cap move between shards.

A shard tells the others about an account in a statement. They answer by giving it some of their share, which they give
up before they tell it. So the shares never add up to more than the cap, however late or lost the news is.

There are two reasons to give. A shard that has used more than it has left is topped up ahead of need. One whose
requests are waiting for money gets what they lack, even if that is all that the others have.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from signalbox.core.budget.caps import Caps
from signalbox_state.books import Account, AccountKey, Statement
from signalbox_state.health import EVERYONE
from signalbox_state.shard import Part, ShardState

KEPT_BACK = 0.25
"""The givers together presume that they will see this much of the asker's demand, so none gives all away."""
ENOUGH = 2.0
"""A shard is given this many times its demand, or what it lacks. More would take fewer rounds, and strand more."""
SMALLEST_GIFT = 1e-6
"""As a share of the cap. Without it, shards would trade crumbs for ever once a cap is spent."""

Parts = Mapping[int, Part]
Want = tuple[float, str, float]
"""The key of an account, and the room in it that a shard's waiting requests need."""

_UNUSED = Account()


class Shares:
    def __init__(self, state: ShardState, caps: Caps) -> None:
        self._state, self._caps, self._accounts = state, caps, state.books.accounts

    def renew_statements(self, wanted: Sequence[Want]) -> bool:
        """Returns whether they have changed."""
        state, wants = self._state, {(start, tenant): usd for start, tenant, usd in wanted}
        before, changed = state.books.statements, self._caps.take_changed()
        if state.shards == 1:
            return False
        statements = dict(before)
        for key in sorted(changed | wants.keys() | self._wants().keys()):
            old, new = before.get(key), self._statement(key, wants.get(key, 0.0))
            if new is None:
                statements.pop(key, None)
            elif old is None or replace(new, version=old.version) != old:
                statements[key] = new
        if is_new := statements != before:
            state.books.statements = statements
        return is_new

    def is_running_out(self) -> bool:
        """Whether its room under the namespace's cap has halved since it last told the others, and is short."""
        key, state = (self._caps.span(self._state.clock.now)[0], EVERYONE), self._state
        if state.shards == 1 or (room := self._caps.room_in(key)) is None:
            return False
        told, account = state.books.statements.get(key), self._accounts.rows.get(key, _UNUSED)
        return room < account.used_usd + account.refused_usd and (told is None or max(room, 0) < told.room_usd / 2)

    def left_in_all(self, parts: Parts, key: AccountKey) -> float:
        """What is left of the whole cap, as far as this shard knows. A silent shard is taken to have used nothing."""
        cap = self._caps.cap_of(key[1]) or 0.0
        left = cap - self._accounts.rows.get(key, _UNUSED).used_usd
        for told in self._told_by_others(parts, key).values():
            share = 1 / self._state.shards + sum(told.received.values()) - sum(told.given.values())
            left -= cap * share - told.room_usd
        return left

    def is_called_on(self, parts: Parts) -> bool:
        """Whether `answer` has anything to do."""
        return any(
            self._is_owed(key, shard, theirs) or self._is_misled(key, theirs) or self._gift(parts, key, shard, theirs)
            for shard, key, theirs in self._unanswered(parts)
        )

    def answer(self, parts: Parts) -> bool:
        """Take what the others have given, and give where they are short. Returns whether its statements changed."""
        own, has_news = self._state.shard, False
        unanswered = list(self._unanswered(parts))
        for shard, key, theirs in unanswered:
            if self._is_owed(key, shard, theirs) and (account := self._caps.opened(key)) is not None:
                account.received[shard], has_news = theirs.given[own], True
        for shard, key, theirs in unanswered:
            if (gift := self._gift(parts, key, shard, theirs)) and (account := self._caps.opened(key)) is not None:
                account.given[shard], has_news = account.given.get(shard, 0.0) + gift, True
            has_news = has_news or self._is_misled(key, theirs)
        self._state.books.statements_heard.update({shard: parts[shard].version for shard, _, _ in unanswered})
        return has_news and self.renew_statements([(*key, usd) for key, usd in self._wants().items()])

    def _statement(self, key: AccountKey, wanted_usd: float) -> Statement | None:
        """None if the others need not know."""
        account, room = self._accounts.rows.get(key, _UNUSED), self._caps.room_in(key)
        demand = account.used_usd + account.refused_usd
        if room is None or not (room < demand or account.given or account.received or wanted_usd):
            return None
        return Statement(
            room_usd=room,
            demand_usd=demand,
            given=dict(account.given),
            received=dict(account.received),
            wanted_usd=wanted_usd,
            version=self._state.progress.state_version + 1,
        )

    def _wants(self) -> dict[AccountKey, float]:
        return {key: told.wanted_usd for key, told in self._state.books.statements.items() if told.wanted_usd}

    def _unanswered(self, parts: Parts) -> Iterator[tuple[int, AccountKey, Statement]]:
        """Statements that are new, and those of shards that still wait, as this one may have more to spare by now."""
        own, heard = self._state.shard, self._state.books.statements_heard
        for shard in sorted(parts.keys() - {own}):
            answered = heard.get(shard, 0)
            if parts[shard].version < answered:  # Redis has been rolled back.
                continue
            for key, theirs in parts[shard].statements.items():
                if (theirs.version > answered or theirs.wanted_usd) and self._is_live(key):
                    yield shard, key, theirs

    def _told_by_others(self, parts: Parts, key: AccountKey) -> dict[int, Statement]:
        others = sorted(parts.keys() - {self._state.shard})
        return {shard: parts[shard].statements[key] for shard in others if key in parts[shard].statements}

    def _is_live(self, key: AccountKey) -> bool:
        start, end = self._caps.span(key[0])
        return bool(self._caps.cap_of(key[1])) and start == key[0] and end > self._state.clock.now

    def _is_owed(self, key: AccountKey, shard: int, theirs: Statement) -> bool:
        return theirs.given.get(self._state.shard, 0.0) > self._accounts.rows.get(key, _UNUSED).received.get(shard, 0.0)

    def _is_misled(self, key: AccountKey, theirs: Statement) -> bool:
        """Whether they may be waiting for money that this shard has spent since it last spoke."""
        if theirs.wanted_usd <= max(theirs.room_usd, 0.0):
            return False
        room, told = self._caps.room_in(key) or 0.0, self._state.books.statements.get(key)
        return room <= 0 if told is None else room < told.room_usd

    def _gift(self, parts: Parts, key: AccountKey, shard: int, theirs: Statement) -> float:
        """As a share of the cap."""
        if theirs.room_usd >= (theirs.wanted_usd or theirs.demand_usd):
            return 0.0
        own, room = self._accounts.rows.get(key, _UNUSED), self._caps.room_in(key) or 0.0
        is_last_on_its_way = own.given.get(shard, 0.0) > theirs.received.get(self._state.shard, 0.0)
        if room <= 0 or is_last_on_its_way:
            return 0.0
        if theirs.wanted_usd:
            usd = self._for_waiting(parts, key, shard, room)
        else:
            usd = min(self._top_up(own, theirs, room), room - self._wanted_in(key))
        share = usd / (self._caps.cap_of(key[1]) or 1.0)
        return share if share > SMALLEST_GIFT else 0.0

    def _top_up(self, own: Account, theirs: Statement, room: float) -> float:
        """Enough that both would run out together, if every other shard gave alike."""
        if theirs.demand_usd <= 0:
            return 0.0
        others = self._state.shards - 1
        demand = max(own.used_usd + own.refused_usd, 0.0) + KEPT_BACK * theirs.demand_usd / others
        # Only to one that would run out in under half the time. Otherwise shares would go to and fro.
        if 2 * theirs.room_usd * demand >= room * theirs.demand_usd:
            return 0.0
        usd = (room * theirs.demand_usd - theirs.room_usd * demand) / (theirs.demand_usd + others * demand)
        # A few requests say little about where the next will come, so no more is given than is soon needed.
        return min(usd, (ENOUGH * theirs.demand_usd - theirs.room_usd) / others)

    def _for_waiting(self, parts: Parts, key: AccountKey, asker: int, room: float) -> float:
        """This shard's part of what the asker lacks, in proportion to what each can spare."""
        own, shards, cap = self._state.shard, self._state.shards, self._caps.cap_of(key[1]) or 0.0
        told = self._told_by_others(parts, key)
        theirs = told.pop(asker)
        on_its_way = sum(max(each.given.get(asker, 0.0) - theirs.received.get(n, 0.0), 0.0) for n, each in told.items())
        if (lack := theirs.wanted_usd - theirs.room_usd - cap * on_its_way) <= 0:
            return 0.0
        rooms = {n: told[n].room_usd if n in told else cap / shards for n in range(shards) if n != asker} | {own: room}
        wants = {n: each.wanted_usd for n, each in told.items()} | {own: self._wanted_in(key)}
        spare = {n: max(rooms[n] - wants.get(n, 0.0), 0.0) for n in rooms}
        if sum(spare.values()) < lack:
            # If all waited and none gave, no request would be served. So the shard with the lower number goes first.
            spare |= {n: max(rooms[n], 0.0) for n in rooms if n > asker}
        return spare[own] * min(ENOUGH * lack / sum(spare.values()), 1.0) if spare[own] else 0.0

    def _wanted_in(self, key: AccountKey) -> float:
        told = self._state.books.statements.get(key)
        return 0.0 if told is None else told.wanted_usd
