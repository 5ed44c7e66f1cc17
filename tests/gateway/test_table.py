import asyncio
import errno

from signalbox.gateway.memory.table import ENTRY_BYTES, KEY_BYTES, FileTable


def test_a_full_disk_does_not_fail_the_request_whose_model_was_to_be_remembered(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.pwrite", full)
    with (tmp_path / "table").open("w+b") as file:
        table = FileTable(file)
        asyncio.run(table.put([b"x" * ENTRY_BYTES]))
        assert asyncio.run(table.get([b"x" * KEY_BYTES])) == [None]
