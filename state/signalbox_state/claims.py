"""One process at a time may write a log or a state file. Reading needs no claim.

A claim is a lock on `.NAME.lock`, beside the file. All who ask within a process share one claim, which ends when the
last of them drops it or the process dies.

A server such as `gunicorn --preload` opens its files and then forks its workers. So a claim that is not yet in use is
let go at a fork, and belongs to whichever process uses it first.
"""

import os
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from signalbox_schemas.errors import InvalidInput

WAIT_S = 0.1
"""A process that is just letting go must not turn the next one away, but a refused request must fail quickly."""
ADVICE = "Give each process a file of its own, or let them share one learner through `signalbox serve` or Kafka"


class InUse(InvalidInput):
    """Another process writes the same file."""


class Claim:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._holder: int | None = None
        self._is_used = False

    @property
    def is_held(self) -> bool:
        return self._holder == os.getpid()

    def take(self) -> None:
        """Raise `InUse` if another process has it."""
        if self.is_held:
            return
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), thread_local=False)
        try:
            lock.acquire(timeout=WAIT_S)
        except Timeout:
            raise InUse(f"{self.path} is in use by another process. {ADVICE}") from None
        self._holder, self._is_used = os.getpid(), False
        self._let_go = weakref.finalize(self, _release, lock, os.getpid())

    def use(self) -> bool:
        """Take it, and keep it through forks. Return whether another process may have had it since the last `take`."""
        was_held = self.is_held
        self.take()
        self._is_used = True
        return not was_held

    def before_fork(self) -> None:
        if self.is_held and not self._is_used:
            self._holder = None
            self._let_go()


_claims = weakref.WeakValueDictionary[Path, Claim]()
_claiming = threading.Lock()


def claim_on(path: str | Path) -> Claim:
    """This process's claim on the file, by whatever link it is named. Raise `InUse` if another process has it."""
    target = Path(path).resolve()
    target.parent.stat()  # The lock would create a misspelt folder.
    with _claiming:
        claim = _claims.setdefault(target, Claim(target))
        claim.take()
    return claim


def _release(lock: BaseFileLock, holder: int) -> None:
    if holder == os.getpid():  # A forked child must not end its parent's claim.
        # It is removed while it is locked. The library sees if it has locked a file that is gone, and tries again.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def _before_fork() -> None:
    for claim in list(_claims.values()):
        claim.before_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
