import errno
import gzip
import io
import os
import shutil
import subprocess
import sys

import pytest
import zstandard

from signalbox import Certificate, InvalidInput, Router, audit
from signalbox.audit import Writer, log, log_file, outbox, verify
from signalbox.audit.pooling import pools_in
from signalbox_schemas.records import Anchor
from tests.worlds import Traffic, one, router_of

NAMES = ["audit.jsonl", "audit.msgpack", "audit.jsonl.gz", "audit.msgpack.gz", "audit.msgpack.zst"]
LENS = {"lens": "search", "terms": {"freshness": 0.5}}


def work(router, name, count=3):
    """Ids and terms that look like the start of a record must not be taken for one."""
    for n in range(count):
        request_id = f'{name}{n} \u2024kind\n{{"kind":"'
        certificate = one(router, request_id, attributes={"kind": 1} if n % 2 else None)
        router.observe([{"id": f"s{name}{n}", "request_id": request_id, "model": certificate.model or "a", **LENS}])
    return router


def verified(path):
    verdict = verify.verify(log.from_file(path))
    assert verdict.fault is None
    return verdict.shards[0]


def restores(path):
    return [r.restored_at for r in audit.read(path) if isinstance(r, Anchor) and r.restored_at is not None]


@pytest.mark.parametrize("name", NAMES)
def test_a_restart_continues_the_log_though_it_was_never_closed(tmp_path, name):
    path, state = tmp_path / name, tmp_path / "state"
    router = work(router_of(audit=Writer(path).write), "first")
    router.save(state)
    router = work(Router.load(state, audit=Writer(path).write), "second")
    assert (verified(path).certificates, restores(path)) == (6, [])
    content = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    assert content.startswith(b'{"kind"') == ("jsonl" in name)


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("state", ["older", "newer", "blank", "of other models"])
def test_a_restart_from_a_state_that_ends_elsewhere_says_so_and_verifies(tmp_path, cli, state, is_wrapped):
    path = tmp_path / "audit.jsonl"
    router = work(router_of(audit=Writer(path).write), "first")
    router.save(tmp_path / "older")
    work(router, "second").save(tmp_path / "newer")
    work(Router.load(tmp_path / "newer"), "unlogged").save(tmp_path / "newer")

    write = Writer(path).write
    listener = (lambda records: write(records)) if is_wrapped else write
    if state in ("older", "newer"):
        router = Router.load(tmp_path / state, audit=listener)
    else:
        router = router_of("ab" if state == "blank" else "ac", audit=listener)
    certificate = one(work(router, "third"), "last")

    assert (verified(path).certificates, verified(path).restores) == (10, 1)
    assert (restores(path) == [0]) == (state not in ("older", "newer"))
    assert certificate.seq == verified(path).last_seq
    assert pools_in(audit.read(path)).totals() == router.pools() != []
    assert '"requests": 10' in cli("audit", "report", path, "--json")[1]


def test_a_new_file_takes_the_chain_up_where_the_old_file_left_it(tmp_path):
    work(router_of(audit=Writer(tmp_path / "old").write), "first").save(tmp_path / "state")
    work(Router.load(tmp_path / "state", audit=Writer(tmp_path / "new").write), "second")
    (tmp_path / "both").write_bytes((tmp_path / "old").read_bytes() + (tmp_path / "new").read_bytes())
    assert (verified(tmp_path / "new").certificates, verified(tmp_path / "both").certificates) == (3, 6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("padding", [b"", bytes(100)], ids=["killed", "power cut"])
def test_a_log_torn_at_any_byte_keeps_its_whole_records_and_goes_on(tmp_path, name, padding):
    path, sizes = tmp_path / name, {}
    with Writer(path) as own:
        router = router_of(audit=own.write)
        for n in range(2):
            work(router, str(n), 1)
            sizes[path.stat().st_size] = n + 1
    whole = path.read_bytes()
    cuts = {*range(12), *range(0, len(whole), 197), *(size + by for size in sizes for by in range(-3, 12))}
    for cut in sorted(cut for cut in cuts if cut <= len(whole)):
        path.write_bytes(whole[:cut] + padding)
        with Writer(path) as own:
            one(router_of(audit=own.write), "after")
        assert verified(path).certificates > max([0, *(count for size, count in sizes.items() if size <= cut)])


@pytest.mark.parametrize("name", ["audit.msgpack.gz", "audit.msgpack.zst"])
def test_a_log_survives_kill_9_at_any_moment(tmp_path, name):
    program = """if True:
        import itertools, os, sys
        from signalbox.audit import Writer
        from tests.worlds import router_of
        router = router_of(audit=Writer(sys.argv[1]).write)
        for n in itertools.count():
            router.route({"id": f"{os.getpid()} {n} {i}", "prompt": "x"} for i in range(50))
            print(flush=True)
    """
    path = tmp_path / name
    for _ in range(2):
        with subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE) as child:
            assert child.stdout.read(3) == b"\n\n\n"
            child.kill()
    Writer(path).close()
    assert verified(path).certificates >= 300


