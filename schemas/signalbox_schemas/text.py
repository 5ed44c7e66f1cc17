"""Text files as people save them: in UTF-8 or UTF-16, with or without a byte order mark, and with any line ends."""

import io
import json
from pathlib import Path

from signalbox_schemas.errors import InvalidInput


def as_text(data: bytes, encoding: str | None = None) -> str:
    """A legacy encoding is never guessed, because a wrong guess would change names unnoticed.

    >>> as_text("é\\r\\n".encode("utf-16")), as_text(b"\\xe9", "cp1252")
    ('é\\n', 'é')
    """
    encoding = encoding or json.detect_encoding(data)
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise InvalidInput(f"{encoding!r} is not the name of an encoding") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InvalidInput(f"line {line} is not {encoding} text: save the file as UTF-8") from None


def read_text(path: str | Path) -> str:
    return as_text(Path(path).read_bytes())
