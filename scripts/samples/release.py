"""A checkout of the release that wrote format version 1, to run beside today's code."""

import os
import subprocess
from pathlib import Path

from scripts.harness import ROOT

COMMIT = "c783ac2"


def checked_out(folder: Path) -> dict[str, str]:
    """Unpack it from the repository's history, and return the environment under which Python imports it."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=True).stdout
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in ("", "schemas", "state", "worker"))}
