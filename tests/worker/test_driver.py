"""These fail when an upgrade moves the private parts that `signalbox.worker.driver` relies on."""

import inspect

import aiokafka.producer.sender
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.consumer.subscription_state import Subscription
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread, Consumer


@pytest.mark.parametrize(
    ("owner", "text"),
    [
        (AIOKafkaConsumerThread, "await self._consumer.start()"),
        (AIOKafkaConsumerThread, "async def seek_to_committed"),
        (AIOKafkaConsumerThread, "self._fetch_records,"),
        (Consumer, "def _new_consumer_thread"),
        (Consumer.on_buffer_full, "_buffered_partitions"),
        (Consumer.verify_all_partitions_active, "self.verify_event_path(now, tp)"),
        (Consumer.getmany, "self.highwater(tp)"),
        (Consumer.pause_partitions, "_paused_partitions"),
        (AIOKafkaConsumerThread, "consumer.RebalanceListener(self)"),
        (AIOKafkaConsumerThread.on_thread_stop, "await self._consumer.stop()"),
        (Subscription._begin_reassignment, "self._reassignment_in_progress = True"),
        (GroupCoordinator.coordinator_dead, "self.coordinator_id = None"),
        (Consumer._drain_messages, "offset >= r_offset"),
        (AIOKafkaConsumer, "self._coordinator.check_errors()"),
        (GroupCoordinator, "def request_rejoin"),
        (AIOKafkaProducer, "self._sender.sender_task"),
        (aiokafka.producer.sender, "return BACKOFF_OVERRIDE"),
    ],
)
def test_the_private_part_is_still_there(owner, text):
    assert text in inspect.getsource(owner)
