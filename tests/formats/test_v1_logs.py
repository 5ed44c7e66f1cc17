"""Logs of version 1 verify for ever, and every tool reads them."""

import gzip
import io
import json
import subprocess
import sys

import msgpack
import pytest

from scripts.harness import ROOT
from scripts.stack import program
from signalbox import Certificate, Router, audit
from signalbox.audit import Writer, log, verify
from signalbox.audit.v1.manifest import STOCK_LENSES
from signalbox_schemas import manifest
from signalbox_schemas.records import Anchor, Observation
from tests.audit.mutations import rechained, rig_the_odds
from tests.formats.samples import FACTS, V1, unpacked
from tests.worlds import one, router_of

LOGS = {"paced.msgpack.gz": 165, "sharded.msgpack.gz": 90, "unfitted.jsonl.gz": 60}


def plain(name):
    return list(msgpack.Unpacker(io.BytesIO(gzip.decompress((V1 / name).read_bytes()))))


def fault_of(records, folder):
    (folder / "log").write_bytes(b"".join(map(msgpack.packb, rechained(records))))
    return verify.verify(log.from_file(folder / "log")).fault


@pytest.mark.parametrize("name", LOGS)
def test_a_log_verifies_without_the_core_that_is_tuned(name, monkeypatch):
    monkeypatch.setattr(verify, "derivation", None)
    monkeypatch.setattr(verify, "Rules", None)
    monkeypatch.setitem(manifest.STOCK_LENSES, "search", manifest.Lens({"tuned": 1.0}))
    verdict = verify.verify(log.from_file(V1 / name))
    assert (verdict.fault, sum(shard.certificates for shard in verdict.shards)) == (None, LOGS[name])


def test_the_frozen_rules_import_nothing_of_the_core():
    code = "import sys, signalbox.audit.v1.derivation; print([m for m in sys.modules if 'signalbox.core' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_stock_lenses_keep_their_digests():
    logged = {r["lens"]: r["lens_digest"] for r in plain("paced.msgpack.gz") if r["kind"] == "contrast"}
    assert STOCK_LENSES["search"].digest == logged["search"]


@pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (lambda c: c.update(model="large" if c["model"] != "large" else "small"), "does not follow from the draw"),
        (lambda c: c["candidates"]["doubt"].pop(), "malformed"),
        (lambda c: c.update(utility=c["utility"] + 0.01), "do not sum"),
        (lambda c: c["candidates"]["quality"].__setitem__(0, 2.0), "does not follow from its terms"),
        (lambda c: c["candidates"]["excluded"].update({c["model"]: ["outage"]}), "not feasible"),
        (lambda c: c["constraints"].update(region="mars"), "do not follow from its constraints"),
        (lambda c: c.update(cap_room_usd=0.0), "do not follow from its constraints"),
        (lambda c: c["shadow_prices"].update(privacy=1.0), "shadow prices"),
        (lambda c: c["constraints"].update({"lambda": 5.0}), "weights are not"),
        (lambda c: c.update(propensity=c["propensity"] / 2), "propensity"),
        (lambda c: c.update(band="A++"), "RSI"),
        (lambda c: c.update(request_id="another"), "the draw is not"),
        (lambda c: c.update(rule="argmax"), "probabilities do not follow"),
        (rig_the_odds, "probabilities do not follow"),
        (lambda c: c["constraints"].update(tenant="of version 2"), "unknown field"),
        (lambda c: c.update(schema_version=2), "with no anchor"),
    ],
)
def test_a_validly_chained_lie_is_still_caught(tmp_path, forge, reason):
    records = plain("paced.msgpack.gz")
    forge([r for r in records if r.get("rule") == "explore" and not r["constraints"]][20])
    assert reason in fault_of(records, tmp_path).reason


