import random
from contextlib import closing

from signalbox.kafka import writing


def noise(size):
    """Bytes that are no event, and that no codec can shrink."""
    return b"\xc1" + random.Random(0).randbytes(size - 1)


def send(space, name, *values, partition=None, **options):
    with closing(writing.producer(space.settings, **options)) as producer:
        for sent in [producer.send(space.settings.topic(name), value, partition=partition) for value in values]:
            sent.get(30)
