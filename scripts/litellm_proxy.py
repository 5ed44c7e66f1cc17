"""A real LiteLLM proxy, for the plug-in's tests and the benchmark.

LiteLLM is no dependency of Signalbox, so the two are installed side by side in a virtual environment of their own.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from scripts.harness import ROOT
from scripts.stack import CACHE

VERSION = "1.108.36"
_TABLES = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"
ENVIRONMENT = {f"LITELLM_LOCAL_{table}": "True" for table in _TABLES} | {"PYTHONDONTWRITEBYTECODE": ""}
"""Without these, LiteLLM would fetch its price list and other tables, and might be compiled anew at each start."""


def command(config: dict[str, Any], folder: Path, port: int) -> list[str]:
    """The command that serves `config` on a loopback port. Run it with the variables in `ENVIRONMENT`."""
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    programs = _installed()
    # The script's first line names the path that it was installed under, which is gone if the checkout has moved.
    litellm = [str(programs / "python"), str(programs / "litellm")]
    return [*litellm, "--config", str(path), "--host", "127.0.0.1", "--port", str(port)]


def _installed() -> Path:
    venv = CACHE / f"litellm-{VERSION}"
    stamp, project = venv / "installed", f"{ROOT}\n{(ROOT / 'pyproject.toml').read_text()}"
    if not (stamp.exists() and stamp.read_text() == project):
        print("Installing LiteLLM ...", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/python", "-m", "pip", "install", "--quiet", "uv"], check=True)
        wanted = [f"litellm[proxy]=={VERSION}", "--editable", str(ROOT)]
        subprocess.run([venv / "bin/uv", "pip", "install", "--quiet", "--python", venv, *wanted], check=True)
        stamp.write_text(project)
    return venv / "bin"