@pytest.mark.parametrize("name", LOGS)
def test_every_command_reads_it(cli, tmp_path, name):
    (tmp_path / "m.toml").write_text(
        next(audit.read(V1 / name)).manifest_toml.replace("cap_usd", "#").replace("target_usd", "#")
    )
    for command in "explain r2", "pool", "report", "tail", "what-if --manifest m.toml", "export --out table.csv":
        assert cli("audit", *command.split(), V1 / name)[0] == 0
    assert json.loads(cli("audit", "report", V1 / name, "--json")[1])["control_index"]["compliance"] == 1
    code, _, errors = cli("audit", "reproduce", V1 / name)
    assert (code, "only the release that wrote them" in errors) == (2, True)


def test_its_signals_are_given_charges_that_sum_to_the_bills():
    records = list(audit.read(V1 / "unfitted.jsonl.gz"))
    costed = [r for r in records if isinstance(r, Observation) and r.signal.cost_usd is not None]
    estimates = {r.request_id: r.estimate.cost_usd for r in records if isinstance(r, Certificate) and r.estimate}
    assert len(costed) > 10
    assert [(r.charge.billed_usd, r.charge.reserved_usd) for r in costed] == [
        (r.signal.cost_usd, -estimates[r.signal.request_id]) for r in costed
    ]


def test_a_copy_in_either_encoding_has_the_same_bytes_and_its_seals_hold(cli, tmp_path):
    assert cli("audit", "export", V1 / "sharded.msgpack.gz", "--out", "copy.jsonl")[0] == 0
    assert cli("audit", "export", "copy.jsonl", "--out", "copy.msgpack")[0] == 0
    assert (tmp_path / "copy.msgpack").read_bytes() == gzip.decompress((V1 / "sharded.msgpack.gz").read_bytes())
    state = unpacked("sharded.state", tmp_path)
    assert cli("audit", "verify", "copy.jsonl", "--key", V1 / "key.pub", "--state", state)[0] == 0
    subprocess.run([program("node"), ROOT / "examples/verify_chain.mjs", "copy.msgpack", V1 / "key.pub"], check=True)


@pytest.mark.parametrize("has_its_state", [False, True])
def test_a_chain_that_version_1_began_goes_on(cli, tmp_path, has_its_state):
    path = tmp_path / "audit.jsonl"
    path.write_bytes(gzip.decompress((V1 / "unfitted.jsonl.gz").read_bytes()))
    write = Writer(path).write
    one(Router.load(unpacked("unfitted.state", tmp_path), audit=write) if has_its_state else router_of(audit=write))
    anchor = next(record for record in audit.read(path) if record.schema_version == 2)
    assert isinstance(anchor, Anchor)
    assert (anchor.prev, anchor.restored_at) == (FACTS["unfitted"]["shards"][0]["head"], None if has_its_state else 0)
    assert cli("audit", "export", path, "--out", "copy.msgpack")[0] == 0
    assert cli("audit", "export", "copy.msgpack", "--out", "copy.jsonl")[0] == 0
    assert (tmp_path / "copy.jsonl").read_bytes() == path.read_bytes()
    assert [cli("audit", command, path)[0] for command in ("verify", "report")] == [0, 0]
    subprocess.run([program("node"), ROOT / "examples/verify_chain.mjs", "copy.msgpack"], check=True)


def test_the_version_goes_back_only_at_an_anchor(tmp_path):
    one(router_of(audit=Writer(tmp_path / "new").write))
    new = list(msgpack.Unpacker(io.BytesIO((tmp_path / "new").read_bytes())))
    old_tick = {"kind": "tick", "schema_version": 1, "ts": 0.0, "shard": 0, "seq": 0, "prev": ""}
    assert "from version 2 to 1 with no anchor" in fault_of([*new, old_tick], tmp_path).reason

    old = plain("paced.msgpack.gz")[:20]
    upgraded = old[0] | {"schema_version": 2, "constants": new[0]["constants"]}
    assert fault_of([upgraded, *old], tmp_path) is None
