"""A gateway whose callers always have streams open, so that killing it cuts some, and the check of its log."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx

from scripts import stack
from scripts.harness import Namespace, WorkerProcess, eventually
from signalbox import audit
from signalbox_schemas.records import Certificate, Observation

CALLERS = 3
STREAM = {"model": "auto", "messages": [{"role": "user", "content": "Hello"}], "stream": True, "max_tokens": 40}


class StreamingGateway:
    """It keeps a data folder, or with `is_replica` decides through a worker of its own namespace."""

    def __init__(self, space: Namespace, upstream: str, key: Path, *, is_replica: bool) -> None:
        self._space, self._key, self._is_replica = space, key, is_replica
        self._data, port = space.folder / "data", stack.free_port()
        place = ["--kafka"] if is_replica else ["--data", self._data, "--signing-key", key]
        self._arguments = ["--upstream", upstream, "--port", str(port), *place]
        self._url = f"http://127.0.0.1:{port}/v1/chat/completions"
        self._begun, self._ended, self._done = set[str](), set[str](), threading.Event()
        if is_replica:
            space.start("--signing-key", key).ready()
        self._process = self._start()
        self._callers = [threading.Thread(target=self._call, daemon=True) for _ in range(CALLERS)]
        for caller in self._callers:
            caller.start()

    def kill_mid_stream(self) -> None:
        before = len(self._ended)
        eventually(lambda: len(self._ended) > before, what="a stream to end")
        before = len(self._begun)
        eventually(lambda: len(self._begun) > before, what="a stream to begin")
        self._process.kill()
        self._process.wait()
        self._process = self._start()

    def violations(self) -> Iterator[str]:
        """This stops the gateway. A replica's signals wait in memory, so a kill may lose some, but repeats none."""
        self._done.set()
        for caller in self._callers:
            caller.join()
        for process in reversed(self._space.workers):
            process.terminate()
            process.wait(60)
        records = list(audit.read_kafka(self._space.settings) if self._is_replica else audit.read(self._data))
        decided = Counter(record.request_id for record in records if isinstance(record, Certificate))
        billed = Counter(
            record.signal.request_id
            for record in records
            if isinstance(record, Observation) and record.charge and record.charge.billed_usd
        )
        faults = {"decided twice": _repeated(decided), "billed twice": _repeated(billed)}
        if not self._is_replica:
            faults |= {"begun with no certificate": self._begun - decided.keys()}
            faults |= {"ended with no bill": self._ended - billed.keys()}
        yield from (f"{len(ids)} streams {fault}, such as {min(ids)}" for fault, ids in faults.items() if ids)
        if not billed:
            yield f"the gateway in {self._space.folder} billed nothing"
        log = "--kafka" if self._is_replica else self._data
        if (result := self._space.run("audit", "verify", log, "--key", f"{self._key}.pub")).returncode:
            yield f"the gateway's log: {(result.stdout + result.stderr)[-500:]}"

    def _start(self) -> WorkerProcess:
        process = self._space.start(*self._arguments, command="serve")
        eventually(lambda: process.events("listening"), what=f"the gateway: see {process.log}")
        return process

    def _call(self) -> None:
        with httpx.Client(timeout=60, trust_env=False) as http:
            while not self._done.is_set():
                with suppress(httpx.HTTPError), http.stream("POST", self._url, json=STREAM) as reply:
                    self._begun.add(request_id := reply.raise_for_status().headers["x-signalbox-request-id"])
                    if "data: [DONE]" in reply.iter_lines():
                        self._ended.add(request_id)
                time.sleep(0.05)


def _repeated(counts: Counter[str]) -> set[str]:
    return {request_id for request_id, count in counts.items() if count > 1}
