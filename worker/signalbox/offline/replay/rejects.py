"""Invalid events, set aside whole as JSON Lines. They may hold prompt text."""

from pathlib import Path
from typing import Self

from signalbox_schemas.codec import encode_json


class Rejects:
    def __init__(self, path: Path | None) -> None:
        self.count, self.first = 0, ""
        self._file = path.open("wb") if path else None

    def __call__(self, origin: str, line: int, reason: str, data: bytes) -> None:
        self.count += 1
        self.first = self.first or f"{origin}, line {line}: {reason}"
        if self._file:
            try:
                event: dict[str, object] = {"event": data.decode().rstrip("\r\n")}
            except UnicodeDecodeError:
                event = {"event_base64": data}
            self._file.write(encode_json({"origin": origin, "line": line, "reason": reason, **event}) + b"\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()
