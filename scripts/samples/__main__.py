"""Write the samples to a new folder: python -m scripts.samples OUT

Those in tests/formats/v1 were made in this way. They must never be replaced, because they stand for users' files.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts import stack
from scripts.samples.release import checked_out

if __name__ == "__main__":
    (out := Path(sys.argv[1]).resolve()).mkdir()
    with tempfile.TemporaryDirectory() as scratch, stack.running() as services:
        environment = os.environ | services.environment | checked_out(Path(scratch, "release"))
        subprocess.run(
            [sys.executable, Path(__file__).with_name("v1.py"), out], cwd=scratch, env=environment, check=True
        )
