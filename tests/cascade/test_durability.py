"""Steps through restarts, the journal, several shards and Kafka."""

import copy
import json
import runpy
import sys
from pathlib import Path

from signalbox import Client, Router
from signalbox.core.learning.pooling import Pooled
from signalbox.demo import answers
from signalbox.resharding import resharded
from signalbox_state import deltas
from signalbox_state.packing import pack, unpack
from signalbox_state.shard import Delta
from signalbox_state.snapshot import Snapshot
from tests.cascade.depot import LAMBDA, opened, request, router_with, serve, serve_all, signal, state_with
from tests.worlds import write_lines

COMPARING = {"baseline": {"model": "large", "compare": 0.3}}


def restored(state):
    return unpack(pack(Snapshot.of([state])), Snapshot).states()[0]


class Forgetful(Router):
    """Before each step it starts again, from an old snapshot and the journal since."""

    def __init__(self, state, audit):
        self._replica = restored(state)
        super().__init__(state, audit)

    def _drain(self):
        delta = unpack(pack(self._shard.delta()), Delta)
        deltas.apply_to_windows(self._replica, delta)
        deltas.apply_to_the_rest(self._replica, delta)
        return super()._drain()

    def step(self, signal):
        self._shard = type(self._shard)(restored(self._replica))
        return super().step(signal)


def test_a_restart_between_any_two_calls_changes_no_record():
    logs = [[], []]
    for kind, log in zip((Router, Forgetful), logs, strict=True):
        router = kind(state_with(**COMPARING), log.extend)
        for number in range(120):
            broken = {"small": "cut"} if 60 < number < 65 else None
            serve(router, number, broken, is_graded=number % 2, has_grader=True)
    assert router._replica.learning.lessons
    assert logs[0] == logs[1]


def test_a_cascade_goes_on_after_the_state_is_resharded():
    router = router_with()
    number = opened(router)
    [state] = resharded(resharded([copy.deepcopy(router._shard.state)], 3), 1)
    assert Router(state).step(signal(number, "small", flaw="cut")).ask == "large"


def test_one_shards_grades_and_flaws_teach_another():
    taught, other = (router_with(is_fitted=False, shard=shard, shards=2, **LAMBDA) for shard in range(2))
    serve_all(taught, range(400), is_graded=True, cascade=False, allowed_models=["small"])
    taught.observe(signal(number, "medium", flaw="empty") for number in range(400, 410))
    doubtful = signal(0, "small", answer_terms={"hedging": 0.5, "concluded": 1.0, "length": 0.4})
    before = other.observe([doubtful])[-1].rsi
    for router in taught, other:
        router._shard.settle()
    other._shard.adopt(Pooled({0: taught._shard.state.part(), 1: other._shard.state.part()}, 2))
    assert other.observe([doubtful | {"id": "again"}])[-1].rsi < before - 0.2
    assert other.route([request(500)])[0].candidates.excluded == {"medium": ["flawed"]}


def test_the_example_takes_its_steps_from_a_worker(namespace, monkeypatch, capsys):
    space = namespace(answers.MANIFEST, shards=1)
    router_with().save(space.folder / "fitted")
    space.start("--state", space.folder / "fitted").ready()
    monkeypatch.setattr(Client, "from_env", lambda: Client(space.settings))
    monkeypatch.setattr(sys, "argv", ["cascade.py", "--kafka"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "cascade.py"))
    assert "large: kept large" in (out := capsys.readouterr().out)
    assert "asked small: kept small" in out


def test_workers_finish_a_cascade_that_began_before_a_kill(namespace):
    space = namespace(answers.MANIFEST, shards=2)
    history, state = write_lines(space.folder / "history.jsonl", answers.history(range(600))), space.folder / "fitted"
    assert space.run("fit", history, "--manifest", space.manifest, "--out", state).returncode == 0
    worker = space.start("--state", state).ready()
    with Client(space.settings) as client:
        assert {each.kept for each in serve_all(client, range(20), ts=None)} == {"small", "large"}
        number, other = [n for n in range(20, 30) if client.route(request(n, ts=None), 60).is_checked][:2]
        worker.kill()
        assert client.step(signal(other, "small", ts=None), timeout=0.1).is_fallback
        space.start().ready()
        assert client.step(signal(number, "small", flaw="cut", ts=None), 60).ask == "large"
        assert client.step(signal(number, "large", "small", ts=None), 60).keep == "large"
    assert json.loads(space.run("audit", "verify", "--kafka", "--json").stdout)["ok"]
    reproduced = json.loads(space.run("audit", "reproduce", "--kafka", "--state", state, "--json").stdout)
    assert reproduced["decisions"] > 45
    assert reproduced["differing"] == 0
