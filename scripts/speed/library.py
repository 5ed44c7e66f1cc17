"""The library beside its peers, in microseconds a request.

Each is timed in turn, round after round, so noise is shared.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scripts.peers import VowpalWabbit, pareto_bandit
from scripts.speed.workload import Workload

ROUNDS = 9


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def ours(load: Workload, batch: int, batches: int, *, learn: bool = False) -> Callable[[], list[float]]:
    """Each call gives the time a request of each batch. Making requests and signals is not timed."""
    router = load.router()

    def one_batch() -> float:
        requests, started = load.requests(batch), time.perf_counter()
        chosen = [certificate.model for certificate in router.route(requests)]
        taken = time.perf_counter() - started
        if learn:
            taken += seconds(
                router.observe, [load.signal(r["id"], model) for r, model in zip(requests, chosen, strict=True)]
            )
        return 1e6 * taken / batch

    return lambda: [one_batch() for _ in range(batches)]


def theirs(load: Workload, work: Callable[[str], object], count: int) -> Callable[[], list[float]]:
    return lambda: [1e6 * seconds(work, request["prompt"]) for request in load.requests(count)]


def embedder() -> Callable[[str], np.ndarray]:
    """all-MiniLM-L6-v2, ParetoBandit's encoder, as ONNX, which is faster than its own PyTorch."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    session = InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def embed(prompt: str) -> np.ndarray:
        ids = np.array([[token for token in tokenizer.encode(prompt).ids if token][:256]])
        states = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids})[
            0
        ]
        return np.append(states[0].mean(0)[:25], 1.0)

    return embed


def beside_peers(history: Path | None) -> Iterator[list[str]]:
    load = Workload(history=history)
    wabbit, pareto, ready, embed = (
        VowpalWabbit(10),
        pareto_bandit(load.prices),
        np.append(np.ones(25) / 5, 1.0),
        embedder(),
    )

    def predict_and_learn(prompt: str) -> None:
        chances = wabbit.predict(prompt)
        model = chances.index(max(chances))
        wabbit.learn(prompt, model, -load.outcome(f"model-{model}")["quality"], chances[model])

    cases = {
        "Signalbox, batches of 256": ours(load, 256, 24),
        "Vowpal Wabbit, from text": theirs(load, wabbit.predict, 1000),
        "ParetoBandit, handed a ready embedding": theirs(load, lambda _: pareto.route(ready), 1000),
        "Signalbox, one request": ours(load, 1, 1000),
        "ParetoBandit, with its embedding": theirs(load, lambda prompt: pareto.route(embed(prompt)), 40),
        "Signalbox, route and learn, batches of 256": ours(load, 256, 24, learn=True),
        "Signalbox, route and learn, one at a time": ours(load, 1, 1000, learn=True),
        "Vowpal Wabbit, predict and learn": theirs(load, predict_and_learn, 1000),
    }
    rounds = [[case() for case in cases.values()] for _ in range(1 + ROUNDS)][1:]
    for name, times in zip(cases, zip(*rounds, strict=True), strict=True):
        tails = np.quantile(times, [0.99, 0.999])
        yield [name, f"{np.median(np.mean(times, axis=1)):,.1f}", *(f"{t:,.0f}" for t in tails)]


def growth() -> Iterator[list[str]]:
    for models, characters in (2, 650), (10, 650), (100, 650), (10, 20), (10, 10_000), (10, 1_000_000):
        load, batch = Workload(models, characters), 256 if characters < 100_000 else 16
        cases = ours(load, batch, 16), ours(load, batch, 16, learn=True), ours(load, 1, 300)
        yield [
            f"{models} models, {characters:,} characters",
            *(f"{np.median([np.mean(case()) for _ in range(3)]):,.0f}" for case in cases),
        ]
