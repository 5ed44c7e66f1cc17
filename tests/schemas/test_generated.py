import json

import jsonschema
import pytest

from scripts import write_schemas
from signalbox.core.blank import blank_state
from signalbox.core.shard import Shard
from signalbox.demo.providers import simulate
from signalbox_schemas.codec import encode_json
from tests.worlds import mixed_events


def validator(name):
    return jsonschema.Draft202012Validator(json.loads((write_schemas.FOLDER / f"{name}.schema.json").read_text()))


def test_the_files_are_up_to_date():
    stale = [
        path.name for path, text in write_schemas.files().items() if json.loads(path.read_text()) != json.loads(text)
    ]
    assert not stale, "run: python -m scripts.write_schemas"


def test_real_events_and_records_fit_their_schemas():
    shard, events = Shard(blank_state(simulate(1).manifest)), mixed_events(12)
    shard.feed(events)
    output = shard.drain()
    samples = {
        "audit": output.records,
        "decision": [output.answers[0].decision()],
        "request": events[:1],
        "signal": events[-1:],
    }
    for name, items in samples.items():
        for item in items:
            validator(name).validate(json.loads(encode_json(item)))
    validator("request").validate({"id": "r", "prompt": "x"})
    with pytest.raises(jsonschema.ValidationError):
        validator("request").validate({"id": "r", "prompt": "x", "regoin": "eu"})
