"""Measures a judge against exact labels: python -m scripts.bench_judge HISTORY... --url URL --model NAME

Each history must have answers that are graded 0 or 1. The judge is shown pairs of a right and a wrong answer to one
request, in both orders. The URL is an OpenAI-compatible base, and its key is SIGNALBOX_UPSTREAM_API_KEY.
"""

import argparse
import asyncio
import gzip
import json
import os
import random
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from openai import AsyncOpenAI

from signalbox.answers.messages import Json
from signalbox.grading import Case, Grades, Judge, Verdict, agree
from signalbox.grading.judge import MAX_OPEN_CALLS
from signalbox_schemas.manifest import Manifest


def cases_in(path: Path, manifest: Manifest, max_bytes: int) -> Iterator[Case]:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as lines:
        rows = [json.loads(line) for line in lines]
    chance = random.Random(0)
    chance.shuffle(rows)
    for row in rows:
        right, wrong = ([o["answer"] for o in row["outcomes"].values() if o["quality"] == grade] for grade in (1, 0))
        if right and wrong:
            answers = {"right": chance.choice(right), "wrong": chance.choice(wrong)}
            body = {name: row[name] for name in ("messages", "tools") if name in row}
            if not agree(*answers.values()) and len(json.dumps([body, answers])) <= max_bytes:
                yield Case(id=path.name, body=body, answers=answers, manifest=manifest)


async def measure(args: argparse.Namespace) -> None:
    free = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
    declared = free | {"max_output_tokens": args.max_tokens, "capabilities": ["json_schema"] * args.schema}
    manifest = Manifest.from_mapping({"models": {args.model: declared}})
    client = AsyncOpenAI(base_url=args.url, api_key=os.environ.get("SIGNALBOX_UPSTREAM_API_KEY", "none"), timeout=None)

    async def ask(_: Case, chat: Json) -> Verdict:
        reply = await client.chat.completions.create(model=args.model, **chat)
        return Verdict(message=reply.choices[0].message.model_dump())

    judge, results, places = Judge(args.model, ask, timeout_s=None), Counter[str](), Counter[str]()
    in_turn = chain.from_iterable(
        zip(*(cases_in(path, manifest, args.max_bytes) for path in args.history), strict=False)
    )
    waiting = islice(in_turn, args.pairs)

    async def work() -> None:
        for case in waiting:
            pair = await judge.pair(case, case.answers["right"], case.answers["wrong"], Grades())
            lead = None if pair is None else sum(pair.leads)
            result = "no verdict" if lead is None else "right" if lead > 0 else "wrong" if lead < 0 else "tied"
            results[result] += 1
            if pair is not None:
                places.update(_place_of_winner(lead) for lead in (pair.leads[0], -pair.leads[1]))
            print(f"{case.id}: {result} {pair}", flush=True)

    await asyncio.gather(*(work() for _ in range(MAX_OPEN_CALLS)))
    for title, counts in ("Pairs", results), ("Calls, by the answer that won", places):
        print(f"{title}:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))


def _place_of_winner(lead_of_first: float) -> str:
    return "first" if lead_of_first > 0 else "second" if lead_of_first < 0 else "neither"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("history", type=Path, nargs="+")
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--schema", action="store_true", help="hold the verdict to a JSON schema")
    parser.add_argument("--max-tokens", type=int, default=2048)
    parser.add_argument("--max-bytes", type=int, default=100_000, help="leave out longer pairs")
    asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
