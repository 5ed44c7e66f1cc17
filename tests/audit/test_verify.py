import json
import subprocess

import msgpack
import pytest

from scripts.harness import ROOT
from scripts.stack import program
from signalbox.audit import keys
from signalbox_schemas.codec import record_hash
from tests.audit.mutations import rechained, rig_the_odds


@pytest.fixture
def records(sealed):
    return [msgpack.unpackb(data) for data in sealed]


@pytest.fixture
def check(cli, tmp_path):
    def verify(records, *options):
        (tmp_path / "log").write_bytes(b"".join(map(msgpack.packb, records)))
        code, out, _ = cli("audit", "verify", "log", "--json", "--no-head", *options)
        verdict = json.loads(out)
        assert code == (not verdict["ok"])
        return verdict

    return verify


def nth(records, kind, n=150):
    return [r for r in records if r["kind"] == kind and r["shard"] == 0 and r.get("step", True)][n]


def test_a_true_log_verifies_in_both_encodings_which_any_library_turns_into_each_other(
    cli, check, records, sealed, key, tmp_path
):
    assert sum(shard["certificates"] for shard in check(records, "--key", f"{key}.pub")["shards"]) == 1202
    assert cli("audit", "export", "log", "--out", "log.jsonl")[0] == 0
    assert cli("audit", "verify", "log.jsonl", "--no-head", "--key", f"{key}.pub")[0] == 0
    assert [msgpack.packb(json.loads(line)) for line in (tmp_path / "log.jsonl").read_text().splitlines()] == sealed


@pytest.mark.parametrize("how", ["edited", "dropped", "reordered", "doubled"])
def test_the_first_bad_record_is_named(check, records, how):
    target = nth(records, "certificate")
    place = records.index(target)
    if how == "edited":
        target["task"] = "forged"
    elif how == "doubled":
        records.insert(place, records[place - 1])
    else:
        records.remove(target)
        records += [target] * (how == "reordered")
    fault = check(records)["fault"]
    assert (fault["shard"], fault["seq"]) == (0, target["seq"])


def worst(c):
    rivals = c["candidates"]
    return rivals["utility"].index(min(rivals["utility"]))


@pytest.mark.parametrize(
    ("kind", "forge", "reason"),
    [
        ("certificate", lambda c: c.update(model=c["candidates"]["models"][worst(c)]), "does not follow from the draw"),
        ("certificate", lambda c: c.update(model="unheard of"), "malformed"),
        ("certificate", lambda c: c["candidates"]["doubt"].pop(), "malformed"),
        ("certificate", lambda c: c.update(utility=c["utility"] + 0.01), "do not sum"),
        (
            "certificate",
            lambda c: c["candidates"]["quality"].__setitem__(worst(c), 2.0),
            "does not follow from its terms",
        ),
        ("certificate", lambda c: c["candidates"]["excluded"].update({c["model"]: ["outage"]}), "not feasible"),
        ("certificate", lambda c: c["constraints"].update(region="eu"), "do not follow from its constraints"),
        ("certificate", lambda c: c.update(propensity=c["propensity"] / 2), "propensity"),
        ("certificate", lambda c: c.update(request_id="another"), "the draw is not"),
        ("certificate", lambda c: c.update(manifest="0" * 32), "not the active one"),
        ("certificate", rig_the_odds, "probabilities do not follow"),
        ("contrast", lambda c: c.update(u=c["u"] + 0.1), "does not follow from its terms"),
        ("contrast", lambda c: c.update(model="mini" if c["model"] != "mini" else "coder"), "not the evidence"),
        ("update", lambda u: u["step"].update(eta=100.0), "outside the trust region"),
        ("anchor", lambda a: a["pools"][0].update(sum_wu="1"), "not the sum"),
        ("anchor", lambda a: a["pools"][0].update(sum_wu="many"), "not an audit record"),
        ("anchor", lambda a: a.update(manifest_toml=a["manifest_toml"] + "\n"), "does not match its digest"),
    ],
)
def test_a_validly_chained_lie_is_caught(check, records, kind, forge, reason):
    records = [record for record in records if record["kind"] != "seal"]
    forge(target := nth(records, kind, 150 if kind in ("certificate", "contrast") else 1))
    fault = check(rechained(records))["fault"]
    assert reason in fault["reason"]
    assert fault["seq"] in (target["seq"], None)


def test_only_a_key_shows_a_log_that_was_rewritten_whole_or_cut_short(check, records, key):
    records.remove(nth(records, "certificate"))
    assert "signature is false" in check(rechained(records))["fault"]["reason"]
    unsealed = [record for record in records if record["kind"] != "seal"]
    assert check(unsealed)["ok"]
    assert "no seal covers" in check(unsealed, "--key", f"{key}.pub")["fault"]["reason"]


def test_a_seal_by_another_key_fails_until_that_key_is_given_too(check, records, key, cli, tmp_path):
    assert cli("audit", "keygen", "new")[0] == 0
    assert (tmp_path / "new").stat().st_mode & 0o077 == 0
    assert cli("audit", "keygen", "new")[0] == 2
    last = records[-1]
    seq, prev = last["seq"] + 1, record_hash(msgpack.packb(last))
    public, signature = keys.signer(tmp_path / "new")(f"signalbox-seal:1:{last['shard']}:{seq}:{prev}".encode())
    records.append(last | {"seq": seq, "prev": prev, "public_key": public.hex(), "signature": signature.hex()})
    assert not check(records, "--key", f"{key}.pub")["ok"]
    assert check(records, "--key", f"{key}.pub", "--key", "new.pub")["ok"]


def test_a_log_that_retention_has_cut_verifies_and_pools_the_same(check, cli, records, key):
    check(records)
    whole = cli("audit", "pool", "log", "--json")
    verdict = check([record for record in records if record["seq"] >= 500], "--key", f"{key}.pub")
    assert verdict["ok"]
    assert all(shard["first_seq"] == 500 < shard["anchored_from"] for shard in verdict["shards"])
    assert cli("audit", "pool", "log", "--json") == whole


@pytest.mark.parametrize("kept", [0, 1])
def test_a_missing_shard_fails(check, records, kept):
    assert check([r for r in records if r["shard"] == kept])["fault"]["shard"] == 1 - kept


def test_a_file_cut_inside_a_record_fails_and_another_kind_of_file_is_bad_input(cli, sealed, tmp_path):
    (tmp_path / "cut").write_bytes(b"".join(sealed)[:-9])
    (tmp_path / "other").write_text("prompt,model\n")
    assert (cli("audit", "verify", "cut")[0], cli("audit", "verify", "other")[0]) == (1, 2)


def test_the_node_example_agrees(check, records, key, tmp_path):
    def node():
        command = [program("node"), ROOT / "examples/verify_chain.mjs", tmp_path / "log", f"{key}.pub", "--no-head"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    check(records)
    assert node() == f"OK: {len(records)} records in 2 shards\n"
    nth(records, "certificate")["task"] = "forged"
    check(records)
    assert "breaks before" in node()
    check(rechained(records))
    assert "is false" in node()
