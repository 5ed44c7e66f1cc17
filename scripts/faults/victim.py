"""The real worker, with tripwires. A real-time signal arms one, and the worker dies or freezes on reaching it.

ARMED names a tripwire that is armed from the start, such as `freeze-connecting`.
MUTANT takes out a safeguard, to show that the suite notices, or makes the process fail on every request.
"""

import asyncio
import os
import signal
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from signalbox.cli import main
from signalbox.core.blank import UNFITTED
from signalbox.core.decision import router
from signalbox.worker import recovery, transactions
from signalbox.worker.driver import Feed
from signalbox_state import scribe
from signalbox_state.deltas import without_windows
from signalbox_state.journal import Restored
from signalbox_state.redis_store import RedisStore

KILLS = ("computed", "written", "committing", "committed", "saved")
FREEZES = ("computed", "written")
ACTIONS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
TRIPWIRES = [f"kill-{step}" for step in KILLS] + [f"freeze-{step}" for step in FREEZES]

armed: dict[str, signal.Signals] = {}


def arm(tripwire: str) -> None:
    action, _, step = tripwire.partition("-")
    armed[step] = ACTIONS[action]


def reach(step: str) -> None:
    if action := armed.pop(step, None):
        os.kill(os.getpid(), action)


def lay_tripwires() -> None:
    for number, tripwire in enumerate(TRIPWIRES):
        signal.signal(signal.SIGRTMIN + number, lambda *_, tripwire=tripwire: arm(tripwire))
    try_to_connect, start_consumer = Feed._try_to_connect, AIOKafkaConsumer.start
    Feed._try_to_connect = lambda self: (reach("connecting"), try_to_connect(self))[1]
    AIOKafkaConsumer.start = lambda self: (reach("bootstrapping"), start_consumer(self))[1]
    commit, end, save, recover = (
        transactions.Transactions.commit,
        AIOKafkaProducer.commit_transaction,
        RedisStore.save,
        recovery.recover,
    )

    async def commit_batch(self: Any, messages: Any, offsets: Any = None) -> int:
        if any(name == "decisions" for name, _ in messages):  # so that a zombie has a backlog in hand
            reach("computed")
        return await commit(self, messages, offsets)

    async def end_transaction(self: Any) -> None:
        reach("written")
        asyncio.get_running_loop().call_later(0.001, reach, "committing")
        await end(self)
        reach("committed")

    transactions.Transactions.commit = commit_batch
    AIOKafkaProducer.commit_transaction = end_transaction
    RedisStore.save = lambda *arguments: (save(*arguments), reach("saved"))[0]
    recovery.recover = lambda *arguments: (reach("recovering"), recover(*arguments))[1]


def take_out_fencing() -> None:
    def producer(transactional_id: str, **options: Any) -> Any:
        return AIOKafkaProducer(transactional_id=f"{transactional_id}.{os.getpid()}", **options)

    transactions.AIOKafkaProducer = producer


def take_out_the_journal() -> None:
    def from_checkpoint_alone(
        _settings: Any, store: RedisStore, shard: int, _shards: int, _barrier: int
    ) -> Restored | None:
        if (saved := store.saved(shard)) is None:
            return None
        return Restored(without_windows(saved.checkpoint, UNFITTED), saved.position, saved.snapshot_offset, 0)

    recovery.recover = from_checkpoint_alone


def break_the_router() -> None:
    def decide(*_: Any) -> Any:
        raise ZeroDivisionError

    router.decide = decide


if __name__ == "__main__":
    if mutant := os.environ.get("MUTANT"):
        {"fencing": take_out_fencing, "journal": take_out_the_journal, "sick": break_the_router}[mutant]()
    scribe.MIN_DELTA_BYTES = 2**18  # Snapshots, and the trimming behind them, must happen in a short run too.
    if tripwire := os.environ.get("ARMED"):
        arm(tripwire)
    lay_tripwires()
    main()
