import numpy as np
import pytest

from signalbox import Router
from signalbox.audit.verify import verify
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.offline.fitting.prior import fit_prior
from signalbox.offline.replay.cluster import Cluster
from signalbox.resharding import resharded, seeded
from signalbox_schemas.codec import validate
from signalbox_schemas.events import HistoryRow, Request, Signal
from signalbox_state.packing import pack, unpack
from signalbox_state.plan import Trial
from signalbox_state.snapshot import Snapshot
from tests.baseline.office import Office, always, manifest_with
from tests.worlds import write_lines

GENEROUS = manifest_with({"max_quality_loss": 0.1, "compare": 0.1})


class Sharded:
    """A cluster with a router's two verbs."""

    def __init__(self, states):
        self.cluster, self.records, self.events = Cluster(states), [], []

    def route(self, requests):
        requests = validate(requests, Request)
        answers = {c.request_id: c for c in self._feed(requests).answers}
        return [answers[request.id] for request in requests]

    def observe(self, signals):
        self._feed(validate(signals, Signal))

    def _feed(self, events):
        output = self.cluster.feed(events)
        self.events += events
        self.records += output.records
        return output


@pytest.mark.parametrize(("batch", "restart"), [(1, False), (37, True), (10_000, False)])
def test_choices_depend_on_neither_batch_size_nor_restarts(batch, restart):
    first = Sharded([blank_state(GENEROUS)])
    expected = Office().serve(first, 700, lambda *_: 0.5, block=7).certificates
    shard, answers = Shard(blank_state(GENEROUS)), []
    for start in range(0, len(first.events), batch):
        shard.feed(first.events[start : start + batch])
        answers += shard.drain().answers
        if restart:
            shard = Shard(unpack(pack(Snapshot.of([shard.state])), Snapshot).states()[0])
    assert [(c.model, c.compare) for c in answers] == [(c.model, c.compare) for c in expected]
    assert sum(c.model == "cheap" for c in answers) > 50
    np.testing.assert_allclose([c.propensity for c in answers], [c.propensity for c in expected], atol=1e-9)


def test_a_replayed_log_of_two_shards_verifies_and_is_reproduced(cli, tmp_path):
    first = Sharded([blank_state(GENEROUS)])
    Office().serve(first, 400, always, block=10)
    events = write_lines(tmp_path / "events.jsonl", first.events)
    (tmp_path / "m.toml").write_text(GENEROUS.text)
    assert cli("replay", events, "--manifest", "m.toml", "--shards", 2, "--audit", "log")[0] == 0
    assert cli("audit", "verify", "log")[0] == 0
    assert cli("audit", "reproduce", "log", "--events", events)[0] == 0


def test_shards_pool_their_evidence_and_keep_it_when_their_number_changes():
    office, four = Office(proof=0.9), Sharded(seeded([], GENEROUS, 4))
    office.serve(four, 2000, always)
    plans = [state.learning.trends.plan for state in four.cluster.states]
    assert all(plan.lasting[Trial.GRADES].sum() > 1600 for plan in plans)
    assert office.serve(four, 200).moved > 0.7
    assert verify((record, None) for record in four.records).fault is None
    assert office.serve(Router(resharded(four.cluster.states, 1)[0]), 200).moved > 0.7


def test_a_break_that_is_graded_on_one_shard_alone_sends_every_shard_back():
    office = Office()
    prior = fit_prior(validate(office.history(), HistoryRow), manifest_with())
    four = Sharded([blank_state(manifest_with(), prior, shard, 4) for shard in range(4)])
    moved = [c for c in office.serve(four, 400).certificates if c.model == "cheap" and c.shard == 0]
    four.observe(
        {"id": f"g{c.request_id}", "request_id": c.request_id, "model": "cheap", "quality": 0, "ts": c.ts}
        for c in moved[:15]
    )
    office.serve(four, 50)
    assert office.serve(four, 200).moved == 0


def test_grades_that_are_spread_over_shards_add_up_to_an_alarm():
    office, four = Office(proof=0.9), Sharded(seeded([], GENEROUS, 4))
    office.serve(four, 2000, always)
    office.cheap = {"letter": 0.0, "proof": 0.0}
    office.serve(four, 30, always, block=2)
    assert office.serve(four, 300).moved < 0.05
