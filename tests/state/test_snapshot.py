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


def test_a_save_keeps_the_mode_and_goes_through_a_link(tmp_path):
    real, link = tmp_path / "volume" / "router.state", tmp_path / "router.state"
    real.parent.mkdir()
    link.symlink_to(real)
    router_of().save(link)
    real.chmod(0o600)
    router_of(["c"]).save(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777, Router.load(real).manifest.names) == (True, 0o600, ("c",))
