"""The judge of the kill loop finds each kind of fault in a doctored history, and only that."""

import pytest

from harness.history import Entry, History, Reading, Sent

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]


@pytest.fixture
def logs():
    """Producers `a` and `b` share partition 0."""
    keys = {0: [b"a0", b"b0", b"a1", b"a2"], 1: [b"b1"]}
    return {
        partition: [Entry.of(offset, key, b"value of " + key) for offset, key in enumerate(log)]
        for partition, log in keys.items()
    }


@pytest.fixture
def history(logs):
    history = History(readings=[Reading("g", -1, -1, -1), Reading("g", 3, 4, 4)])
    for partition, log in logs.items():
        for offset, key, checksum in log:
            history.sent[key] = Sent(chr(key[0]), partition, checksum)
            history.acknowledged[key] = offset
    history.shown += [(0, logs[0][0]), (1, logs[1][0]), (0, logs[0][1])]
    return history


def kinds(history, logs):
    return {line.split(":")[0] for line in history.violations(logs)}


def test_a_sound_history_passes(history, logs):
    assert kinds(history, logs) == set()


def test_an_unacknowledged_record_may_stay_or_go(history, logs):
    del history.acknowledged[b"a2"]
    assert kinds(history, logs) == set()
    logs[0].pop()
    assert kinds(history, logs) == set()


def test_a_lost_end(history, logs):
    logs[0].pop()
    assert kinds(history, logs) == {"lost"}


def test_a_lost_partition(history, logs):
    del logs[1]
    assert kinds(history, logs) == {"lost", "withdrawn"}


def test_a_hole(history, logs):
    del logs[0][2], history.acknowledged[b"a1"]
    assert kinds(history, logs) == {"gap"}


def test_a_retry_that_was_stored_again(history, logs):
    logs[0].append(logs[0][3]._replace(offset=4))
    history.acknowledged[b"a2"] = 4
    assert kinds(history, logs) == {"repeated"}


def test_a_wrong_offset_in_an_acknowledgement(history, logs):
    history.acknowledged[b"a1"] = 3
    assert kinds(history, logs) == {"moved"}


def test_a_producers_records_out_of_order(history, logs):
    logs[0][2:] = [logs[0][3]._replace(offset=2), logs[0][2]._replace(offset=3)]
    history.acknowledged |= {b"a2": 2, b"a1": 3}
    assert kinds(history, logs) == {"reordered"}


def test_a_changed_value(history, logs):
    logs[0][3] = Entry.of(3, b"a2", b"value of a3")
    assert kinds(history, logs) == {"changed"}


@pytest.mark.parametrize("key", [b"c0", b"a0", None])
def test_a_record_from_elsewhere(history, logs, key):
    logs[1].append(Entry.of(1, key, b"value of a0"))
    assert kinds(history, logs) == {"foreign"}


@pytest.mark.parametrize("shown", [(1, Entry(1, b"b2", 0)), (0, Entry(2, b"a1", 0))])
def test_a_record_that_was_shown_and_is_gone_or_different(history, logs, shown):
    history.shown.append(shown)
    assert kinds(history, logs) == {"withdrawn"}


@pytest.mark.parametrize("offset", [1, 3])
def test_a_consumer_that_was_sent_back_or_ahead(history, logs, offset):
    history.shown.append((0, logs[0][offset]))
    assert kinds(history, logs) == {"jumped"}


@pytest.mark.parametrize(
    ("reading", "expected"),
    [
        (Reading("g", 5, 5, 6), set()),
        (Reading("g", 5, 6, 6), set()),
        (Reading("g", 5, 4, 6), {"uncommitted"}),
        (Reading("h", 0, -1, 0), {"uncommitted"}),
        (Reading("g", 3, 3, 4), {"uncommitted"}),
        (Reading("g", 5, 7, 6), {"overcommitted"}),
    ],
)
def test_a_commit_lies_between_what_was_acknowledged_or_read_and_what_was_tried(
    history, logs, reading, expected
):
    history.readings.append(reading)
    assert kinds(history, logs) == expected
