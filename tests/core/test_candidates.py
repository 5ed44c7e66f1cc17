import copy

import msgspec
import pytest

from signalbox import Certificate
from signalbox.core.shard import Shard, blank_state
from signalbox_schemas.codec import decode, encode, encode_json
from signalbox_schemas.events import Request
from tests.worlds import manifest_of


@pytest.mark.parametrize("models", [["excluded"], ["a", "b"], [f"m{i}" for i in range(40)]])
def test_the_packed_bytes_and_the_view_are_those_of_the_real_type(models):
    shard = Shard(blank_state(manifest_of(models)))
    shard.feed([Request(id="1", prompt="x", ts=0.0), Request(id="2", prompt="y", allowed_models=("a",), ts=0.0)])
    output = shard.drain()
    for certificate, data in zip(output.answers, output.encoded[1:], strict=True):
        real = decode(data, Certificate)
        assert encode(real) == data == encode(certificate)
        assert real == certificate == copy.deepcopy(certificate)
        assert (encode_json(real), msgspec.to_builtins(real), repr(real)) == (
            encode_json(certificate),
            msgspec.to_builtins(certificate),
            repr(certificate),
        )
