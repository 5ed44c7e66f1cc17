"""Small simulated situations that several test modules share."""

import itertools
from collections import Counter

import numpy as np

from signalbox import Manifest, Router
from signalbox.demo.providers import simulate
from signalbox_schemas.codec import encode_json

T0 = 1.7e9


def manifest_of(models=("a", "b"), **sections):
    """Models cost a dollar a million tokens unless their tables say otherwise."""
    tables = models if isinstance(models, dict) else {name: {} for name in models}
    priced = {name: {"input_usd_per_mtok": 1.0, "output_usd_per_mtok": 1.0} | table for name, table in tables.items()}
    return Manifest.from_mapping({"models": priced, **sections})


def router_of(models=("a", "b"), audit=None, **sections):
    return Router.from_manifest(manifest_of(models, **sections), audit=audit)


def one(router, id="r", prompt="hello", **fields):
    return router.route([{"id": id, "prompt": prompt, **fields}])[0]


class Traffic:
    """Drives a router in blocks, on simulated time.

    `answer(model)` gives the fields of the signal, or None for none.
    """

    def __init__(self, router, seed=0):
        self.router, self.random, self.ts = router, np.random.default_rng(seed), T0
        self._ids, self._prompts = itertools.count(), simulate(500, seed).prompts

    def graded(self, **chances):
        return lambda model: {"quality": float(self.random.random() < chances[model]), "output_tokens": 200}

    def run(self, count, answer=lambda _: None, block=20, **fields):
        certificates = []
        for _ in range(0, count, block):
            self.ts += 0.01 * block
            ids = itertools.islice(self._ids, block)
            routed = self.router.route(
                {"id": f"r{i}", "prompt": self._prompts[i % 500], "ts": self.ts, **fields} for i in ids
            )
            answers = [(c, answer(c.model)) for c in routed if c.model]
            self.router.observe(
                {"id": f"s{c.request_id}", "request_id": c.request_id, "model": c.model, "ts": self.ts} | a
                for c, a in answers
                if a
            )
            certificates += routed
        return certificates

    def tell(self, model, count=1, **fields):
        return self.router.observe(
            {"id": f"n{next(self._ids)}", "model": model, "ts": self.ts, **fields} for _ in range(count)
        )


def shares(certificates):
    return Counter(
        {model: count / len(certificates) for model, count in Counter(c.model for c in certificates).items()}
    )


def mixed_events(count, seed=0, outage=range(0)):
    """Requests, each followed soon by a signal from a random model, with lens terms or an outage's error."""
    world, generator, events = simulate(count, seed, outage), np.random.default_rng(seed), []
    for i in range(count):
        events.append(world.request(i, T0 + i / 100))
        if i >= 5:
            events.append(world.signal(i - 5, str(generator.choice(world.manifest.names)), T0 + i / 100))
    return events


def write_lines(path, items):
    path.write_bytes(b"".join(encode_json(item) + b"\n" for item in items))
    return path
