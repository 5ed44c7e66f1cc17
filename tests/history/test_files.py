import gzip
import json

import pytest

from signalbox import InvalidInput, Manifest, files
from signalbox.demo.providers import MANIFEST

EVENTS = [{"type": "request", "id": f"r{i}", "prompt": "Grüße\u2028你好 {["} for i in range(3)]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES.replace("\n", "\r\n \r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace("\n", "\n\ufeff"),
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent=4).replace("\n", "\r\n"),
        "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    ],
)
def test_events_read_alike_however_they_were_saved(tmp_path, text, encoding):
    (tmp_path / "E.JSONL.GZ").write_bytes(gzip.compress(text.encode(encoding)))
    assert [json.loads(data.decode()) for _, data, _ in files.items(tmp_path / "E.JSONL.GZ")] == EVENTS


@pytest.mark.parametrize("bad", [b"[1]", b"{", b'{"id": "caf\xe9"}'])
def test_a_bad_first_line_spoils_only_itself(tmp_path, bad):
    (tmp_path / "e.jsonl").write_bytes(bad + b"\n" + LINES.encode())
    items = list(files.items(tmp_path / "e.jsonl"))
    assert (items[0], len(items)) == ((1, bad + b"\n", "json"), 4)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_manifest_reads_alike_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "m.TOML").write_bytes(f"# Grüße\n{MANIFEST}".replace("\n", line_end).encode(encoding))
    assert Manifest.load(tmp_path / "m.TOML").digest == Manifest.parse(MANIFEST).digest


def test_a_legacy_encoding_is_not_guessed(tmp_path):
    (tmp_path / "m.toml").write_text(f"\n# Grüße\n{MANIFEST}", "cp1252")
    with pytest.raises(InvalidInput, match=r"m.toml: line 2 .* save the file as UTF-8"):
        Manifest.load(tmp_path / "m.toml")