@pytest.mark.parametrize("name", NAMES)
def test_only_the_end_of_a_long_log_is_read(tmp_path, name):
    path = tmp_path / name
    with Writer(path) as own:
        Traffic(router_of(audit=own.write)).run(6000)
        end = own.end()
    whole = path.read_bytes()
    middle = len(whole) // 2
    path.write_bytes(whole[:middle] + b"\xc1" * 100 + whole[middle:])
    assert Writer(path).end() == end


def test_a_log_that_gzip_compressed_goes_on(tmp_path):
    work(router_of(audit=Writer(tmp_path / "plain.jsonl").write), "first")
    (path := tmp_path / "audit.jsonl.gz").write_bytes(gzip.compress((tmp_path / "plain.jsonl").read_bytes()))
    work(router_of(audit=Writer(path).write), "second")
    assert verified(path).certificates == 6


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("content", ["notes", "lines", "a later release", "other encoding"])
def test_a_file_that_is_not_such_a_log_is_left_as_it_is(tmp_path, name, content):
    as_json = ("jsonl" in name) != (content == "other encoding")
    work(router_of(audit=Writer(source := tmp_path / ("a.jsonl" if as_json else "a")).write), "first")
    data = {"notes": b"buy milk", "lines": b"a,b\n1,2\n"}.get(content, source.read_bytes())
    if content == "a later release":
        before, _, after = data.rpartition(b'schema_version":2' if as_json else b"schema_version\x02")
        data = before + (b'schema_version":9' if as_json else b"schema_version\x09") + after
    (path := tmp_path / name).write_bytes(data := gzip.compress(data) if name.endswith(".gz") else data)
    with pytest.raises(InvalidInput, match="cannot be continued"):
        Writer(path)
    assert path.read_bytes() == data


def test_one_router_cannot_continue_the_log_of_several_shards(tmp_path, sealed):
    (path := tmp_path / "log").write_bytes(b"".join(sealed[:-1]))
    with pytest.raises(InvalidInput, match="several shards"):
        one(router_of(audit=Writer(path).write))


@pytest.mark.parametrize("has_written", [False, True])
def test_a_listener_that_raises_leaves_no_gap_and_loses_no_decision(tmp_path, caplog, has_written):
    own, is_down = Writer(path := tmp_path / "audit.jsonl"), False

    def listener(records):
        if has_written or not is_down:
            own.write(records)
        if is_down:
            raise OSError("the collector is away")

    router = work(router_of(audit=listener), "first")
    is_down = True
    assert one(work(router, "second"), "kept").model
    with pytest.raises(OSError, match="away"):
        router.close()
    is_down = False
    work(router, "third")
    assert (verified(path).certificates, restores(path)) == (10, [])
    assert caplog.text.count("the audit listener failed") == 1


def test_a_listener_that_stays_down_stops_routing_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr(outbox, "MAX_HELD", 50)
    taken, is_down = [], True
    router = router_of(audit=lambda records: 1 / 0 if records and is_down else taken.extend(records))
    with pytest.raises(ZeroDivisionError):
        Traffic(router).run(100)
    is_down = False
    assert not one(router, "r60").repeat
    assert [r.request_id for r in taken if isinstance(r, Certificate)] == [f"r{n}" for n in range(61)]


@pytest.mark.parametrize("name", ["log", "log.zst"])
def test_a_full_disk_leaves_no_part_of_a_record(tmp_path, monkeypatch, name):
    class Disk(io.FileIO):
        room = 10**9

        def write(self, data):
            if not Disk.room:
                raise OSError(errno.ENOSPC, "No space left on device")
            Disk.room -= (written := super().write(data[: Disk.room]))
            return written

    monkeypatch.setattr(log_file, "FileIO", Disk)
    router = work(router_of(audit=Writer(path := tmp_path / name).write), "first")
    Disk.room = 100
    work(router, "second")
    assert verified(path).certificates == 3
    Disk.room = 10**9
    router.close()
    assert verified(path).certificates == 6


