"""With a key, a log that was cut back to an earlier seal must not verify."""

import json
import shutil
import subprocess

import pytest

from scripts.harness import ROOT, eventually
from scripts.stack import program
from signalbox import Client, InvalidInput
from signalbox.audit import Writer, heads, keys
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.demo.providers import MANIFEST
from signalbox.kafka import writing
from signalbox_schemas.events import Request
from signalbox_state.snapshot import Snapshot
from tests.worlds import T0, manifest_of, mixed_events, write_lines


def write_sealed(folder, key, prompt="x"):
    """A log with three seals, and its state. Return the log's size at each seal."""
    shard, sizes = Shard(blank_state(manifest_of())), []
    with Writer(folder / "log", append=False) as writer:
        for n in range(3):
            shard.feed([Request(id=f"{prompt}{n}", prompt=prompt, ts=T0)])
            shard.seal(keys.signer(key))
            output = shard.drain()
            writer.write(output.records, output.encoded)
            sizes.append((folder / "log").stat().st_size)
    Snapshot.of([shard.state]).save(folder / "state")
    return sizes


@pytest.fixture
def cut_back(tmp_path, key):
    size = write_sealed(tmp_path, key)[1]
    return lambda: (tmp_path / "log").write_bytes((tmp_path / "log").read_bytes()[:size])


@pytest.fixture
def verify(cli, key):
    return lambda *arguments: cli("audit", "verify", *arguments, "--key", f"{key}.pub")[:2]


def test_the_head_beside_a_log_is_used_unasked_and_goes_with_a_copy(cli, verify, cut_back, tmp_path, key):
    def node():
        command = [program("node"), ROOT / "examples/verify_chain.mjs", tmp_path / "log", f"{key}.pub"]
        return subprocess.run(command, capture_output=True, check=False).returncode

    assert (json.loads(verify("log", "--json")[1])["shards"][0]["held_to"], node()) == (6, 0)
    cut_back()
    assert cli("audit", "export", "log", "--out", "copy.jsonl")[0] == 0
    for name in "log", "copy.jsonl":
        code, out = verify(name)
        assert (code, "record 5: the log was cut short" in out) == (1, True)
    assert node() == 1
    with pytest.raises(InvalidInput, match="ends before its head"):
        Writer(tmp_path / "log")
    (tmp_path / "log.head").unlink()
    assert node() == 1


@pytest.mark.parametrize("option", ["--head kept", "--save-head kept", "--state state"])
def test_a_head_that_was_kept_elsewhere_holds_when_the_one_beside_is_gone(verify, cut_back, tmp_path, option):
    assert verify("log", "--save-head", "kept")[0] == verify("log", *option.split())[0] == 0
    cut_back()
    (tmp_path / "log.head").unlink()
    assert verify("log", *option.split())[0] == 1
    assert heads.load(tmp_path / "kept")[0].seq == 6


def test_deleting_the_head_does_not_hide_a_cut_in_the_log_or_in_its_copy(cli, verify, cut_back, tmp_path):
    cut_back()
    (tmp_path / "log.head").unlink()
    assert cli("audit", "export", "log", "--out", "copy.jsonl")[0] == 0
    for name in "log", "copy.jsonl":
        code, out = verify(name)
        assert (code, f"head is missing from {name}.head" in out) == (1, True)
        code, out = verify(name, "--no-head")
        assert (code, "With no signed head" in out) == (0, True)


def test_a_last_seal_that_claims_version_1_does_not_excuse_the_head(cli, verify, cut_back, tmp_path):
    cut_back()
    assert cli("audit", "export", "log", "--out", "copy.jsonl")[0] == 0
    (tmp_path / "copy.jsonl.head").unlink()
    before, _, after = (tmp_path / "copy.jsonl").read_text().rpartition('"schema_version":2')
    (tmp_path / "copy.jsonl").write_text(f'{before}"schema_version":1{after}')
    assert "with no anchor" in verify("copy.jsonl")[1]


