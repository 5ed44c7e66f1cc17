import copy
import random

import msgpack
import pytest

from signalbox_schemas.codec import encode
from signalbox_schemas.records import Allowance
from tests.audit.mutations import ODD_VALUES, rechained, rig_the_odds
from tests.baseline.office import Office, always


@pytest.fixture(scope="module")
def records():
    office, logged = Office(), []
    office.serve(office.fitted(audit=logged.extend), 100, always)
    return [msgpack.unpackb(encode(record)) for record in logged]


def closest_call(records):
    return min((r for r in records if r["kind"] == "certificate"), key=lambda c: abs(c["propensity"] - 0.5))


def changing(**fields):
    return lambda c: c["baseline"].update(fields)


@pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (lambda c: c.update(baseline=None), "missing"),
        (changing(loss=[0.0]), "malformed"),
        (changing(max_quality_loss=0.5), "not the manifest's"),
        (changing(bound=0.02), "exceeds"),
        (changing(reach=0.01), "exceeds"),
        (changing(is_holdout=True), "holdout"),
        (changing(shadow_price=1e6), "does not follow"),
        (changing(loss=[0.9, 0.0]), "does not follow"),
        (changing(would_choose="cheap"), "does not follow"),
        (changing(compare=["cheap"]), "compares a model that it may not"),
        (rig_the_odds, "probabilities do not follow"),
    ],
)
def test_a_forged_allowance_is_named(cli, tmp_path, records, forge, reason):
    forged = copy.deepcopy(records)
    forge(closest_call(forged))
    (tmp_path / "log").write_bytes(b"".join(map(msgpack.packb, rechained(forged))))
    code, out, error = cli("audit", "verify", "log")
    assert code == 1
    assert reason in out + error


def test_a_true_log_verifies_and_explains_its_price(cli, tmp_path, records):
    (tmp_path / "log").write_bytes(b"".join(map(msgpack.packb, records)))
    assert cli("audit", "verify", "log")[0] == 0
    assert "The allowance of 0.01 has a shadow price of" in cli("audit", "explain", "r7", "log")[1]


def test_a_damaged_allowance_gives_no_traceback(cli, tmp_path, records):
    chance = random.Random(0)
    for field in Allowance.__struct_fields__:
        damaged = copy.deepcopy(records)
        for shown in [record["baseline"] for record in damaged if record["kind"] == "certificate"][7::3]:
            shown[field] = chance.choice(ODD_VALUES[type(shown[field])][:8] if field != "loss" else [[], [-1e300, 0.0]])
        (tmp_path / "log").write_bytes(b"".join(map(msgpack.packb, rechained(damaged))))
        for command in ("verify", "report", "explain r7"):
            assert cli("audit", *command.split(), "log")[0] in (0, 1, 2)
