"""Attachments: which capability each needs, and what it counts as. The length of its base64 says nothing of either."""

import binascii
from typing import Any

TOKENS = {
    "vision": (1000.0, 1600.0),
    "audio": (1000.0, 2000.0),
    "pdf": (3000.0, 5000.0),
    "video": (5000.0, 8000.0),
}
"""The estimate and the bound: a screenshot, and about half a minute of sound, two pages, and 20 s of film."""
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


def text_of(attachment: dict[Any, Any]) -> Any:
    """The text or the parts in an attachment of the kind TEXT, or None if they are kept elsewhere."""
    if plain := attachment.get("text") or attachment.get("content"):
        return plain
    data = attachment.get("data") or attachment.get("bytes") or attachment.get("file_data")
    if isinstance(data, str) and attachment.get("type") != "text":
        try:
            data = binascii.a2b_base64(data.rpartition(";base64,")[2].replace("-", "+").replace("_", "/"))
        except ValueError:  # It was not base64 after all.
            return data
    return data.decode(errors="replace") if isinstance(data, bytes) else data
