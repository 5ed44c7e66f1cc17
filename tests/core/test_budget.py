from collections import deque

import numpy as np
import pytest
from msgspec.structs import replace

from signalbox.core.blank import blank_state
from signalbox.demo.providers import simulate
from signalbox.offline.fitting.prior import fit_prior
from signalbox.offline.replay.cluster import Cluster
from signalbox_schemas.events import Signal
from signalbox_schemas.manifest import Budget, Model
from tests.worlds import T0, Traffic, router_of

TARGET = 0.8
WORLD = simulate(20_000, seed=3)
PACED = replace(WORLD.manifest, budget=Budget(TARGET))


@pytest.fixture(scope="module")
def prior():
    return fit_prior(list(simulate(2000, seed=4).history()), PACED)


def spend(cluster, requests, dearer=1.0, length=1):
    """Dollars for 1,000 requests, with feedback on a fifth of them, 500 requests late."""
    costs, late = [], deque()
    for start in requests[::25]:
        asked = [replace(WORLD.request(i, T0), prompt=WORLD.prompts[i] * length) for i in range(start, start + 25)]
        answers = cluster.feed(asked).answers
        costs += (paid := [dearer * WORLD.outcome(int(c.request_id), c.model).cost_usd for c in answers])
        late.append(
            [
                Signal(id=c.request_id, request_id=c.request_id, model=c.model, cost_usd=usd, ts=T0)
                for c, usd in zip(answers[::5], paid[::5], strict=True)
            ]
        )
        if len(late) > 20:
            cluster.feed(late.popleft())
    return 1000 * np.array(costs)


@pytest.mark.parametrize("shards", [1, 4])
def test_it_paces_to_the_target(prior, shards):
    cluster = Cluster([blank_state(PACED, prior, shard, shards) for shard in range(shards)])
    assert spend(cluster, range(10_000)).mean() == pytest.approx(TARGET, rel=0.02)


@pytest.mark.parametrize("change", ["prompts and answers double", "prices double"])
def test_it_returns_to_the_target(prior, change):
    cluster = Cluster([blank_state(PACED, prior)])
    spend(cluster, range(5000))
    if change == "prices double":
        doubled = {name: Model(2 * m.input_usd_per_mtok, 2 * m.output_usd_per_mtok) for name, m in PACED.models.items()}
        cluster.shards[0].publish(replace(PACED, models=doubled))
    after = spend(cluster, range(5000, 20_000), dearer=2.0, length=1 if change == "prices double" else 2)
    assert after[5000:].mean() == pytest.approx(TARGET, rel=0.03)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_burst_with_no_outcomes_cannot_overspend_the_cap(prior, shards):
    capped = replace(WORLD.manifest, budget=Budget(cap_usd=0.5, period_s=60))
    cluster = Cluster([blank_state(capped, prior, shard, shards) for shard in range(shards)])
    answers = cluster.feed([WORLD.request(i, 6000.0 + 45) for i in range(3000)]).answers
    refused = [c for c in answers if c.model is None]
    assert 0.49 < sum(c.estimate.cost_usd for c in answers if c.model) <= 0.5
    assert (refused[0].refusal["mini"], refused[0].retry_after_s) == ("budget_cap", 15)
    assert cluster.feed([WORLD.request(3000, 6060.0)]).answers[0].model


def test_a_real_cost_replaces_its_reservation_once():
    router = router_of(["a"], budget={"cap_usd": 1.0})
    Traffic(router).run(40, lambda _: {"cost_usd": 0.001}, block=40)
    router.observe(
        {"id": f"again{i}", "request_id": f"r{i}", "model": "a", "cost_usd": 0.001, "ts": T0} for i in range(40)
    )
    assert router.route([{"id": "next", "prompt": "x", "ts": T0}])[0].cap_room_usd == pytest.approx(0.96)
