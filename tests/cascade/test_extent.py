from signalbox.audit.verify import verify
from tests.baseline.office import WORDS, Office


def test_a_topic_that_the_fit_never_saw_stays_on_the_baseline(monkeypatch):
    monkeypatch.setitem(WORDS, "law", ["contract", "tort", "clause", "appeal", "statute", "lease", "bail", "writ"])
    office = Office(proof=0.9)
    office.cheap["law"] = 0.2
    records = []
    router = office.fitted(audit=records.extend)
    assert office.serve(router, 300).moved > 0.3
    office.serve(router, 300, topic="law")
    assert office.serve(router, 300, topic="law").moved < 0.02
    assert office.serve(router, 100, topic="letter").moved > 0.2
    assert verify((record, None) for record in records).ok


def test_traffic_that_turns_to_one_known_topic_is_still_moved():
    office = Office()
    router = office.fitted()
    office.serve(router, 300, topic="letter")
    assert office.serve(router, 300, topic="letter").moved > 0.2
