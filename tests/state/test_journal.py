import pytest
from msgspec.structs import replace

from signalbox import InvalidInput
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.demo.providers import simulate
from signalbox_schemas.manifest import Windows
from signalbox_state import journal
from signalbox_state.journal import Entry, Position, Saved
from signalbox_state.packing import pack, unpack
from signalbox_state.snapshot import Snapshot
from tests.worlds import mixed_events


@pytest.fixture(scope="module")
def run():
    """The frames of a journal, a checkpoint from its middle, and the state at its end."""
    manifest = replace(simulate(1).manifest, windows=Windows(requests=300, signals=300))
    shard, events = Shard(blank_state(manifest)), mixed_events(3000, outage=range(500, 900))
    frames = journal.frames(Entry(Position(), Snapshot.of([shard.state])))
    for number, start in enumerate(range(0, len(events), 171), 1):
        shard.feed(events[start : start + 171])
        frames += journal.frames(Entry(Position(number), delta=shard.delta()))
        shard.drain()
        if number == 20:
            saved = pack(Saved(Position(number), 0, shard.state.checkpoint()))
    return [(offset, *frame) for offset, frame in enumerate(frames)], saved, shard.state


@pytest.mark.parametrize("with_checkpoint", [False, True])
def test_the_journal_restores_the_same_bytes(run, with_checkpoint):
    frames, saved, state = run
    restored = journal.restore(frames, unpack(saved, Saved) if with_checkpoint else None)
    assert pack(restored.state.snapshot()) == pack(state.snapshot())


def test_the_journal_holds_no_prompt(run):
    assert not any(b"Translate" in value or b"Prove" in value for *_, value in run[0])


def test_a_gap_is_refused(run):
    with pytest.raises(InvalidInput, match="gap"):
        journal.restore(run[0][:5] + run[0][6:])


def test_a_journal_that_ends_before_the_checkpoint_is_refused(run):
    with pytest.raises(InvalidInput, match="ends before"):
        journal.restore(run[0][:10], unpack(run[1], Saved))


def test_a_large_entry_is_cut_into_frames_and_joined():
    value = bytes(range(256)) * 10_000
    frames = [(0, journal.BARRIER, b""), *((1, *frame) for frame in journal.frames(value)), (9, journal.BARRIER, b"")]
    assert len(frames) == 6
    assert [(offset, unpack(data, bytes)) for offset, data in journal.joined(frames)] == [(1, value)]
