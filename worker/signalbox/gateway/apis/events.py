"""Server-sent events, cut at their boundaries and never decoded as text, so any chunking leaves them intact."""

import re

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_EVENT = re.compile(rb".*?(?:%b)" % b"|".join(_BLANK_LINES), re.DOTALL)
_NAMED_ERROR = re.compile(rb"(?:^|[\r\n])event: ?error[\r\n]")


class Framer:
    r"""Takes bytes as they come, and gives them back unchanged once they make whole events.

    >>> framer = Framer()
    >>> framer.feed(b"data: a\r\n\r\ndata"), framer.feed(b": b\n"), framer.feed(b"\n")
    (b'data: a\r\n\r\n', b'', b'data: b\n\n')
    """

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, data: bytes) -> bytes:
        unfinished = self.unfinished
        if not unfinished and data.endswith(b"\n\n"):
            return data
        # Only the new bytes are searched, or one long event would take time by the square of its size.
        start = max(len(unfinished) - 2, 0)
        unfinished += data
        found = [place + len(blank) for blank in _BLANK_LINES if (place := unfinished.rfind(blank, start)) >= 0]
        end = max(found, default=0)
        whole = bytes(unfinished[:end])
        del unfinished[:end]
        return whole


def split(events: bytes) -> list[bytes]:
    """Each event in what a `Framer` gave, with its blank line."""
    return _EVENT.findall(events)


def has_error(events: bytes) -> bool:
    """Whether one of them is named `error`, whatever its data says."""
    return b"error" in events and _NAMED_ERROR.search(events) is not None


def data_of(event: bytes) -> bytes:
    r"""
    >>> data_of(b'event: x\r\n: a comment\r\ndata:{"a":\r\ndata: 1}\r\n\r\n')
    b'{"a":\n1}'
    """
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))