@pytest.mark.parametrize("name", ["log.jsonl", "log.zst"])
@pytest.mark.parametrize("how", ["renamed", "copied and deleted", "copied and emptied"])
def test_a_log_that_is_rotated_while_it_is_open_loses_nothing(tmp_path, name, how):
    path, old = tmp_path / name, tmp_path / f"old-{name}"
    router = work(router_of(audit=Writer(path).write), "first")
    if how == "renamed":
        path.rename(old)
    else:
        shutil.copy(path, old)
        path.unlink() if how == "copied and deleted" else os.truncate(path, 0)
    work(router, "second", 2)
    assert (verified(old).certificates, verified(path).certificates) == (3, 2)
    assert verified(path).first_seq == verified(old).last_seq + 1


def test_a_writer_that_got_past_the_lock_by_a_hard_link_is_not_written_over(tmp_path):
    first = work(router_of(audit=Writer(path := tmp_path / "log").write), "first")
    os.link(path, tmp_path / "link")
    work(router_of(audit=Writer(tmp_path / "link").write), "second")
    with pytest.raises(InvalidInput, match="another process has written"):
        work(first, "third")
    assert verified(path).certificates == 6


def test_a_zstd_log_of_small_and_large_writes_is_standard_and_keeps_whole_writes_wherever_it_is_torn(tmp_path):
    path, sizes, total = tmp_path / "log.zst", {0: 0}, 0
    with Writer(path) as own:
        router = router_of(audit=own.write)
        for n, count in enumerate([1, 2, 300, 1, 300, 300, 1]):
            router.route({"id": f"{n} {i}", "prompt": "x"} for i in range(count))
            sizes[path.stat().st_size] = total = total + count
    whole = path.read_bytes()
    with zstandard.open(path) as file:
        assert file.read() == b"".join(data for _, data in log.from_file(path))
    for cut in {
        *range(0, len(whole), len(whole) // 9),
        *(size + by for size in list(sizes)[1:4] for by in range(-1, 48, 4)),
    }:
        path.write_bytes(whole[:cut])
        with Writer(path) as own:
            one(router_of(audit=own.write), "after")
        kept = sum(isinstance(record, Certificate) for record in audit.read(path))
        assert kept == 1 + max(count for size, count in sizes.items() if size <= cut)


def test_a_live_zstd_log_is_read_to_its_last_record_whatever_its_size(tmp_path):
    router = router_of(audit=Writer(path := tmp_path / "log.zst").write)
    for count in range(1, 60):
        one(router, str(count))
        assert sum(isinstance(record, Certificate) for record in audit.read(path)) == count


def test_a_router_whose_log_was_taken_over_stops_and_does_no_damage(tmp_path):
    old = work(router_of(audit=Writer(path := tmp_path / "log").write), "first")
    work(router_of(audit=Writer(path).write), "second")
    with pytest.raises(InvalidInput, match="taken over"):
        work(old, "third")
    assert verified(path).certificates == 6


def test_records_that_do_not_continue_a_log_are_refused_unless_it_is_started_afresh(tmp_path):
    work(router_of(audit=Writer(path := tmp_path / "log").write), "first")
    records = list(audit.read(path))
    with pytest.raises(InvalidInput, match="append=False"):
        Writer(path).write(records[:2])
    Writer(path, append=False).write(records[:2])
    assert verified(path).last_seq == 1


def test_a_pipe_is_written_as_it_is(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.jsonl")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader, Writer(pipe) as own:
        one(router_of(audit=own.write))
        assert reader.read().count(b"\n") == 2
    assert list(tmp_path.iterdir()) == [pipe]


def test_every_command_takes_a_data_folder(tmp_path, cli):
    one(work(router_of(audit=Writer(tmp_path / "audit.msgpack").write), "first"), "r")
    for command in "verify", "explain r", "pool", "report", "tail", "export --out copy.jsonl.gz":
        assert cli("audit", *command.split(), tmp_path)[0] == 0
    assert list(audit.read(tmp_path)) == list(audit.read(tmp_path / "copy.jsonl.gz"))
    assert cli("audit", "export", tmp_path, "--out", "audit.msgpack")[0] == 2
