import pickle

import pytest

from signalbox import InvalidInput, Router
from tests.worlds import router_of


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-10], "damaged"),
        (lambda data: data[:100] + b"x" + data[101:], "damaged"),
        (lambda data: data[:4] + b"\x09" + data[5:], "format version 9"),
        (lambda data: pickle.dumps(print), "not Signalbox state"),
        (lambda data: b"", "not Signalbox state"),
    ],
)
def test_a_bad_state_file_is_named(tmp_path, damage, cause):
    path = tmp_path / "router.state"
    router_of().save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InvalidInput, match=f"router.state: .*{cause}"):
        Router.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "router.state"
    router_of().save(path)
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        router_of(["c"]).save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
