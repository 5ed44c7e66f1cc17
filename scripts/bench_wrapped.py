"""The lift that is kept when prompts are wrapped as agents wrap them, as Markdown. docs/requests.md has the method."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from scripts.bench_quality import LAMBDAS
from scripts.markdown import show
from scripts.quality.episode import WARM, Episode, Table
from signalbox import Manifest, Router
from signalbox.core.features.reading import read

Wrapping = Callable[[str, str], list[dict[str, Any]]]

SYSTEM = {"role": "system", "content": ("Follow the house rules, explain each step and cite a source. " * 90)[:5000]}
REMINDER = ("The files are unchanged, and the list of open tasks is still empty. " * 30)[:2000]
ANSWER = {"role": "assistant", "content": "Let me see."}


def user(content: str) -> dict[str, Any]:
    return {"role": "user", "content": content}


WRAPPINGS: dict[str, Wrapping] = {
    "nothing": lambda ask, _: [user(ask)],
    "system prompt": lambda ask, _: [SYSTEM, user(ask)],
    "and an earlier turn on another topic": lambda ask, other: [SYSTEM, user(other), ANSWER, user(ask)],
    "and a reminder in tags": lambda ask, _: [SYSTEM, user(f"{ask}\n<system-reminder>{REMINDER}</system-reminder>")],
    "and a reminder as a plain message": lambda ask, _: [SYSTEM, user(ask), user(REMINDER)],
    "and a tool's result": lambda ask, _: [SYSTEM, user(ask), ANSWER, {"role": "tool", "content": REMINDER}],
}


class Wrapped:
    """A frozen router that is sent wrapped prompts, and was fitted on wrapped or on bare ones."""

    def __init__(self, episode: Episode, wrapping: Wrapping, fitted_on: Wrapping) -> None:
        self._rows, self._wrapping = episode.table.rows, wrapping
        sections = {
            "seed": episode.seed,
            "models": {name: price | {"capabilities": ["tools"]} for name, price in episode.table.prices.items()},
            "objective": {"lambda": episode.lam, "cost_unit_usd": episode.table.unit, "latency_unit_s": math.inf},
            "exploration": {"enabled": False},
        }
        history = [self._request(i, fitted_on) | {"outcomes": self._rows[i].outcomes} for i in episode.past]
        self._router = Router.from_manifest(Manifest.from_mapping(sections)).fit(history)

    def _request(self, place: int, wrapping: Wrapping) -> dict[str, Any]:
        row, other = self._rows[place], self._rows[place * 7919 % len(self._rows)]
        # The table's costs are those of the bare prompt, so the router is told that size too.
        return {"id": str(place), "messages": wrapping(row.prompt, other.prompt), "input_tokens": read(row).tokens}

    def route(self, rows: list[int]) -> list[int]:
        certificates = self._router.route(self._request(place, self._wrapping) for place in rows)
        return [self._router.manifest.places[certificate.model] for certificate in certificates]

    def learn(self, outcomes: list[tuple[int, int]]) -> None:
        raise AssertionError("a frozen run gives no feedback")


@click.command()
@click.argument("history", type=click.Path(exists=True, path_type=Path))
@click.option("--seeds", default=3)
def main(history: Path, seeds: int) -> None:
    table = Table(history)

    def lift(wrapping: Wrapping, fitted_on: Wrapping) -> str:
        make = partial(Wrapped, wrapping=wrapping, fitted_on=fitted_on)
        return (
            f"{np.mean([Episode(table, WARM, lam, seed).run(make) for lam in LAMBDAS for seed in range(seeds)]):+.2f}"
        )

    rows = ([name, lift(each, each), lift(each, WRAPPINGS["nothing"])] for name, each in WRAPPINGS.items())
    show("around the prompt", ["fitted on the same", "fitted on bare prompts"], rows)


if __name__ == "__main__":
    main()
