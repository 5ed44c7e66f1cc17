"""Runs under version 1, whose module names it uses. The traffic is simulated.

Beside the samples it writes `facts.json`: what that release says each state holds.
"""

import gzip
import json
import lzma
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import msgpack
import msgspec

from scripts.harness import Namespace
from signalbox import Client, Manifest, Router
from signalbox.audit import Writer, keys
from signalbox.routing.shard import Shard, blank_state
from signalbox.stream import stored
from signalbox_schemas.codec import validate
from signalbox_schemas.events import Request, Signal
from signalbox_state import journal
from signalbox_state.news import Total
from signalbox_state.packing import pack
from signalbox_state.snapshot import Snapshot

T0 = 1.7e9
OUT = Path(sys.argv[1])
PROMPTS = ["Write a Python class", "Suggest a weekend trip", "Prove that n^3 - n = 6k", "Translate into French: dawn"]
MANIFEST = """
seed = 7
objective = { lambda = 0.15, cost_unit_usd = 0.002 }
boundary = { defer_to = "large" }
windows = { repeat_s = 1e9, feedback_s = 1e9 }  # so that the samples never grow too old to match
constraints.privacy = { weights = { pii = 1.0 }, limit = 0.5, defaults = { pii = 0.0 } }
lenses.answer = { support = { schema_match = 1.0 }, penalty = { retries = 0.5 } }

[models]
small = { input_usd_per_mtok = 0.1, output_usd_per_mtok = 0.4, context_tokens = 2000, regions = ["eu"] }
medium = { input_usd_per_mtok = 0.5, output_usd_per_mtok = 1.5, limits = { privacy = 1.0 } }
large = { input_usd_per_mtok = 2.5, output_usd_per_mtok = 10.0, capabilities = ["vision"] }
"""
CAPPED = MANIFEST + "[budget]\ncap_usd = 1.0\nperiod_s = 1e9\n"
DEMANDS = [
    {"region": "eu"},
    {"requires": ["vision"]},
    {"attributes": {"pii": 0.8}},
    {"attributes": {"unheard_of": 1}},
    {"allowed_models": ["small", "medium"], "lambda": 1.0},
    {"max_cost_usd": 0.0005},
    {"max_latency_s": 30},
    {"deadline_ts": 1.0},
    {"previous_model": "medium"},
    {"previous_model": "large"},
    {"input_tokens": 5000},
    {"requires": list("abcdef")},
]


