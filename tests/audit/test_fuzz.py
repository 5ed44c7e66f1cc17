"""No damaged log gives a traceback, in any command. Each run tries the same logs."""

import gzip
import io
import random
from contextlib import suppress
from pathlib import Path

import msgpack
import pytest

from signalbox import InvalidInput
from signalbox.audit import Writer
from signalbox.demo.providers import MANIFEST
from signalbox_schemas.events import Request
from tests.audit.limited import limited_log
from tests.audit.mutations import mutated
from tests.formats.samples import V1
from tests.worlds import T0, mixed_events, router_of, write_lines

LOGS_A_SEED = 30
COMMANDS = [
    "verify {log}",
    "verify {log} --key key.pub --json",
    "explain 2 {log}",
    "explain r2 {log}",
    *(f"explain {id} {{log}}" for id in ("spent", "limited", "probe", "early")),
    "pool {log} --by-hour",
    "report {log}",
    "report {log} --json --html page.html",
    "what-if {log} --manifest manifest.toml",
    "tail {log} -n 1000",
    "reproduce {log} --events events.jsonl",
    "export {log} --out out.jsonl",
    "export {log} --out out.csv",
    *(f"export {{log}} --out out.parquet --kind {kind}" for kind in ("signal", "match", "contrast", "update")),
]


def sample_logs(cli, folder):
    """Today's log of two sealed shards, the start of one of version 1, and one in which every limit binds."""
    (folder / "manifest.toml").write_text(MANIFEST)
    awkward = [
        Request(id="refused", prompt="x", region="mars", ts=T0),
        Request(id="r2", prompt="x", max_cost_usd=1e-3, ts=T0),
    ]
    events = mixed_events(45, outage=range(10, 30))
    write_lines(folder / "events.jsonl", [*awkward, events.pop(6), *events])  # One signal is ahead of its request.
    assert cli("audit", "keygen", "key")[0] == 0
    replay = "replay events.jsonl --manifest manifest.toml --shards 2 --signing-key key --audit whole"
    assert cli(*replay.split())[0] == 0
    old = gzip.decompress((V1 / "paced.msgpack.gz").read_bytes())
    logs = (folder / "whole").read_bytes(), old, limited_log(folder / "limited").read_bytes()
    return [list(msgpack.Unpacker(io.BytesIO(data)))[:150] for data in logs]


def continue_log(name):
    with suppress(InvalidInput), Writer(name) as writer:
        router_of(audit=writer.write).route([{"id": "new", "prompt": "x"}])


@pytest.mark.parametrize("sample", [0, 1, 2], ids=["today", "version 1", "limits"])
def test_a_damaged_log_gives_no_traceback(cli, tmp_path, sample):
    records, chance, verdicts = sample_logs(cli, tmp_path)[sample], random.Random(sample), set()
    for number in range(LOGS_A_SEED):
        name, data = mutated(records, chance)
        Path(name).write_bytes(data)
        for command in COMMANDS:
            if "html" not in command or number % 15 == 0:  # Plots are slow.
                code, _, errors = cli("audit", *command.format(log=name).split())
                assert code in (0, 1) or (code, errors.count("\n")) == (2, 1)
                verdicts.add(code)
        continue_log(name)
    assert verdicts == {0, 1, 2}
