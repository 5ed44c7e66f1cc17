import json
import random
from pathlib import Path

import pytest

from signalbox import Certificate, Request, Router, Signal, audit
from signalbox.demo.providers import MANIFEST, simulate
from signalbox.offline.replay.cluster import Cluster
from signalbox.placement import shard_of
from signalbox.resharding import seeded
from signalbox_schemas.codec import encode
from tests.worlds import T0, mixed_events, write_lines

EVENTS = mixed_events(700, outage=range(200, 260))


@pytest.fixture
def replay(cli, tmp_path):
    (tmp_path / "m.toml").write_text(MANIFEST)
    write_lines(tmp_path / "events.jsonl", EVENTS)

    def run(*options, events=("events.jsonl",)):
        code, _, run.stderr = cli("replay", *events, "--manifest", "m.toml", "--audit", "log.jsonl", *options)
        assert (code, cli("audit", "verify", "log.jsonl")[0]) == (0, 0)
        return {
            r.request_id: (r.model, round(r.utility, 8))
            for r in audit.read(tmp_path / "log.jsonl")
            if isinstance(r, Certificate)
        }

    return run


@pytest.mark.parametrize("shards", [1, 3])
def test_choices_do_not_depend_on_batch_size_or_on_stopping_and_resuming(replay, shards):
    whole = replay("--shards", shards)
    assert len(whole) == 700
    assert replay("--shards", shards, "--batch-size", 13) == whole
    assert (
        replay("--shards", shards, "--limit", 777, "--save-state", "half") | replay("--state", "half", "--skip", 777)
        == whole
    )


def test_files_are_merged_by_time_and_msgpack_is_the_same(replay, tmp_path):
    write_lines(tmp_path / "signals.jsonl", [event for event in EVENTS if isinstance(event, Signal)])
    (tmp_path / "requests").write_bytes(b"".join(encode(event) for event in EVENTS if isinstance(event, Request)))
    assert replay(events=["signals.jsonl", "requests"]) == replay()


def test_pools_are_the_same_bytes_in_any_order_and_on_any_shards(replay, cli, tmp_path):
    printed = set()
    for seed, shards in enumerate([1, 2, 12]):
        write_lines(tmp_path / "events.jsonl", random.Random(seed).sample(EVENTS, len(EVENTS)))
        replay("--shards", shards, "--batch-size", 50 + seed)
        printed.add(cli("audit", "pool", "log.jsonl", "--json")[1])
    assert len(printed) == 1
    assert sum(row["count"] for row in json.loads(printed.pop())) == sum(
        getattr(e, "lens", None) is not None for e in EVENTS
    )


def test_invalid_events_are_set_aside_with_their_line(replay, tmp_path):
    lines = [
        '\ufeff{"type": "request", "id": "1", "prompt": "x"}',
        "",
        "{broken",
        '{"type": "signal", "id": "s", "model": "z"}',
    ]
    lines += [
        '{"type": "request", "id": "2", "prompt": "' + "x" * 9_000_000 + '"}',
        '{"type": "request", "id": "3", "prompt": "x"}',
    ]
    (tmp_path / "events.jsonl").write_text("\r\n".join(lines))
    assert list(replay("--rejects", "rejects.jsonl")) == ["1", "3"]
    assert "3 invalid events" in replay.stderr
    rejects = {row["line"]: row for row in map(json.loads, (tmp_path / "rejects.jsonl").read_text().splitlines())}
    assert (rejects[3]["event"], "'z'" in rejects[4]["reason"], "limit" in rejects[5]["reason"]) == (
        "{broken",
        True,
        True,
    )


def test_an_input_is_never_written_over(replay, cli):
    before = Path("events.jsonl").read_bytes()
    assert cli("replay", "events.jsonl", "--manifest", "m.toml", "--audit", "./events.jsonl")[0] == 2
    assert Path("events.jsonl").read_bytes() == before


@pytest.mark.parametrize("shards", [1, 3])
def test_a_run_is_reproduced_and_a_changed_prompt_shows(replay, cli, tmp_path, shards):
    replay("--shards", shards)
    assert cli("audit", "reproduce", "log.jsonl", "--events", "events.jsonl")[:2] == (
        0,
        "700 decisions reproduced; 0 differ.\n",
    )
    write_lines(
        tmp_path / "events.jsonl", [*EVENTS[:-2], Request(id=EVENTS[-2].id, prompt="another prompt"), EVENTS[-1]]
    )
    code, out, _ = cli("audit", "reproduce", "log.jsonl", "--events", "events.jsonl")
    assert (code, "request '699'" in out) == (1, True)


def test_state_moves_to_another_number_of_shards_with_its_pools_and_pending_requests(replay, cli, tmp_path):
    replay("--shards", 3, "--save-state", "three")
    pools = cli("audit", "pool", "log.jsonl", "--json")[1]
    assert replay("--state", "three", "--shards", 5, "--save-state", "five") == {}
    assert cli("audit", "pool", "log.jsonl", "--json")[1] == pools
    assert json.loads(cli("state", "show", "five", "--json")[1])["pools"] == json.loads(pools)
    late = Signal(id="late", request_id="699", model="mini", quality=1.0, ts=T0 + 10)
    assert Router.load(tmp_path / "five").observe([late])[-1].fate == "matched"


def test_homes_are_those_of_javas_partitioner():
    # The hashes are those in Kafka's own UtilsTest.
    for key, hashed in {"21": -973932308, "foobar": -790332482, "abc": 479470107}.items():
        assert shard_of(key, 1000) == (hashed & 0x7FFFFFFF) % 1000


def test_twelve_shards_learn_what_one_does_and_all_hear_of_an_outage():
    world = simulate(2400)
    better = {model: float(model == "polyglot") for model in world.manifest.names}
    cluster = Cluster(seeded([], world.manifest, 12))
    for start in range(0, 640, 32):
        answers = cluster.feed([world.request(i, T0) for i in range(start, start + 32)]).answers
        cluster.feed(
            [
                Signal(id=c.request_id, request_id=c.request_id, model=c.model, quality=better[c.model], ts=T0)
                for c in answers
            ]
        )
    assert sum(c.model == "polyglot" for c in answers) >= 31
    cluster.feed([Signal(id="down", model="polyglot", status="rate_limited", retry_after_s=60, ts=T0)])
    answers = cluster.feed([world.request(i, T0) for i in range(1000, 1060)]).answers
    assert all(c.candidates.excluded == {"polyglot": ["outage"]} for c in answers)
