"""Three simulated models that write real text, so that there are answers to check. No real model is called.

The requests are sums. The cheaper models get more of them wrong, and a wrong answer is more likely to hedge.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MANIFEST = """\
[baseline]
model = "large"
max_quality_loss = 0.01

[cascade]
max_calls = 3

[models]
large = { input_usd_per_mtok = 2.5, output_usd_per_mtok = 10.0 }
medium = { input_usd_per_mtok = 0.3, output_usd_per_mtok = 1.2 }
small = { input_usd_per_mtok = 0.1, output_usd_per_mtok = 0.4 }
"""

FLAWS = ("cut", "empty", "looping")
_CHANCES_RIGHT = {"large": 0.95, "medium": 0.7, "small": 0.75}
_CHANCES_OF_HEDGING = {True: 0.1, False: 0.55}  # for each of the doubts, by whether the answer is right
_DOUBTS = (" I am not sure.", " It might be off.", " Perhaps I miscounted.")
_SECONDS = {"large": 2.0, "medium": 0.8, "small": 0.5}


@dataclass(frozen=True, kw_only=True)
class Reply:
    message: dict[str, Any]
    ending: str
    quality: float
    usage: dict[str, float]  # as a signal's fields


def body(number: int) -> dict[str, Any]:
    """The request with this number, as it would be sent to a provider."""
    one, other = _numbers(number)
    return {"messages": [{"role": "user", "content": f"A train has {one} seats in each of {other} cars. How many?"}]}


def reply(number: int, model: str, flaw: str | None = None) -> Reply:
    """A model's answer to that request, which is always the same. `flaw` is one of `FLAWS`."""
    (one, other), luck = _numbers(number), random.Random(f"{number} {model}")
    is_right = luck.random() < _CHANCES_RIGHT[model]
    result = one * other + (0 if is_right else luck.randint(1, 9))
    doubt = "".join(each for each in _DOUBTS if luck.random() < _CHANCES_OF_HEDGING[is_right])
    text = f"Each of the {other} cars has {one} seats, so I multiply.{doubt}\nThe answer is {result}."
    text = {"cut": text[:20], "empty": "", "looping": text[:30] * 20}.get(flaw or "", text)
    return Reply(
        message={"role": "assistant", "content": text},
        ending="length" if flaw == "cut" else "stop",
        quality=float(is_right and flaw is None),
        usage={"input_tokens": 20, "output_tokens": 30, "latency_s": _SECONDS[model]},
    )


def history(numbers: range) -> Iterator[dict[str, Any]]:
    """Rows with every model's answer and its grade, as `signalbox survey` writes them."""
    for number in numbers:
        replies = {model: reply(number, model) for model in _SECONDS}
        outcomes = {
            model: {"quality": own.quality, "answer": own.message} | own.usage for model, own in replies.items()
        }
        yield body(number) | {"outcomes": outcomes}


def _numbers(number: int) -> tuple[int, int]:
    luck = random.Random(number)
    return luck.randint(20, 199), luck.randint(3, 99)