def request(i, **fields):
    demands = DEMANDS[i // 3 % len(DEMANDS)] if i % 3 == 2 else {}
    return {"type": "request", "id": f"r{i}", "prompt": f"{PROMPTS[i % 4]} {i}", **demands, **fields}


def signal(i, model, **fields):
    """Some report a cost and some only tokens. Some have terms of the manifest's lens, and some of a stock lens."""
    draw = random.Random(i).random()
    cost = {"cost_usd": 0.001 * draw} if i % 2 else {"input_tokens": 12, "output_tokens": 200.0}
    lenses = [
        {"lens": "answer", "terms": {"schema_match": True, "retries": draw}, "weight": 2},
        {"lens": "search", "terms": {"freshness": draw}},
        {},
    ]
    outcome = {"status": "ok", "quality": float(draw < {"small": 0.6, "medium": 0.8, "large": 0.9}[model])}
    names = {"type": "signal", "id": f"s{i}", "request_id": f"r{i}", "model": model}
    return names | outcome | {"latency_s": 1 + draw} | cost | lenses[i // 2 % 3] | fields


def outage(**fields):
    return {"type": "signal", "id": "down", "model": "medium", "status": "rate_limited", "retry_after_s": 8e4, **fields}


def history():
    for i in range(60):
        outcomes = {model: signal(3 * i + n, model) for n, model in enumerate(("small", "medium", "large"))}
        yield {"prompt": request(i)["prompt"], "outcomes": {m: {"quality": s["quality"]} for m, s in outcomes.items()}}


def drive(router, numbers):
    """Every fifth request gets no signal."""
    for i in numbers:
        [certificate] = router.route([request(i, ts=T0 + i)])
        if certificate.model and i % 5:
            router.observe([signal(i, certificate.model, ts=T0 + i)])


def facts_of(states):
    shards = [
        {
            "seq": state.progress.seq,
            "head": state.progress.head,
            "cap_used_usd": state.progress.cap_used_usd,
            "waiting": [waiting.signal.id for waiting in state.progress.waiting],
            "out": {model: each.until for model, each in state.progress.outages.items() if each.is_open},
            "counts": state.progress.counts,
            "requests": len(state.requests.since().ids),
            "signals": len(state.signals.since().ids),
            "pools": msgspec.to_builtins(state.pools.totals()),
        }
        for state in states
    ]
    return {"manifest": states[0].manifest.digest, "prior": states[0].prior.digest, "shards": shards}


def keep(name, data=None):
    """Logs are gzipped, as the product reads them. The rest packs far smaller as xz."""
    data = Path(name).read_bytes() if data is None else data
    if name.endswith((".jsonl", ".msgpack")):
        (OUT / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
    else:
        (OUT / f"{name}.xz").write_bytes(lzma.compress(data))


def keep_state(name):
    keep(name)
    facts = facts_of(Snapshot.load(name).states())
    probes = Router.load(name).route([request(3 * i, id=f"probe{i}", ts=T0 + 500) for i in range(4)])
    return facts | {"probe_qualities": [probe.candidates.quality for probe in probes]}


def unfitted():
    """A library's state and log, with a cap partly spent, an open outage and waiting signals."""
    with Writer("unfitted.jsonl") as log:
        router = Router.from_manifest(Manifest.parse(CAPPED), audit=log.write)
        drive(router, range(50))
        router.observe([outage(ts=T0 + 50)])
        drive(router, range(50, 60))
    router.save("unfitted.state")
    keep("unfitted.jsonl")
    return keep_state("unfitted.state")


def fitted():
    """A state as `fit` leaves it, and three sealed shards that were replayed from it."""
    Router.from_manifest(Manifest.parse(CAPPED)).fit(history()).save("fitted.state")
    events = [outage(ts=T0)]
    for i in range(90):
        events += [request(i, ts=T0 + i)] + [signal(i, ("small", "large")[i % 4 // 2], ts=T0 + i)] * bool(i % 5)
    Path("events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    Path("capped.toml").write_text(CAPPED)
    replay = "replay events.jsonl --manifest capped.toml --state fitted.state --shards 3 --signing-key key"
    replay += " --audit sharded.msgpack --save-state sharded.state"
    subprocess.run([sys.executable, "-m", "signalbox", *replay.split()], check=True)
    keep("sharded.msgpack")
    return {"fitted": keep_state("fitted.state"), "sharded": keep_state("sharded.state")}


def paced():
    """A log with pacing, a step of the metric, failures and probation, then no exploring and a cap that runs out."""
    with Writer("paced.msgpack") as log:
        target = MANIFEST + "[budget]\ntarget_usd_per_1k_requests = 0.2\n"
        router = Router.from_manifest(Manifest.parse(target), audit=log.write)
        drive(router, range(100))
        router.observe([{"id": f"e{n}", "model": "small", "status": "error", "ts": T0 + 100} for n in range(3)])
        drive(router, range(100, 140))
        router.publish(Manifest.parse(MANIFEST + "[exploration]\nenabled = false\n[budget]\ncap_usd = 0.07\n"))
        drive(router, range(140, 160))
        router.observe([signal(160, "large", cost_usd=0.07, ts=T0 + 160, id="dear", request_id="r159")])
        router.publish(Manifest.parse(MANIFEST + "[budget]\ncap_usd = 0.001\n"))
        drive(router, range(160, 165))
    keep("paced.msgpack")


def worn():
    """A journal that has outrun its windows, and the state that it ends in: paced, with a streak, and costs waiting.

    `worn.json` has what that release made of the state once it had learned from the waiting signals.
    """
    text = CAPPED.replace("windows = {", "windows = { requests = 50, signals = 50,").replace(
        "= 1.0\nperiod", "= 9.0\nperiod"
    )
    shard = Shard(blank_state(Manifest.parse(text + "target_usd_per_1k_requests = 0.5\n")))
    entries = [pack(journal.Entry(journal.Position(), Snapshot.of([shard.state])))]

    def feed(kind, events):
        shard.feed(validate([event | {"ts": T0} for event in events], kind))
        entries.append(pack(journal.Entry(journal.Position(len(entries)), lesson=shard.lesson())))
        return shard.drain().answers

    for first in range(0, 2200, 40):
        answers = feed(Request, [request(i, prompt=PROMPTS[i % 4]) for i in range(first, first + 40)])
        told = [(i, c.model) for i, c in enumerate(answers, first) if c.model and i % 8 < 2]
        feed(Signal, [signal(i, model, input_tokens=900 if i % 2 else 12) for i, model in told])
    ids = "billed", "waiting", "twice", "two models"
    feed(Request, [{"id": id, "prompt": "x", "allowed_models": ["large"], "input_tokens": 9000} for id in ids])
    bill = {"model": "large", "cost_usd": 0.25}
    feed(Signal, [bill | {"id": "b", "request_id": "billed", "input_tokens": 18000, "quality": 1}])
    shard.settle()
    signals = [bill | {"id": f"b{n}", "request_id": id} for n, id in enumerate([*ids, "twice"])]
    signals += [{"id": "other", "request_id": "two models", "model": "medium", "input_tokens": 9, "output_tokens": 99}]
    feed(Signal, signals + [{"id": f"e{n}", "model": "small", "status": "error"} for n in range(2)])
    keep("worn.entries", msgpack.packb([*entries, pack(Snapshot.of([shard.state]))]))

    state = shard.state
    judged = state.requests.rows["seq"][state.requests.slots(state.trends.judged[0])]
    shard.settle()
    facts = {
        "totals": {total.name: state.trends.own[total].tolist() for total in Total},
        "cap_used_usd": state.progress.cap_used_usd,
        "judged_seqs": judged.tolist(),
    }
    (OUT / "worn.json").write_text(json.dumps(facts, indent=1) + "\n")


def live():
    """Two shards that took in a published prior, killed with their journals ahead of their checkpoints in Redis."""
    services = {name: os.environ[name] for name in ("KAFKA_BOOTSTRAP_SERVERS", "REDIS_URL")}
    with Namespace(services, Path.cwd(), CAPPED.replace("0.15", "0.1"), shards=2) as space:
        worker = space.start("--signing-key", Path("key").resolve()).ready()
        with Client(space.settings) as client:

            def ask(numbers):
                for i, future in [(i, client.submit(request(i))) for i in numbers]:
                    if (model := future.result(60).model) and i % 5:
                        client.observe(signal(i, model))

            ask(range(20))
            assert space.run("publish", "--manifest", "capped.toml", "--state", "fitted.state").returncode == 0
            ask(range(20, 40))
            client.observe(outage())
            time.sleep(3)  # Both shards save a checkpoint.
            redis = space.settings.redis()
            redis.client_pause(5000)  # What follows reaches only the journal.
            ask(range(40, 50))
            ask(range(50, 60, 5))
            worker.kill()
            worker.wait()
        prefix = f"{space.settings.namespace}:".encode()
        dump = {
            "redis": {
                key.removeprefix(prefix).decode(): redis.hgetall(key) if redis.type(key) == b"hash" else redis.get(key)
                for key in redis.keys(prefix + b"*")
            },
            "topics": {
                name: [(r.partition, r.offset, r.key, r.value) for r in space.read(name)]
                for name in ("requests", "signals", "journal", "control", "audit")
            },
        }
        keep("namespace", msgpack.packb(dump))
        checkpoints = [each.checkpoint.progress.seq for each in stored.checkpoints(space.settings)]
        return facts_of(stored.export(space.settings).states()) | {"seq_in_redis": checkpoints}


if __name__ == "__main__":
    shutil.copy(keys.generate(Path("key")), OUT / "key.pub")
    paced()
    worn()
    facts = {"unfitted": unfitted(), **fitted(), "namespace": live()}
    (OUT / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
