import copy
import json
import random

import msgpack
import pytest

from signalbox.demo import answers
from signalbox_schemas.codec import encode
from tests.audit.mutations import ODD_VALUES, rechained
from tests.cascade.depot import bill, router_with, serve


@pytest.fixture(scope="module")
def records():
    logged = []
    router = router_with(logged.extend)
    for number in range(40):
        serve(router, number, {"small": "cut"} if number == 20 else None, max_cost_usd=2 * bill("large"))
    return [msgpack.unpackb(encode(record)) for record in logged]


def written(folder, records):
    (folder / "log").write_bytes(b"".join(map(msgpack.packb, rechained(records))))
    return "log"


def first(records, kind, **fields):
    return next(own for own in records if own["kind"] == kind and all(own[k] == v for k, v in fields.items()))


def asking(change):
    return lambda records: change(first(records, "step", ask="large"), records)


def its_certificate(change):
    return asking(lambda step, records: change(first(records, "certificate", request_id=step["request_id"])))


def ask_a_stranger(step, _):
    step["options"].append({"model": "other", "is_held": False, "loss": -1.0, "cost_usd": 0.0, "latency_s": 0.0})
    step["ask"] = "other"


@pytest.mark.parametrize(
    ("forge", "reason"),
    [
        (asking(lambda step, _: step.update(ask=None, keep="small")), "least full cost"),
        (asking(lambda step, _: step.update(per_usd=0.0)), "not its request's"),
        (asking(lambda step, _: step.update(calls=0)), "not its request's"),
        (asking(lambda step, _: step.update(spent_usd=1.0)), "`max_cost_usd` has no room"),
        (asking(lambda step, _: step.update(signal_id="another")), "not the step of the signal"),
        (asking(ask_a_stranger), "not feasible"),
        (its_certificate(lambda c: c.update(max_calls=8)), "`max_calls` is not the manifest's"),
        (its_certificate(lambda c: c["baseline"]["opening"].update(loss=0.9)), "does not follow"),
        (lambda records: first(records, "contrast")["terms"].update(cut=1.0), "not the evidence of the signal"),
        (lambda records: first(records, "contrast").update(rsi=0.123), "does not follow from its terms"),
    ],
)
def test_a_forged_step_or_appraisal_is_named(cli, tmp_path, records, forge, reason):
    forged = copy.deepcopy(records)
    forge(forged)
    code, out, error = cli("audit", "verify", written(tmp_path, forged))
    assert code == 1
    assert reason in out + error


def test_no_odd_value_in_a_step_crashes_a_reader(cli, tmp_path, records):
    step, chance = first(records, "step", ask="large"), random.Random(0)
    for name in sorted(step.keys() - {"seq", "prev", "shard"}) * 2:
        forged = copy.deepcopy(records[: step["seq"] + 4])
        forged[step["seq"]][name] = chance.choice(ODD_VALUES[type(step[name])])
        log = written(tmp_path, forged)
        for command in ("verify", log), ("explain", step["request_id"], log):
            assert cli("audit", *command)[0] in (0, 1, 2)


def test_explain_tells_the_whole_story(cli, tmp_path, records):
    log = written(tmp_path, records)
    assert cli("audit", "verify", log)[0] == 0
    told = " ".join(cli("audit", "explain", "r20", log)[1].split())
    parts = ["went to small", "Most against it: cut", "step was to ask large", "to keep the answer of large"]
    assert [told.index(part) for part in parts] == sorted(told.index(part) for part in parts)
    assert [step["ask"] for step in json.loads(cli("audit", "explain", "r20", log, "--json")[1])["steps"]] == [
        "large",
        None,
    ]


def test_no_answers_text_is_logged(records):
    assert "multiply" in answers.reply(0, "small").message["content"]
    assert b"multiply" not in msgpack.packb(records)
