"""Token counts against real tokenizers, as Markdown. docs/requests.md has the method and what to install."""

import json
import textwrap
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import tiktoken
from tokenizers import Tokenizer

from scripts.markdown import show
from scripts.tokens import fit
from scripts.tokens.corpus import Sample, samples
from signalbox.core.features import token_weights, tokens, words

PINNED = Path(__file__).parents[1] / "tests/core/token_counts.json"
LARGE = ("cl100k_base", "o200k_base")


def common_words() -> str:
    """Those that are one token after a space in both of the large vocabularies."""
    shared = set.intersection(*(set(tiktoken.get_encoding(name).token_byte_values()) for name in LARGE))
    found = sorted(token[1:].decode() for token in shared if token.startswith(b" ") and token[1:].isalpha())
    return textwrap.fill(" ".join(found), 120) + "\n"


def real_counts(texts: Sequence[str]) -> np.ndarray:
    """(texts, 3): by cl100k, by o200k, and by SmolLM2, which has a small vocabulary and a token for each digit."""
    large = [tiktoken.get_encoding(name) for name in LARGE]
    small = Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    return np.array([[*(len(each.encode_ordinary(text)) for each in large), len(small.encode(text))] for text in texts])


def measure(held_out: Sequence[Sample]) -> None:
    kinds, texts = np.array([sample.kind for sample in held_out]), [sample.text for sample in held_out]
    real = real_counts(texts)
    estimate, bound = np.array(list(tokens.count([text.encode() for text in texts]))).T
    ratios = np.column_stack([estimate / real[:, :2].mean(1), bound[:, None] / real])
    rows = []
    for kind in dict.fromkeys(kinds):
        own = ratios[kinds == kind]
        ranges = [f"{column.min():.2f} to {column.max():.2f}" for column in own.T]
        too_low = (own[:, 1:3].min(1) < 0.95).sum(), (own[:, 3] < 0.95).sum()
        rows.append([kind, str(len(own)), *ranges, "{}, {}".format(*too_low)])
    show("text", ["samples", "estimate", "bound / cl100k", "bound / o200k", "bound / SmolLM2", "under 0.95"], rows)


@click.command()
@click.option("--fit", "refit", is_flag=True, help="Choose the weights anew, and write them into the package.")
@click.option("--pin", is_flag=True, help="Count the tests' texts anew with the real tokenizers.")
def main(refit: bool, pin: bool) -> None:
    if refit:
        words.COMMON_WORDS.write_text(common_words())
        training = [sample for sample in samples() if not sample.is_held_out]
        module = fit.module(fit.tables(training, real_counts([sample.text for sample in training])))
        Path(token_weights.__file__).write_text(module)
    elif pin:
        rows = json.loads(PINNED.read_text(encoding="utf-8"))
        for row, counts in zip(rows, real_counts([row["text"] for row in rows]).tolist(), strict=True):
            row["cl100k"], row["o200k"], row["smollm2"] = counts
        lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
        PINNED.write_text(f"[\n{lines}\n]\n", encoding="utf-8")
    else:
        measure([sample for sample in samples() if sample.is_held_out])


if __name__ == "__main__":
    main()
