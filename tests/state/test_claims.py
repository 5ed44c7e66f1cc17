"""Several processes on one log or state file, as under `gunicorn -w 4`, with and without `--preload`."""

import multiprocessing
import subprocess
import sys
from contextlib import contextmanager

import pytest

from signalbox import Router
from signalbox.audit import Writer, log, verify
from signalbox_state.claims import InUse
from tests.worlds import manifest_of, one, router_of

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@contextmanager
def forked(job, count):
    """Give what `job(n)` came to in each child. All of them are alive until the block ends."""
    context = multiprocessing.get_context("fork")
    results, done = context.Queue(), context.Event()

    def run(n):
        try:
            _kept = job(n)
            results.put("done")
        except Exception as error:
            results.put(f"{type(error).__name__}: {error}")
        done.wait(60)

    children = [context.Process(target=run, args=(n,)) for n in range(count)]
    for child in children:
        child.start()
    try:
        yield sorted(results.get(timeout=60) for _ in children)
    finally:
        done.set()
        for child in children:
            child.join()


def one_wins(results):
    return results[-1] == "done" and all(
        each.startswith("InUse") and "another process" in each for each in results[:-1]
    )


@pytest.mark.parametrize("preload", [False, True])
def test_one_worker_gets_the_log_and_so_does_the_one_that_replaces_it(tmp_path, preload):
    path = tmp_path / "audit.jsonl"
    loaded = router_of(audit=Writer(path).write) if preload else None

    def serve(name):
        router = loaded or router_of(audit=Writer(path).write)
        router.route([{"id": f"{name} {i}", "prompt": "x"} for i in range(5)])
        return router

    for _ in range(2):
        with forked(serve, 4) as results:
            assert one_wins(results)
    verdict = verify.verify(log.from_file(path))
    assert (verdict.fault, verdict.shards[0].certificates) == (None, 10)


def test_a_parent_that_writes_keeps_its_log_through_a_fork(tmp_path):
    router = router_of(audit=Writer(path := tmp_path / "log").write)
    one(router, "before")
    with forked(lambda n: one(router, f"child {n}"), 2) as results:
        assert all(each.startswith("InUse") for each in results)
    one(router, "after")
    verdict = verify.verify(log.from_file(path))
    assert (verdict.fault, verdict.shards[0].certificates) == (None, 2)


@pytest.mark.parametrize("preload", [False, True])
def test_one_worker_gets_the_state_file(tmp_path, preload):
    router_of().save(path := tmp_path / "state")
    if loaded := preload and Router.load(path):
        loaded.save(path)

    def serve(n):
        one(router := loaded or Router.load(path), f"worker {n}")
        router.save(path)
        return router

    with forked(serve, 4) as results:
        assert one_wins(results)
        assert sum(one(Router.load(path), f"worker {n}").repeat for n in range(4)) == 1


def test_what_a_process_saved_before_it_ended_is_not_written_over(tmp_path):
    router_of().save(path := tmp_path / "state")
    slow, quick = Router.load(path), Router.load(path)
    with forked(lambda _: (one(quick, "learned"), quick.save(path)), 1) as results:
        assert results == ["done"]
    with pytest.raises(InUse, match="saved by another process"):
        slow.save(path)
    assert one(Router.load(path), "learned").repeat


def test_commands_read_files_that_are_in_use_and_do_not_write_them(tmp_path):
    def run(line):
        return subprocess.run([sys.executable, "-m", "signalbox", *line.split()], cwd=tmp_path, capture_output=True)

    (tmp_path / "manifest").write_text(manifest_of().text)
    (tmp_path / "events").write_text("")
    (tmp_path / "link").symlink_to("log")
    with Writer(tmp_path / "log") as writer:
        one(router := router_of(audit=writer.write))
        router.save(tmp_path / "state")
        assert run("route hello --manifest manifest --state state").returncode == 0
        for outputs in "--audit link", "--audit other --save-state state":
            assert b"in use by another process" in run(f"replay events --manifest manifest {outputs}").stderr
        assert b"OK: 1 cert" in run("audit verify log").stdout
        router.close()
    assert not list(tmp_path.glob(".*"))
