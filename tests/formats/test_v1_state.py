"""State of version 1 opens whole: each holds what that release said it held."""

import json
from collections import Counter

import pytest

from signalbox import Client, Router
from signalbox.audit import read_kafka
from signalbox.core.blank import UNFITTED
from signalbox.kafka import control, stored
from signalbox_schemas.records import Observation
from signalbox_state.redis_store import RedisStore
from signalbox_state.snapshot import Snapshot
from tests.formats.samples import FACTS, V1, restore_namespace, unpacked
from tests.worlds import T0, one, write_lines

UNANSWERED = "r45"
"""A request that no signal had followed."""


def pool_sums(totals):
    sums = Counter()
    for total in totals:
        sums[total["lens_digest"], total["model"]] += int(total["sum_wu"])
    return sums


@pytest.mark.parametrize("name", ["unfitted", "sharded"])
def test_a_state_file_keeps_its_ids_outage_spend_and_pools(tmp_path, name):
    router, shards = Router.load(unpacked(f"{name}.state", tmp_path)), FACTS[name]["shards"]
    pools = {(pool.lens_digest, pool.model): int(pool.sum_wu) for pool in router.pools()}
    assert pools == pool_sums(total for shard in shards for total in shard["pools"])
    new = one(router, "new", ts=T0 + 100)
    assert new.candidates.excluded == {"medium": ["outage"]}
    # The costs of signals that were waiting may have replaced their reservations by now.
    assert new.cap_room_usd == pytest.approx(1 - sum(shard["cap_used_usd"] for shard in shards), abs=0.01)
    assert one(router, "r1", ts=T0 + 100).repeat
    repeated = {"id": "s1", "request_id": "r1", "model": "large", "ts": T0 + 100}
    late = repeated | {"id": "late", "request_id": UNANSWERED, "quality": 1}
    assert [r.fate for r in router.observe([repeated, late]) if isinstance(r, Observation)] == ["matched"]


@pytest.mark.parametrize("name", ["unfitted", "fitted", "sharded"])
def test_its_prior_and_manifest_keep_their_digests_when_saved_again(tmp_path, name):
    Snapshot.load(unpacked(f"{name}.state", tmp_path)).save(tmp_path / "again")
    state = Snapshot.load(tmp_path / "again").states()[0]
    assert (state.prior.digest, state.manifest.digest) == (FACTS[name]["prior"], FACTS[name]["manifest"])


def test_shards_that_began_unfitted_under_either_release_pool():
    assert UNFITTED.digest == FACTS["unfitted"]["prior"]


def test_a_replay_starts_from_it(cli, tmp_path):
    state = unpacked("sharded.state", tmp_path)
    (tmp_path / "m.toml").write_text(Router.load(state).manifest.text)
    write_lines(tmp_path / "e.jsonl", [{"type": "request", "id": id, "prompt": "x", "ts": T0} for id in ("r1", "new")])
    assert cli("replay", "e.jsonl", "--manifest", "m.toml", "--state", state, "--shards", 2, "--audit", "log")[0] == 0
    assert "OK: 1 certificates" in cli("audit", "verify", "log")[1]


def test_a_fitted_state_predicts_what_it_did(tmp_path):
    router = Router.load(unpacked("fitted.state", tmp_path))
    expected = FACTS["fitted"]["probe_qualities"][0]
    # What a model's price suggests about its quality is tuned from release to release, and is not stored.
    assert one(router, prompt="Write a Python class 0").candidates.quality == pytest.approx(expected, abs=1e-3)


def test_redis_and_the_control_topic_agree_with_the_journal(namespace):
    settings = namespace(shards=2).settings
    restore_namespace(settings)
    store, prior = RedisStore(settings.redis(), settings.namespace), FACTS["namespace"]["prior"]
    digests = [store.prior().digest, store.bulletin(1).part.prior, stored.states(settings)[0].prior.digest]
    assert digests + [each.digest for each in control.priors(settings)] == [prior] * 4


def test_redis_alone_is_shown_and_rescued(namespace):
    space = namespace(shards=2)
    restore_namespace(space.settings, topics=())
    shown = json.loads(space.run("state", "show", "--json").stdout)
    assert [shard["records"] for shard in shown["shards"]] == FACTS["namespace"]["seq_in_redis"]
    assert space.run("state", "export", space.folder / "state").returncode == 0
    new = one(Router.load(space.folder / "state"), ts=Snapshot.load(space.folder / "state").states()[0].clock.now)
    assert (new.candidates.excluded, new.cap_room_usd < 1) == ({"medium": ["outage"]}, True)


def test_a_namespace_that_was_killed_goes_on(namespace):
    space = namespace(shards=2)
    restore_namespace(space.settings)
    assert space.run("audit", "verify", "--kafka", "--key", V1 / "key.pub").returncode == 0
    assert space.run("state", "export", space.folder / "state").returncode == 0
    shown = json.loads(space.run("state", "show", space.folder / "state", "--json").stdout)
    assert [shard["head"] for shard in shown["shards"]] == [shard["head"] for shard in FACTS["namespace"]["shards"]]

    space.manifest.write_text(Router.load(space.folder / "state").manifest.text.replace("seed = 7", "seed = 8"))
    assert space.run("publish", "--manifest", space.manifest, "--wait", "0").returncode == 0

    worker = space.start().ready()
    with Client(space.settings) as client:
        client.observe({"id": "late", "request_id": UNANSWERED, "model": "large", "quality": 1})
        assert all(client.route({"id": f"r{n}", "prompt": "x"}, timeout=60).repeat for n in (1, 21, 45, 49))
    worker.terminate()
    worker.wait()
    signals = [record for record in read_kafka(space.settings) if isinstance(record, Observation)]
    assert [record.fate for record in signals if record.signal.id == "late"] == ["matched"]
    assert len({record.signal.id for record in signals}) == len(signals)
    assert space.run("audit", "verify", "--kafka").returncode == 0
    assert {(state.manifest.seed, state.prior.digest) for state in stored.states(space.settings)} == {
        (8, FACTS["namespace"]["prior"])
    }
