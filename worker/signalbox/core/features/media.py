"""Attachments: which capability each needs, and what it counts as. Its base64 is never counted as text."""

import binascii
from typing import Any

from signalbox.core.features import pdf

TOKENS = {
    "vision": (1000.0, 1600.0),
    "audio": (1000.0, 2000.0),
    "pdf": (3000.0, 5000.0),
    "video": (5000.0, 8000.0),
}
"""The least estimate and bound: a screenshot, and about half a minute of sound, three pages, and 20 s of film."""
TOKENS_PER_PAGE = (1000.0, 1500.0)
"""Providers count from 258 to 3,000. A higher bound would refuse long documents that most models take."""
TOKENS_PER_AUDIO_BYTE = (0.002, 0.004)
"""32 tokens a second, at 128 and at 64 kbit/s."""
TEXT = "text"
"""The kind of an attachment that any model can read."""

_FORMATS = {
    "vision": "image png jpg jpeg gif webp heic",
    "audio": "audio wav mp3 flac ogg m4a aac",
    "video": "video mp4 mov mkv webm",
    "pdf": "pdf",
    TEXT: "text txt md csv tsv html json xml",
}
_KIND_OF_FORMAT = {name: kind for kind, names in _FORMATS.items() for name in names.split()}
_DESCRIPTIONS = ("mime_type", "mimeType", "media_type", "mediaType", "file_data", "url", "format", "filename")
_ADDRESSES = ("file_url", "file_uri", "fileUri")
_HOLDERS = ("source", "file", "image_url")
_LONGEST_NAME = 200


def flattened(part: dict[Any, Any]) -> dict[Any, Any]:
    """A part with the keys of its source beside its own."""
    for key in _HOLDERS:
        if isinstance(inner := part.get(key), dict):
            part = part | inner
    return part


def kind_of(attachment: dict[Any, Any], presumed: str) -> str:
    """A capability, or TEXT. What a part calls an image or a file may be any kind, so its media type comes first.

    >>> kind_of({"mimeType": "audio/wav"}, "pdf"), kind_of({"file_data": "data:text/csv;base64,YSxi"}, "pdf")
    ('audio', 'text')
    """
    if presumed in ("audio", "video"):  # Formats such as mp4 and webm hold either.
        return presumed
    if attachment.get("type") in ("text", "content"):
        return TEXT
    for key in _DESCRIPTIONS + _ADDRESSES:
        if isinstance(value := attachment.get(key), str) and (kind := _kind_in(value[:_LONGEST_NAME].lower())):
            return presumed if presumed == "vision" and kind == TEXT else kind
    return presumed


def _kind_in(name: str) -> str | None:
    """From a media type, a data URL, a format, or the name of a file."""
    if name.startswith(("https://www.youtube.com/", "https://youtube.com/", "https://youtu.be/")):
        return "video"
    family, _, rest = name.removeprefix("data:").partition(";")[0].partition("/")
    extension = name.partition("?")[0].rpartition(".")[2]
    return _KIND_OF_FORMAT.get(family) or _KIND_OF_FORMAT.get(rest) or _KIND_OF_FORMAT.get(extension)


def tokens(kind: str, attachment: dict[Any, Any]) -> tuple[float, float]:
    """The estimate and the bound. They grow with the pages of a PDF, and the size of a recording, that is inline."""
    least, data = TOKENS[kind], _data_of(attachment)
    if kind == "audio" and isinstance(data, str | bytes):
        amount, each = len(data) * (0.75 if isinstance(data, str) else 1.0), TOKENS_PER_AUDIO_BYTE
    elif kind == "pdf" and isinstance(content := _decoded(data), bytes):
        amount, each = pdf.pages_in(content), TOKENS_PER_PAGE
    else:
        return least
    return max(amount * each[0], least[0]), max(amount * each[1], least[1])


def text_of(attachment: dict[Any, Any]) -> Any:
    """The text or the parts in an attachment of the kind TEXT, or None if they are kept elsewhere."""
    if plain := attachment.get("text") or attachment.get("content"):
        return plain
    data = _data_of(attachment) if attachment.get("type") == "text" else _decoded(_data_of(attachment))
    return data.decode(errors="replace") if isinstance(data, bytes) else data


def _data_of(attachment: dict[Any, Any]) -> Any:
    inner = attachment.get("input_audio")
    holder = inner if isinstance(inner, dict) else attachment
    return holder.get("data") or holder.get("bytes") or holder.get("file_data")


def _decoded(data: Any) -> Any:
    """The bytes of base64 or of a data URL. Anything else is returned as it is."""
    if not isinstance(data, str):
        return data
    header, mark, _ = data[:_LONGEST_NAME].partition(";base64,")
    encoded = data[len(header) + len(mark) :] if mark else data
    try:
        return binascii.a2b_base64(encoded.replace("-", "+").replace("_", "/"))
    except ValueError:
        return data
