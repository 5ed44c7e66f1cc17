"""token_counts.json holds texts that the weights were not fitted on, with the counts of three real tokenizers."""

import json
from pathlib import Path

import pytest

from signalbox import Request
from signalbox.core.features.reading import read, read_all

PINNED = json.loads(Path(__file__).with_name("token_counts.json").read_text(encoding="utf-8"))


def of_kinds(*kinds):
    rows = [row for row in PINNED if not kinds or row["kind"] in kinds]
    return pytest.mark.parametrize("row", rows, ids=[row["kind"] for row in rows])


def reading_of(text):
    return read(Request(id="r", prompt=text))


@of_kinds()
def test_the_bound_is_never_much_too_low(row):
    assert reading_of(row["text"]).tokens_high >= 0.95 * max(row["cl100k"], row["o200k"])


@of_kinds("CSV", "JSON", "base64", "hex", "UUIDs", "logs", "Chinese")
def test_the_bound_holds_for_a_small_vocabulary(row):
    assert reading_of(row["text"]).tokens_high >= 0.95 * row["smollm2"]


@of_kinds("English prose")
def test_the_bound_does_not_refuse_prose_that_fits(row):
    assert reading_of(row["text"]).tokens_high <= 1.35 * min(row["cl100k"], row["o200k"])


@of_kinds("English prose", "code", "CSV", "JSON", "base64", "Chinese", "logs")
def test_the_estimate_is_near_the_real_count(row):
    assert reading_of(row["text"]).tokens == pytest.approx((row["cl100k"] + row["o200k"]) / 2, rel=0.25)


def test_a_long_text_is_not_misjudged_by_its_sample():
    whole = reading_of(" ".join(row["text"] * 40 for row in PINNED))
    assert whole.tokens_high == pytest.approx(40 * sum(reading_of(row["text"]).tokens_high for row in PINNED), rel=0.04)


@of_kinds("English prose")
@pytest.mark.parametrize("times", [10, 1000])
def test_the_bound_holds_on_prose_however_often_it_is_repeated(row, times):
    bound = reading_of(" ".join([row["text"].strip()] * times)).tokens_high / times
    assert 0.95 * max(row["cl100k"], row["o200k"]) <= bound <= 1.35 * min(row["cl100k"], row["o200k"])


@pytest.mark.parametrize("width", [64, 512, 1024])
def test_the_sample_does_not_fall_into_step_with_rows_of_one_width(width):
    row = "1," * (width // 4) + " " * (width // 2)
    assert reading_of(row * 4096).tokens == pytest.approx(reading_of(row * 32).tokens * 128, rel=0.03)


def test_a_count_does_not_depend_on_the_batch():
    texts = ["", "a" * 70_000, "b" * 65_536, "", *(row["text"] for row in PINNED), "c " * 50_000]
    assert read_all([Request(id="r", prompt=text) for text in texts]) == [reading_of(text) for text in texts]


@pytest.mark.parametrize("filler", ["in", "the", " ", "\n", "\x00"])
def test_no_long_text_is_free(filler):
    reading = reading_of(filler * 10_000)
    assert 500 <= reading.tokens <= reading.tokens_high
