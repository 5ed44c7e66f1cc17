import numpy as np
import pytest

from signalbox import InvalidInput, Request
from signalbox.core.features.encoder import FIRST_TOPIC, Encoder
from signalbox.core.features.reading import read_all
from signalbox.core.features.terms import terms
from signalbox_state.arrays import STEPS
from tests.worlds import one, router_of


def encoded(*texts):
    requests = [Request(id="r", prompt=text) for text in texts]
    return Encoder(None).encode(requests, read_all(requests)) / STEPS


def overlap(a, b):
    present = terms([a, b])[0].matrix()
    return (present[[0]] * present[[1]]).sum() / present[[0]].sum()


def test_a_text_has_the_same_features_in_any_batch():
    texts = ["", " ", "\x00", "Hello, world!", "火车马上就要进站了", "naïve café 🚂", "a" * 10_000, "?"]
    np.testing.assert_array_equal(encoded(*texts), np.vstack([encoded(text) for text in texts]))


def test_a_word_does_not_depend_on_what_follows_it():
    assert overlap("one two six ten go red fox ran far", "one two six ten go blue go red fox ran far") == 1


def test_chinese_without_spaces_shares_terms_with_its_neighbours():
    assert (
        overlap("请把这句话翻译成英文", "你能把这句话翻译成法文吗")
        > 0.3
        > overlap("请把这句话翻译成英文", "证明素数有无穷多个")
    )


def test_length_does_not_swamp_the_distance():
    short, long, other = encoded(
        "sort this list of numbers " * 2, "sort this list of numbers " * 4000, "écris un poème sur la mer"
    )
    assert np.abs(long).max() < 8
    assert np.linalg.norm((short - long)[FIRST_TOPIC:]) < np.linalg.norm((short - other)[FIRST_TOPIC:])


def test_only_the_ends_of_a_long_prompt_are_read():
    ends = "start " * 1000, " end" * 1000
    np.testing.assert_array_equal(*encoded(ends[0] + "a " * 500_000 + ends[1], ends[0] + "b " * 500_000 + ends[1]))


def test_a_prompt_and_a_chat_of_it_are_predicted_alike():
    router = router_of().fit(
        {"prompt": f"word{i % 7} text", "outcomes": {"a": {"quality": i % 7 / 7}}} for i in range(100)
    )
    chat = router.route(
        [{"id": "chat", "messages": [{"role": "user", "content": [{"type": "text", "text": "word3 text"}]}]}]
    )[0]
    assert chat.candidates.quality == one(router, prompt="word3 text").candidates.quality


@pytest.mark.parametrize("width", [1, 3, 300])
def test_callers_own_vectors_are_learned_whatever_their_scale(width):
    sides = np.arange(300) % 2
    vectors = 5000 + 100 * (sides[:, None] + 0.1 * np.random.default_rng(0).normal(size=(300, width)))
    history = [
        {"features": v, "outcomes": {"a": {"quality": s}, "b": {"quality": 1 - s}}}
        for v, s in zip(vectors, sides, strict=True)
    ]
    router = router_of(exploration={"enabled": False}).fit(history)
    assert [c.model for c in router.route({"id": str(i), "features": vectors[i]} for i in range(4))] == [
        "b",
        "a",
        "b",
        "a",
    ]
    assert f"width {width}" in one(router).refusal["a"]


def test_with_no_fit_text_and_vectors_of_any_width_share_a_batch():
    requests = [{"id": "1", "prompt": "x"}, {"id": "2", "features": [1e30, 0]}, {"id": "3", "features": [0.0] * 5}]
    assert all(c.model for c in router_of().route(requests))


def test_a_history_of_mixed_kinds_is_refused():
    with pytest.raises(InvalidInput, match="mixes text and vectors of width 2"):
        router_of().fit([{"prompt": "x"}, {"features": [1, 2]}])


def test_the_task_hint_is_used():
    rows = [
        {"prompt": "same", "task": "xy"[i // 2 % 2], "outcomes": {"a": {"quality": i // 2 % 2}, "b": {"quality": 0.5}}}
        for i in range(400)
    ]
    router = router_of(exploration={"enabled": False}).fit(rows)
    assert [one(router, task, "same", task=task).model for task in "xy"] == ["b", "a"]
