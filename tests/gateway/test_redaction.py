import json
from urllib.parse import quote

import pytest

from signalbox.gateway.calls import redaction

KEY = "sk-a+b/c0123=="


@pytest.mark.parametrize(
    "spelling",
    [
        KEY,
        quote(KEY),
        KEY.replace("/", r"\/"),
        KEY.replace("+", r"\u002B"),
        KEY.replace("=", r"\u003d"),
        KEY.replace("/", "&#x2F;"),
        json.dumps(KEY.replace("/", r"\/").replace("=", r"\u003d"))[1:-1],
    ],
)
def test_a_key_is_found_however_the_upstream_escapes_it(spelling):
    assert redaction.from_error(f"Bad key {spelling}.".encode(), [KEY]) == b"Bad key [redacted]."
