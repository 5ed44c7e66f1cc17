"""Real worker processes in a namespace of their own, for the tests, the fault suite and the benchmarks."""

import json
import os
import secrets
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from signalbox.kafka import reading, topics
from signalbox.kafka.settings import Settings, Topic

T = TypeVar("T")
ROOT = Path(__file__).resolve().parent.parent


def eventually(check: Callable[[], T], timeout_s: float = 60, what: str = "") -> T:
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {timeout_s:g} s waiting for {what or check}")
        time.sleep(0.05)
    return result


class WorkerProcess(subprocess.Popen[bytes]):
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.log = log
        with log.open("wb") as output:
            super().__init__(command, env=environment, cwd=ROOT, stdout=output, stderr=output)

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = [
            json.loads(line)
            for line in self.log.read_text().splitlines(True)
            if line.startswith("{") and line.endswith("\n")
        ]
        return [line for line in lines if name in line["event"]]

    def get(self, path: str) -> tuple[int, str]:
        port = eventually(lambda: self.events("starting"), what=f"a line in {self.log}")[0]["http_port"]
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}{path}", timeout=10
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""

    def metric(self, name: str) -> float:
        """Summed over its labels."""
        lines = self.get("/metrics")[1].splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))

    def wait_until_frozen(self) -> None:
        eventually(lambda: os.waitpid(self.pid, os.WUNTRACED | os.WNOHANG)[0], what="the worker to freeze")

    def ready(self) -> Self:
        eventually(lambda: self.poll() is not None or self.get("/readyz")[0] == 200, what="/readyz")
        if self.poll() is not None:
            raise RuntimeError(f"the worker exited:\n{self.log.read_text()[-3000:]}")
        return self


class Namespace:
    """Its workers are killed on the way out."""

    def __init__(
        self, environment: Mapping[str, str], folder: Path, manifest: str, shards: int | None = 3, lanes: int = 4
    ) -> None:
        name = f"test-{secrets.token_hex(4)}"
        own = {**environment, "SIGNALBOX_NAMESPACE": name, "SIGNALBOX_HTTP_PORT": "0"}
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("KAFKA_", "SIGNALBOX_"))} | own
        self.settings = Settings.model_validate({key.lower(): value for key, value in own.items()})
        self.folder, self.shards, self.workers = folder / name, shards, list[WorkerProcess]()
        self.folder.mkdir()
        self.manifest = self.folder / "signalbox.toml"
        self.manifest.write_text(manifest)
        if shards:
            topics.create(self.settings, shards, lanes=lanes)

    def start(
        self, *arguments: str | Path, module: str = "signalbox", command: str = "worker", **environment: str
    ) -> WorkerProcess:
        line = [sys.executable, "-m", module, command, "--manifest", str(self.manifest), *map(str, arguments)]
        log = self.folder / f"{command}-{len(self.workers)}.log"
        self.workers.append(WorkerProcess(line, self.environment | environment, log))
        return self.workers[-1]

    def run(self, *arguments: str | Path, **environment: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "signalbox", *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment | environment, capture_output=True, text=True, timeout=600, check=False
        )

    def read(self, name: Topic) -> list[Any]:
        """What a read_committed reader sees."""
        with reading.reader(self.settings, name) as topic:
            return list(topic.everything())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()
