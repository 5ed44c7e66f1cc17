"""Replacing a file in one step."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path


def is_stream(path: Path) -> bool:
    """Whether it is a pipe or a device, which can be written but not claimed, cut or replaced."""
    return path.exists() and not path.is_file()


def replace_file(path: str | Path, data: bytes) -> None:
    """The old file stays whole until the new one is on disk. It keeps its mode and owner, and a link stays a link."""
    if is_stream(Path(path)):  # Renaming over a device such as /dev/null would destroy it.
        Path(path).write_bytes(data)
        return
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".signalbox-") as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_owner(target, draft)
            shutil.copymode(target, draft)
        draft.replace(target)


def _copy_owner(source: Path, target: Path) -> None:
    """Only root may give a file away, and others may set only a group that they are in."""
    if hasattr(os, "chown"):
        old = source.stat()
        with suppress(OSError):
            os.chown(target, -1, old.st_gid)
            os.chown(target, old.st_uid, -1)
