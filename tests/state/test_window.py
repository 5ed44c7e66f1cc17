import copy

import numpy as np

from signalbox_state.window import Entries, SignalIds, Window, decision_row


def filled(ids):
    window, rows = Window(Entries.none(2)), np.zeros(len(ids), decision_row(2))
    rows["serial"] = np.arange(len(ids))
    serials = np.arange(len(ids))
    window.extend(Entries(ids, [None] * len(ids), 1.0 * serials, 10 * serials, rows), len(ids))
    return window


def test_what_is_left_after_a_drop_is_still_found_by_id_and_by_serial():
    window = filled([f"id{i}" for i in range(100)])
    window.drop(np.arange(0, 50, 2))
    for each in window, copy.deepcopy(window):
        found = each.decided(each.find("id7"))
        assert ("id6" in each.serials, found.serial, found.ts, each.seqs[found.place]) == (False, 7, 7.0, 70)
        assert [each.since(serial).ids[:1] for serial in (0, 6, 90, 100)] == [["id1"], ["id7"], ["id90"], []]


def test_an_id_that_came_again_survives_the_loss_of_its_first_entry():
    window = filled(["again", "other", "again"])
    window.drop(np.array([0]))
    assert window.decided(window.find("again")).serial == 2


def test_a_copy_of_the_signal_ids_follows_additions_and_trims():
    ids, copied = SignalIds(), SignalIds()
    for start in range(0, 100, 20):
        for i in range(start, start + 20):
            ids.add(str(i % 70), float(i))
        ids.keep(30)
        copied.extend(ids.since(start))
    assert (list(copied.times.items()), copied.count) == (list(ids.times.items()), 100)
