"""Running past events through the core. Nothing live is touched."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from signalbox.audit import Writer
from signalbox.core.chain import Signer
from signalbox.offline.replay.cluster import Cluster
from signalbox.offline.replay.sources import Item, Reject
from signalbox_state.shard import ShardState

MAX_BATCH_BYTES = 64 * 2**20


class Summary(Struct):
    counts: dict[str, int]
    models: dict[str, int]
    predicted_cost_usd: float


def backtest(
    items: Iterator[Item],
    states: Sequence[ShardState],
    log: Writer,
    reject: Reject,
    batch_size: int = 1024,
    sign: Signer | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Summary:
    """`states` are changed in place, and may be saved to resume from."""
    before = sum((Counter(state.progress.counts) for state in states), Counter[str]())
    cluster, models, cost = Cluster(states), Counter[str](), 0.0
    for shard in cluster.shards:
        shard.anchor()
    while True:
        batch = _take(items, batch_size)
        output = cluster.feed([item[0] for item in batch], [item[1] for item in batch], is_last=not batch)
        log.write(output.records, output.encoded)
        for place, reason in sorted(output.rejected):
            _, line, origin, data = batch[place]
            reject(origin, line, reason, data)
        served = [
            (answer.model, answer.estimate.cost_usd) for answer in output.answers if answer.model and answer.estimate
        ]
        models.update([model for model, _ in served])
        cost += sum([usd for _, usd in served])
        advance(len(batch))
        if not batch:
            break
    for shard in cluster.shards if sign else ():
        shard.seal(sign)  # type: ignore[arg-type]
    output = cluster.drain()
    log.write(output.records, output.encoded)
    after = sum((Counter(state.progress.counts) for state in states), Counter[str]())
    return Summary(dict(sorted((after - before).items())), dict(models.most_common()), cost)


def _take(items: Iterator[Item], count: int) -> list[Item]:
    batch, size = [], 0
    for item in islice(items, count):
        batch.append(item)
        if (size := size + len(item[3])) > MAX_BATCH_BYTES:
            break
    return batch
