import json

import pytest

from signalbox.history import Layout, read_history


@pytest.fixture
def read(tmp_path):
    """Reads CSV text, or a list of records as JSON Lines."""

    def read(content, warn=lambda _: None, **layout):
        is_csv = isinstance(content, str)
        path = tmp_path / ("h.csv" if is_csv else "h.jsonl")
        path.write_text(content if is_csv else "\n".join(map(json.dumps, content)), "utf-8")
        return read_history(path, Layout(**layout), warn)

    return read
