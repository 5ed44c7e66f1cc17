"""The data folder, restarts and reloads."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from scripts.harness import eventually
from signalbox import Router, audit
from signalbox.audit.log_file import LogFile
from signalbox.gateway.deciding import folder as folders
from signalbox.gateway.deciding.folder import Folder
from signalbox.gateway.deciding.journal import Journal, restore
from signalbox_schemas.errors import InvalidInput
from signalbox_schemas.events import Request, Signal
from signalbox_schemas.manifest import Manifest
from signalbox_schemas.records import Anchor, Certificate, PolicyChange
from signalbox_state.packing import pack
from signalbox_state.snapshot import Snapshot
from tests.gateway import provider as up
from tests.gateway.running import MANIFEST

PARSED = Manifest.parse(MANIFEST)


class Killed(BaseException):
    pass


def feed(folder, number):
    signal = Signal(id=f"s{number}", request_id=f"r{number}", model="small", quality=1.0, cost_usd=0.5, ts=1.0)
    folder.shard.feed([Request(id=f"r{number}", prompt=f"Train {number}", ts=1.0), signal])
    folder.take()
    folder.commit()


def filled(path, batches):
    folder = Folder(path, PARSED)
    for number in range(batches):
        feed(folder, number)
    return folder


def decided(folder):
    return folder.shard.state.progress.counts.get("requests", 0)


def certified(path):
    return [record.request_id for record in audit.read(path) if isinstance(record, Certificate)]


def assert_log_and_state_agree(cli, folder, path):
    assert certified(path) == [f"r{number}" for number in range(decided(folder))]
    assert not [record for record in audit.read(path) if isinstance(record, Anchor) and record.restored_at is not None]
    folder.close()
    assert cli("audit", "verify", path)[0] == 0


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("file", ["audit.pending", "deltas", "the log"])
def test_log_and_state_agree_after_a_kill_in_any_write(cli, tmp_path, monkeypatch, file, share):
    path = tmp_path / "data"
    folder, write_at = filled(path, 3), folders.write_at

    def dies_writing(target, data, offset):
        if not str(target.name).endswith(file):
            return write_at(target, data, offset)
        write_at(target, data[: int(len(data) * share)], offset)
        raise Killed

    def dies_appending(log, records, _seals):
        data = log._compressed(records)
        log._write(data[: int(len(data) * share)])
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(folders, "write_at", dies_writing)
        patch.setattr("signalbox.gateway.deciding.journal.write_at", dies_writing)
        patch.setattr(LogFile, "append", dies_appending)
        with pytest.raises(Killed):
            feed(folder, 3)
    reopened = Folder(path, PARSED)
    is_committed = file == "the log" or (file, share) == ("deltas", 1.0)
    assert decided(reopened) == 3 + is_committed
    assert_log_and_state_agree(cli, reopened, path)


@pytest.mark.parametrize("is_written", [True, False])
def test_the_state_is_restored_exactly_whether_or_not_a_snapshot_got_written(tmp_path, monkeypatch, is_written):
    monkeypatch.setattr("signalbox.gateway.deciding.journal.MIN_DELTA_BYTES", 150_000)
    folder = Folder(tmp_path, PARSED)
    if not is_written:
        monkeypatch.setattr(Journal, "_fold", lambda *_: None)
    for number in range(100):
        feed(folder, number)
    folder.close()
    [snapshot] = (tmp_path / "journal").glob("*.snapshot")
    assert (snapshot.stem != "1", len(list(snapshot.parent.iterdir())) == 2) == (is_written, is_written)
    restored = restore(tmp_path / "journal").state
    assert pack(Snapshot.of([restored])) == pack(Snapshot.of([folder.shard.state]))


def test_a_damaged_journal_is_refused_and_not_taken_for_a_shorter_one(tmp_path):
    filled(tmp_path, 5).close()
    [deltas] = (tmp_path / "journal").glob("*.deltas")
    data = bytearray(deltas.read_bytes())
    data[50] ^= 1
    deltas.write_bytes(data)
    with pytest.raises(InvalidInput, match="cannot be restored"):
        Folder(tmp_path, PARSED)


def test_a_log_that_was_moved_away_is_begun_again_from_the_state(cli, tmp_path):
    filled(tmp_path / "data", 3).close()
    (tmp_path / "data/audit.msgpack.zst").rename(tmp_path / "old.msgpack.zst")
    folder = Folder(tmp_path / "data", PARSED)
    feed(folder, 3)
    folder.close()
    assert (certified(tmp_path / "data"), cli("audit", "verify", tmp_path / "data")[0]) == (["r3"], 0)


def test_a_state_file_is_installed_once_and_again_only_when_it_changes(tmp_path):
    def fit(quality):
        rows = [{"prompt": f"Train {n}", "outcomes": {"small": {"quality": quality}}} for n in range(40)]
        Router.from_manifest(PARSED).fit(rows).save(tmp_path / "router.state")

    def priors_after_a_start():
        folder = Folder(tmp_path / "data", PARSED, tmp_path / "router.state")
        feed(folder, decided(folder))
        folder.close()
        return [record.prior for record in audit.read(tmp_path / "data") if isinstance(record, PolicyChange)]

    fit(1.0)
    assert priors_after_a_start() == priors_after_a_start() == []
    fit(0.0)
    assert len(priors_after_a_start()) == len(priors_after_a_start()) == 1
    assert len(certified(tmp_path / "data")) == 4


def test_spend_survives_kill_9_and_the_sealed_log_goes_on(serve, cli, tmp_path):
    cli("audit", "keygen", tmp_path / "signing.key")
    gateway = serve("--signing-key", tmp_path / "signing.key", manifest="budget.cap_usd = 0.01\n" + MANIFEST)
    gateway.ask(model="large", max_tokens=10)  # The provider counts 1,000 tokens, at $30 a million.
    gateway.kill()
    gateway.start()
    with pytest.raises(openai.RateLimitError):
        gateway.ask()
    assert cli("audit", "verify", gateway.data, "--key", tmp_path / "signing.key.pub")[0] == 0


def test_a_second_process_on_the_folder_is_refused(gateway):
    second = gateway.launch()
    assert (second.wait(60), "is in use by another process" in second.log.read_text()) == (2, True)
    assert gateway.ask().text == up.TEXT


def test_a_changed_manifest_is_taken_up_without_dropping_a_request(serve, provider, cli):
    gateway, may_answer = serve(), []

    async def waits(call):
        await asyncio.to_thread(eventually, lambda: may_answer)
        return await up.answers(call)

    provider.will(waits)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(gateway.ask)
        eventually(lambda: provider.calls)
        gateway.manifest.write_text("[models.half")
        eventually(lambda: gateway.metric("reloads_total", result="refused"))
        gateway.manifest.write_text(MANIFEST.replace("models.small", "models.tiny"))
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: gateway.metric("reloads_total", result="applied"))
        may_answer.append(True)
        assert (asking.result().model, gateway.ask().model) == ("small", "tiny")
    gateway.kill()
    gateway.start()
    assert [each.model for each in gateway.signals()] == ["small", "tiny"]
    assert cli("audit", "verify", gateway.data)[0] == 0
