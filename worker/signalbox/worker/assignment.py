"""Which worker gets which shards. A shard that moves must be recovered, so as few move as can."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from signalbox_schemas.codec import decoder, encode


def shared_out(shards: int, held: Mapping[str, Iterable[int]]) -> dict[str, list[int]]:
    """Each worker's shards. It keeps what it holds, up to an even share.

    >>> shared_out(6, {"a": [0, 2, 4], "b": [1, 3, 5], "new": []})
    {'a': [0, 2], 'b': [1, 3], 'new': [4, 5]}
    """
    free, given = set(range(shards)), dict[str, list[int]]()
    claims = {worker: free.intersection(claimed) for worker, claimed in held.items()}
    each, spare = divmod(shards, len(held))
    by_most_held = sorted(claims, key=lambda worker: (-len(claims[worker]), worker))
    shares = {worker: each + (rank < spare) for rank, worker in enumerate(by_most_held)}
    for worker, share in shares.items():
        given[worker] = sorted(claims[worker] & free)[:share]  # One that was frozen may claim what is now another's.
        free -= set(given[worker])
    for worker, share in shares.items():
        given[worker] += sorted(free)[: share - len(given[worker])]
        free -= set(given[worker])
    return given


class ShardAssignor:
    """`shared_out`, as a strategy of aiokafka's. A shard's two partitions stay together."""

    # It takes the name that version 1's workers ask for, so that both can be in one group. Offering a second strategy
    # would not do: aiokafka joins once for each, and two workers can then rebalance each other for ever.
    name, version = "range", 0

    def __init__(self, held: Callable[[], Collection[int]]) -> None:
        self._held = held

    def metadata(self, topics: Iterable[str]) -> Any:
        return ConsumerProtocolMemberMetadata(self.version, list(topics), encode(sorted(self._held())))

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        topics = sorted({topic for member in members.values() for topic in member.subscription})
        counts = {topic: len(cluster.partitions_for_topic(topic) or ()) for topic in topics}
        held = {name: _claimed(member.user_data) for name, member in members.items()}
        return {
            name: ConsumerProtocolMemberAssignment(
                self.version, [(topic, [shard for shard in shards if shard < counts[topic]]) for topic in topics], b""
            )
            for name, shards in shared_out(max(counts.values()), held).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        """The feed hears of it through its listener."""


def _claimed(user_data: bytes | None) -> list[int]:
    """A worker of version 1 does not say what it holds."""
    return decoder(list[int]).decode(user_data) if user_data else []
