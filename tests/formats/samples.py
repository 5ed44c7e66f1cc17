"""What version 1 stored. `scripts/samples` made most of it, and `facts.json` is what that release said of it."""

import json
import lzma
from pathlib import Path

V1 = Path(__file__).parent / "v1"
FACTS = json.loads((V1 / "facts.json").read_text())


def unpacked(name, folder):
    (folder / name).write_bytes(lzma.decompress((V1 / f"{name}.xz").read_bytes()))
    return folder / name
