"""A long journal of version 1 gives the state that it gave then, and goes on under today's rules."""

import json
import lzma

import msgpack
import pytest

from signalbox import InvalidInput, Router
from signalbox.core.shard import Shard
from signalbox_schemas.events import Request
from signalbox_state import journal
from signalbox_state.journal import Position, Saved
from signalbox_state.packing import pack, unpack
from signalbox_state.scribe import Scribe
from signalbox_state.snapshot import Snapshot
from signalbox_state.totals import Total
from signalbox_state.v1.evidence import KEPT_TOKENS
from tests.formats.samples import V1
from tests.worlds import T0, one

*ENTRIES, STATE = msgpack.unpackb(lzma.decompress((V1 / "worn.entries.xz").read_bytes()))
FRAMES = [(offset, journal.FIRST, entry) for offset, entry in enumerate(ENTRIES)]
WORN = json.loads((V1 / "worn.json").read_text())


@pytest.fixture
def state():
    return unpack(STATE, Snapshot).states()[0]


def used_usd(state):
    [account] = state.books.accounts.rows.values()
    return account.used_usd


def packed(state):
    return pack(Snapshot.of([state]))


def tell(state, request_id, **fields):
    signal = {"id": f"new {request_id}", "request_id": request_id, "model": "large", "ts": T0, **fields}
    return Router(state).observe([signal])


def test_its_lessons_lead_to_the_state_that_version_1_saved(state):
    assert packed(journal.restore(FRAMES).state) == packed(state)


def test_waiting_costs_are_charged_once(state):
    assert used_usd(state) == pytest.approx(WORN["cap_used_usd"])
    Shard(state).end_stride()
    own, old = state.learning.trends.own, WORN["totals"]
    assert used_usd(state) == pytest.approx(WORN["cap_used_usd"])
    assert own[Total.BILLED_USD] == pytest.approx(old["SPENT_USD"])
    assert own[[Total.BILLED_USD, Total.RESERVED_USD]].sum() == pytest.approx(WORN["cap_used_usd"])
    for name in "REQUESTS", "SIGNALS", "QUALITIES", "ATTEMPTS", "FAILURES", "LENS_U":
        assert own[Total[name]] == pytest.approx(old[name])


@pytest.mark.parametrize("request_id", ["billed", "waiting"])
@pytest.mark.parametrize(
    "said", [{"quality": 1}, {"status": "error"}, {"output_tokens": 5}, {"status": "ok", "cost_usd": 0.25}]
)
def test_a_request_whose_cost_had_come_is_not_freed_or_billed_again(state, request_id, said):
    tell(state, request_id, **said)
    assert used_usd(state) == pytest.approx(WORN["cap_used_usd"])


def test_another_models_cost_is_still_extra(state):
    tell(state, "billed", model="small", cost_usd=0.5)
    assert used_usd(state) == pytest.approx(WORN["cap_used_usd"] + 0.5)


def test_a_pending_reservation_is_replaced_by_its_late_cost(state):
    window = state.windows.requests
    pending = window.decided(window.find("r2196"))
    tell(state, "r2196", cost_usd=0.5)
    assert pending.reserved_usd > 0
    assert used_usd(state) == pytest.approx(WORN["cap_used_usd"] + 0.5 - pending.reserved_usd)


def test_verdicts_still_point_to_their_requests(state):
    seqs = [state.windows.requests.seqs[place] for place in state.learning.trends.judged[0]]
    assert seqs == WORN["judged_seqs"] != []


def test_old_token_counts_keep_their_ratio_and_lose_their_weight(state):
    large, own, old = state.learning.trends.roster.index("large"), state.learning.trends.own, WORN["totals"]
    ratio = old["INPUT_COUNTED"][large] / old["INPUT_ESTIMATED"][large]
    assert old["INPUT_ESTIMATED"][large] > KEPT_TOKENS
    assert own[[Total.INPUT_ESTIMATED, Total.INPUT_COUNTED], large] == pytest.approx([KEPT_TOKENS, ratio * KEPT_TOKENS])


def test_a_streak_of_failures_goes_on(state):
    tell(state, None, model="small", status="error")
    assert one(Router(state), ts=T0).candidates.excluded == {"small": ["outage"]}


def test_a_model_that_is_known_to_be_slow_is_not_tried_under_a_ceiling(state):
    assert one(Router(state), ts=T0, max_latency_s=0.1).model is None


def test_todays_entries_follow_a_snapshot_and_either_checkpoint_does_no_harm():
    scribe, frames = Scribe(journal.restore(FRAMES)), list(FRAMES)
    shard, old = Shard(scribe.state), pack(Saved(scribe.position, 0, scribe.state.checkpoint()))
    for number in range(3):
        shard.feed([Request(id=f"new{number}", prompt="x", ts=T0)])
        written, offset = scribe.frames(Position(len(ENTRIES) + number), shard.delta), len(frames)
        frames += [(offset + n, *frame) for n, frame in enumerate(written)]
        scribe.note_written(offset)
        shard.drain()
    new = pack(Saved(scribe.position, scribe.snapshot_offset, scribe.state.checkpoint()))
    assert scribe.snapshot_offset == len(ENTRIES)
    for saved in None, unpack(old, Saved), unpack(new, Saved):
        assert packed(journal.restore(frames, saved).state) == packed(shard.state)
    with pytest.raises(InvalidInput, match="ends before its checkpoint"):
        journal.restore(FRAMES, unpack(new, Saved))


def test_a_gap_is_refused():
    with pytest.raises(InvalidInput, match="gap"):
        journal.restore(FRAMES[:5] + FRAMES[6:])


def test_a_checkpoint_of_another_run_is_refused(state):
    state.chain.head = "f" * 64
    with pytest.raises(InvalidInput, match="another run"):
        journal.restore(FRAMES, Saved(Position(len(ENTRIES) - 1), 0, state.checkpoint()))
