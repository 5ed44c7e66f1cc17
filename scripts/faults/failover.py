"""A Redis behind one address that can fail over, as a managed service's does."""

from contextlib import ExitStack
from itertools import count
from pathlib import Path

from redis import Redis

from scripts import stack
from scripts.harness import eventually
from scripts.relay import Relay


class ManagedRedis:
    """Its servers end with `scope`."""

    def __init__(self, folder: Path, scope: ExitStack) -> None:
        self._folders, self._scope = (folder / f"redis-{number}" for number in count()), scope
        self._demoted: stack.Server | None = None
        self._primary = self._new_server()
        self._address = scope.enter_context(Relay(self._primary.port))
        self.url = f"redis://127.0.0.1:{self._address.port}"

    def start(self) -> None:
        self._primary.start()

    def stop(self) -> None:
        self._primary.stop()

    def fail_over(self) -> None:
        """A replica takes over, without the last writes. Open connections stay on the old node, now read-only."""
        if self._demoted is not None:
            self._demoted.stop()
        successor = self._new_server()
        with Redis("127.0.0.1", self._primary.port) as old, Redis("127.0.0.1", successor.port) as new:
            old.config_set("repl-diskless-sync-delay", 0)
            new.replicaof("127.0.0.1", self._primary.port)
            eventually(lambda: new.info("replication")["master_link_status"] == "up", what="the replica")
            new.replicaof("NO", "ONE")
            old.replicaof("127.0.0.1", successor.port)
        self._demoted, self._primary, self._address.target = self._primary, successor, successor.port

    def _new_server(self) -> stack.Server:
        return self._scope.enter_context(stack.redis(next(self._folders)))
