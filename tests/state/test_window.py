import numpy as np

from signalbox_state.window import GRACE, PENDING, Window


def filled(count, size):
    window = Window(size, PENDING)
    for i in range(count):
        window.add(f"id{i}", float(i))
    rows = np.zeros(count, PENDING)
    rows["seq"] = np.arange(count)
    window.fill(rows)
    return window


def test_only_the_last_ids_are_found_and_memory_is_bounded():
    window = filled(10_000, 100)
    assert (window.find("id9899"), window.find("id9900"), window.time(9900)) == (None, 9900, 9900.0)
    assert len(window.rows) == len(window.since().ids) == 100 + GRACE


def test_a_copy_and_a_resized_copy_hold_the_same_rows():
    for size in 50, 100, 5000:
        copy = Window.holding(filled(3000, 100).since(), size)
        assert copy.rows["seq"][copy.slots([copy.find("id2990")])].tolist() == [2990]


def test_an_id_that_came_again_survives_the_loss_of_its_first_entry():
    window = Window(10, PENDING)
    for id in ["again", *map(str, range(GRACE + 5)), "again", *"abcdef"]:
        window.add(id, 0.0)
    assert window.find("again") == GRACE + 6
