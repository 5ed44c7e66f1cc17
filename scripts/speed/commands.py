"""Whole commands, each in a process of its own: seconds and peak memory."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scripts.speed.workload import Workload

MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def timed(*arguments: str | Path) -> tuple[float, float]:
    """A small process stands between, as a child's peak memory otherwise starts from this process's own."""
    started = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-S", "-c", MEASURE, sys.executable, "-m", "signalbox", *map(str, arguments)]
    )
    return time.perf_counter() - started, int(peak) / 1024


def commands(history: Path | None) -> Iterator[list[str]]:
    def row(name: str, *arguments: str | Path, events: int = 0) -> list[str]:
        seconds, megabytes = (
            timed(*arguments)
            if events or "fit" in arguments or "evaluate" in arguments
            else min(timed(*arguments) for _ in range(3))
        )
        return [name, f"{seconds:.2f}", f"{1e6 * seconds / events:.1f}" if events else "", f"{megabytes:.0f}"]

    load = Workload(history=history)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest, state, rows, events, log = (
            folder / name for name in ("m.toml", "state", "history.jsonl", "events.jsonl", "log")
        )
        manifest.write_text(load.manifest.text)
        with rows.open("w") as file:
            file.writelines(json.dumps(each) + "\n" for each in load.history(100_000))
        yield row("`--help`", "--help")
        yield row("`fit`, 100,000 rows", "fit", rows, "--manifest", manifest, "--out", state)
        yield row("`route`, with that state", "route", load.prompts[0], "--manifest", manifest, "--state", state)
        if history:
            yield row(
                f"`evaluate --html`, {history.name.partition('.')[0]}",
                "evaluate",
                history,
                "--html",
                folder / "page.html",
            )
        for count in 250_000, 1_000_000:
            with events.open("w") as file:
                for i in range(count // 2):
                    request = load.requests(1)[0]
                    signal = load.signal(request["id"], f"model-{i % 10}")
                    file.write(
                        f"{json.dumps({'type': 'request'} | request)}\n{json.dumps({'type': 'signal'} | signal)}\n"
                    )
            yield row(
                f"`replay`, {count:,} events",
                "replay",
                events,
                "--manifest",
                manifest,
                "--state",
                state,
                "--audit",
                log,
                events=count,
            )
            yield row("`audit verify` of its log", "audit", "verify", log, events=count)
