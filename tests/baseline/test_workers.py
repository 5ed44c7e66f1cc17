import json

from scripts.harness import eventually
from signalbox import Client
from tests.baseline.office import Office, manifest_with
from tests.worlds import write_lines


def moved_share(client, office, count):
    """Of some new letters, each of which is then graded."""
    rows, first = [office.row("letter")[0] for _ in range(count)], office.count
    office.count += count
    futures = [client.submit({"id": f"r{first + i}", "prompt": row["prompt"]}) for i, row in enumerate(rows)]
    decisions = [future.result(60) for future in futures]
    for row, decision in zip(rows, decisions, strict=True):
        about = {"id": f"g{decision.request_id}", "request_id": decision.request_id, "model": decision.model}
        client.observe(about | row["outcomes"][decision.model])
    return sum(decision.model == "cheap" for decision in decisions) / count


def test_workers_keep_the_plan_through_a_kill_and_go_back_to_the_baseline_after_a_break(namespace):
    office, space = Office(), namespace(manifest_with().text, shards=2)
    history, state = write_lines(space.folder / "history.jsonl", office.history()), space.folder / "fitted.state"
    assert space.run("fit", history, "--manifest", space.manifest, "--out", state).returncode == 0
    worker = space.start("--state", state).ready()
    with Client(space.settings) as client:
        assert moved_share(client, office, 100) > 0.3
        office.cheap["letter"] = 0.0
        eventually(lambda: moved_share(client, office, 50) < 0.05, what="traffic to go back")
    worker.kill()
    space.start().ready()
    with Client(space.settings) as client:
        assert moved_share(client, office, 100) < 0.1
    assert json.loads(space.run("audit", "verify", "--kafka", "--json").stdout)["ok"]
