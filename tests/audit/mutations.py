"""Structured damage to a log, of the kinds that a bug, a bad disk or a forger could do."""

import copy
import gzip
import json
import math
import re

import msgpack

from signalbox_schemas.codec import record_hash
from signalbox_schemas.manifest import text_digest

ODD_VALUES = {
    float: [0.0, -0.0, -1.0, 2.0, 1e-320, 1e18, 1e200, 1.7e308, -1.7e308, math.inf, -math.inf, math.nan, 0, 2**64 - 1],
    int: [0, 1, 2, -1, 65535, 2**31, 2**63 - 1, -(2**63), 2**64 - 1, 0.5],
    str: ["", "x", "small", "mini", "*", "9" * 200, "-1", "=1+1", "[/b]", "$\\x$", "<b>", "\0", "é" * 300, "seal"],
    bool: [True, False],
    list: [[], [[]], ["x"], [0.5], [None]],
    dict: [{}, {"x": 1.0}, {"x": "y"}, {"x": []}, {"x": ["y"]}],
    type(None): [1.0, -1.0, 1.7e308, math.nan, 3, "x", "small", {}, {"x": 1.0}, ["x"]],
}
ODD_SETTINGS = ["0", "0.0", "-1", "1e-320", "1e308", "inf", "nan", '"x"', "[]", "true", "99999999999999999999"]


def rechained(records):
    heads = {}
    for record in records:
        shard = repr(record.get("shard"))
        record["seq"], record["prev"] = heads.get(shard, (0, "0" * 64))
        heads[shard] = record["seq"] + 1, record_hash(msgpack.packb(record))
    return records


def rig_the_odds(c):
    c["candidates"]["probability"] = [float(model == c["model"]) for model in c["candidates"]["models"]]
    c["propensity"] = 1.0


def mutated(records, random):
    """A file's name and bytes. Most have their chain hashed again, so that the damage reaches the checks behind it."""
    records = copy.deepcopy(records)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        random.choices([_change_value, _change_in_all, _change_order, _change_manifest], [12, 3, 2, 2])[0](
            records, random
        )
    if random.random() < 0.8:
        rechained(records)
    name = random.choice(["log.msgpack", "log.msgpack", "log.jsonl", "log.msgpack.gz"])
    encode = (lambda record: json.dumps(record).encode() + b"\n") if name == "log.jsonl" else msgpack.packb
    data = b"".join(map(encode, records))
    data = gzip.compress(data, 1, mtime=0) if name.endswith(".gz") else data
    if random.random() < 0.05:
        at = random.randrange(len(data))
        data = data[:at] + random.choice([b"", random.randbytes(2) + data[at + 2 :]])
    return name, data


def _of_any_kind(records, random):
    """Each kind is as likely as another, however rare it is in the log."""
    kind = random.choice([*sorted({str(record.get("kind")) for record in records}), "certificate", "certificate"])
    return [record for record in records if str(record.get("kind")) == kind] or records


def _places(value, path=()):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value[:2]):
        yield (*path, key)
        if isinstance(child, dict | list):
            yield from _places(child, (*path, key))


def _holder(record, path):
    for key in path[:-1]:
        record = record[key]
    return record


def _change_value(records, random):
    record = random.choice(_of_any_kind(records, random))
    path = random.choice(list(_places(record)))
    holder = _holder(record, path)
    if random.random() < 0.03:
        del holder[path[-1]]
    else:
        holder[path[-1]] = _odd(holder[path[-1]], random)


def _change_in_all(records, random):
    alike = _of_any_kind(records, random)
    path = random.choice(list(_places(sample := random.choice(alike))))
    value = _odd(_holder(sample, path)[path[-1]], random)
    for record in alike:
        if path in set(_places(record)):
            _holder(record, path)[path[-1]] = copy.deepcopy(value)


def _odd(value, random):
    """Mostly of the same type, since the decoder turns away the rest before anything else sees them."""
    if random.random() < 0.04:
        return None
    kind = type(value) if random.random() < 0.96 else random.choice(list(ODD_VALUES))
    return copy.deepcopy(random.choice(ODD_VALUES[kind]))


def _change_order(records, random):
    start = random.randrange(len(records))
    some = records[start : start + random.choice([1, 3, 1000])]
    if random.random() < 0.6 and len(some) < len(records):
        del records[start : start + len(some)]
    if random.random() < 0.6:
        place = random.randrange(len(records))
        records[place:place] = copy.deepcopy(some)


def _change_manifest(records, random):
    """With the digests that name it, so that the changed text is read."""
    if not (holders := [record for record in records if isinstance(record.get("manifest_toml"), str)]):
        return
    old = random.choice(holders)["manifest_toml"]
    if not (values := list(re.finditer(r"(?<== ).*", old))):
        return
    value = random.choice(values)
    new = old[: value.start()] + random.choice(ODD_SETTINGS) + old[value.end() :]
    for record in records:
        if record.get("manifest") == text_digest(old):
            record["manifest"] = text_digest(new)
        if record.get("manifest_toml") == old:
            record["manifest_toml"] = new
