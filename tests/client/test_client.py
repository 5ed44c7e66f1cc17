import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from scripts.harness import ROOT
from signalbox import Client, Fallback, InvalidInput, RouteTimeout
from signalbox.demo.providers import simulate
from tests.worlds import manifest_of, write_lines


def test_fifty_gateways_each_read_only_their_own_decisions(namespace):
    space = namespace(lanes=64)
    space.start().ready()
    with ExitStack() as stack, ThreadPoolExecutor(50) as pool:
        clients = list(pool.map(lambda lane: Client(space.settings, lane=lane), range(50)))
        stack.callback(lambda: [thread.join() for thread in [started(client.close) for client in clients]])
        answers = list(
            pool.map(
                lambda c: [c.route({"id": f"{c.lane}-{i}", "prompt": "x"}, 60).request_id for i in range(3)], clients
            )
        )
    assert answers == [[f"{lane}-{i}" for i in range(3)] for lane in range(50)]
    assert {(r.partition, r.key.decode()) for r in space.read("replies")} == {
        (lane, id) for lane, ids in enumerate(answers) for id in ids
    }


def started(work):
    (thread := threading.Thread(target=work)).start()
    return thread


def test_threads_and_tasks_share_a_client_and_a_repeat_is_told_its_first_choice(namespace):
    space = namespace()
    space.start().ready()
    requests = [{"id": str(i), "prompt": "x", "metadata": {"n": i}} for i in range(100)]

    async def together():
        return await asyncio.gather(*(client.aroute(request, 60) for request in requests))

    with Client(space.settings) as client, ThreadPoolExecutor(8) as pool:
        first = asyncio.run(together())
        again = list(pool.map(lambda request: client.route(request, 60), requests))
        with pytest.raises(InvalidInput, match="regoin"):
            client.route({"id": "bad", "prompt": "x", "regoin": "eu"})
    assert [d.metadata["n"] for d in first] == list(range(100))
    assert [(d.model, d.repeat) for d in again] == [(d.model, True) for d in first]
    assert len(space.read("decisions")) == 100


def test_a_timeout_is_typed_and_a_fallback_obeys_the_constraints(namespace):
    settings, manifest = (
        namespace().settings,
        manifest_of({"a": {}, "b": {"regions": ["eu"]}, "c": {"regions": ["us"]}}),
    )
    with Client(settings) as client, pytest.raises(RouteTimeout):
        client.route({"id": "r", "prompt": "x"}, 0.05)
    with Client(settings, fallback=Fallback(manifest, ["a", "b"])) as client:
        decision = asyncio.run(client.aroute({"id": "r", "prompt": "x", "region": "eu"}, 0.05))
        assert (decision.model, decision.fallbacks, decision.is_fallback) == ("b", [], True)
        for constraint in {"region": "us"}, {"max_cost_usd": 1.0}, {"attributes": {"pii": 1}}:
            with pytest.raises(RouteTimeout):
                client.route({"id": "r", "prompt": "x"} | constraint, 0.05)


def test_the_history_example_routes_and_reports(namespace, tmp_path):
    space = namespace()
    space.start().ready()
    command = [
        sys.executable,
        ROOT / "examples/route_history.py",
        write_lines(tmp_path / "h.jsonl", simulate(300).history()),
    ]
    assert "routed: quality" in subprocess.check_output(command, env=space.environment, text=True)
    assert len(space.read("decisions")) == 300
