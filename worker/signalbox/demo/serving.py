"""The real gateway, in front of the simulated providers."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path

from signalbox.demo import upstream
from signalbox.demo.streams import MANIFEST, STATE
from signalbox.gateway import server
from signalbox.gateway.reloading import Sources

DATA = "data"
PROMPT = "Fix this function: def run(x): return parse(json)"


async def serve(folder: Path, port: int, say: Callable[[str], None]) -> None:
    """Serve the manifest and the state in `folder` until SIGINT or SIGTERM, and `say` what to try."""
    async with upstream.running() as base_url:
        sources = Sources(manifest=folder / MANIFEST, upstreams=base_url)
        options = server.Options(sources=sources, data=folder / DATA, state=folder / STATE, port=port)
        await server.serve(options, on_ready=lambda url: say(_invitation(url, options.data)))


def _invitation(url: str, data: Path) -> str:
    body = json.dumps({"model": "auto", "messages": [{"role": "user", "content": PROMPT}]})
    curl = shlex.join(["curl", "-i", f"{url}/v1/chat/completions", "-H", "content-type: application/json", "-d", body])
    return (
        f"The gateway is serving four simulated providers. Try this in another terminal:\n\n{curl}\n\n"
        "The header x-signalbox-model says who answered. A proof, a translation or small talk may go to another.\n"
        f"The report is at {url}/report, and the audit log is in {data}. Press Ctrl-C to stop."
    )