def test_a_log_that_is_never_closed_has_a_head_that_follows_it(verify, tmp_path, key):
    shard, writer = Shard(blank_state(manifest_of())), Writer(tmp_path / "log")
    for _ in range(3):
        shard.seal(keys.signer(key))
        writer.write(shard.drain().records)
        assert verify("log")[0] == 0
    eventually(lambda: heads.of_log(tmp_path / "log") == [shard.state.chain.seal])


def test_a_log_that_was_moved_away_to_rotate_it_keeps_its_head(verify, tmp_path, key):
    write_sealed(tmp_path, key)
    (tmp_path / "log").rename(tmp_path / "old")
    Writer(tmp_path / "log").close()
    assert verify("old", "--head", "log.head.previous")[0] == 0


def test_a_head_shows_a_log_that_the_holder_of_the_key_rewrote(verify, tmp_path, key):
    write_sealed(tmp_path, key)
    shutil.copy(tmp_path / "log.head", tmp_path / "kept")
    write_sealed(tmp_path, key, prompt="other")
    assert verify("log")[0] == 0
    assert "it is not the signed head" in verify("log", "--head", "kept")[1]


def test_a_head_that_was_moved_back_is_false(verify, cut_back, tmp_path):
    cut_back()
    (tmp_path / "log.head").write_text((tmp_path / "log.head").read_text().replace('"seq":6', '"seq":4'))
    assert "signature of its head is false" in verify("log")[1]


def test_a_head_from_before_retention_does_not_fail_a_log(verify, tmp_path, key):
    sizes = write_sealed(tmp_path, key)
    whole = (tmp_path / "log").read_bytes()
    (tmp_path / "early").write_bytes(whole[: sizes[0]])
    (tmp_path / "late").write_bytes(whole[sizes[1] :])
    assert verify("early", "--no-head", "--save-head", "kept")[0] == verify("late", "--head", "kept")[0] == 0


def test_replay_starts_its_log_and_its_head_afresh(cli, verify, tmp_path, key):
    (tmp_path / "manifest").write_text(MANIFEST)
    write_lines(tmp_path / "events", mixed_events(30))
    replay = "replay", "events", "--manifest", "manifest", "--audit", "log", "--shards", 2
    for limit in 50, 20:
        assert cli(*replay, "--signing-key", key, "--limit", limit)[0] == 0
        assert all(shard["held_to"] for shard in json.loads(verify("log", "--json")[1])["shards"])
    assert cli(*replay)[0] == 0
    assert not (tmp_path / "log.head").exists()


def test_a_topic_is_held_to_the_head_in_redis(namespace, key):
    live, restored = namespace(shards=1), namespace(shards=1)
    worker = live.start("--signing-key", key).ready()
    with Client(live.settings) as client:
        client.route({"id": "r", "prompt": "x"}, timeout=60)
    worker.terminate()
    worker.wait()
    head = eventually(lambda: heads.in_redis(live.settings))[0]
    assert live.run("audit", "verify", "--kafka", "--key", f"{key}.pub").returncode == 0

    # The same Redis keys, beside a topic that ends at its first seal.
    messages = live.read("audit")
    first_seal = next(n for n, message in enumerate(messages) if b"\xa4kind\xa4seal" in message.value)
    assert first_seal < head.seq
    writing.write_whole(restored.settings, "audit", [(0, b"", each.value) for each in messages[: first_seal + 1]])
    redis, prefix = live.settings.redis(), live.settings.namespace
    for name in redis.keys(f"{prefix}:*"):
        redis.copy(name, name.decode().replace(prefix, restored.settings.namespace))
    result = restored.run("audit", "verify", "--kafka", "--key", f"{key}.pub")
    assert (result.returncode, "cut short" in result.stdout) == (1, True)

    # Once Redis has been emptied, only the namespace whose journal has a head still passes.
    redis.delete(*redis.keys(f"{prefix}:*"), *redis.keys(f"{restored.settings.namespace}:*"))
    assert live.run("audit", "verify", "--kafka", "--key", f"{key}.pub").returncode == 0
    assert "head is missing" in restored.run("audit", "verify", "--kafka", "--key", f"{key}.pub").stdout
