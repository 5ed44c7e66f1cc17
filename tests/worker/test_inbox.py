from types import SimpleNamespace

import pytest

from signalbox.kafka.settings import Settings
from signalbox.worker.driver import Fetched
from signalbox.worker.inbox import Inbox
from signalbox_state.journal import Position


class Feed:
    def __init__(self):
        self.asked, self.handed_out = [], -1

    def start(self, topic, partition, offset):
        self.asked.append(offset)

    def cursor(self, topic, partition):
        return self.handed_out if topic == "n.requests" else -1


def fetched(after, *offsets):
    return Fetched(
        "n.requests", 0, after, [SimpleNamespace(offset=offset, serialized_value_size=1) for offset in offsets], 99
    )


@pytest.fixture
def opened():
    inbox = Inbox(Settings(signalbox_namespace="n"), feed := Feed(), 0)
    inbox.open(Position(requests=10), lambda id: False)
    feed.asked.clear()
    return inbox, feed


def test_a_batch_after_a_dropped_one_is_refused_and_an_overlap_is_trimmed(opened):
    inbox, feed = opened
    for batch in fetched(10, 10, 12), fetched(20, 20), fetched(10, 10, 12, 15):
        inbox.put(batch)
    requests, _, position = inbox.take(Position())
    assert ([record.offset for record in requests], position.requests, feed.asked) == ([10, 12, 15], 16, [13])


def test_a_last_batch_that_was_dropped_is_asked_for_again(opened):
    inbox, feed = opened
    feed.handed_out = 30
    inbox.chase()
    assert feed.asked == []
    inbox.chase()
    assert feed.asked == [10]
