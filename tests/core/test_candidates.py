import copy
import pickle

import msgspec

from signalbox import Certificate
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox_schemas.codec import decode, encode, encode_json
from signalbox_schemas.events import Request
from tests.worlds import manifest_of


def test_a_view_reads_compares_copies_and_encodes_as_the_real_type():
    shard = Shard(blank_state(manifest_of("abc")))
    shard.feed([Request(id="1", prompt="x", ts=0.0), Request(id="2", prompt="y", allowed_models=("a",), ts=0.0)])
    output = shard.drain()
    for certificate, data in zip(output.answers, output.encoded[1:], strict=True):
        real = decode(data, Certificate)
        assert encode(real) == data == encode(certificate)
        assert real == certificate == copy.deepcopy(certificate) == pickle.loads(pickle.dumps(certificate))
        for shown in encode_json, msgspec.to_builtins, repr:
            assert shown(real) == shown(certificate)
