"""Raw transactional requests get Kafka's answers, under both protocols."""

import random
import struct
from contextlib import ExitStack

import pytest

from harness import api, groups_offsets
from harness.batches import TRANSACTIONAL_BIT, YESTERDAY, Producer, decode_batches, encode_batch
from harness.errors import Error
from harness.groups_classic import Identity
from harness.process import wait_for
from harness.records import Record
from harness.segments import segment_files
from harness.transactions import Transactor, read_with_kcat

pytestmark = pytest.mark.quick


@pytest.fixture
def topic(broker):
    return broker.create_topic(partitions=2)


@pytest.fixture(params=[False, True], ids=["v1", "v2"])
def producer(request, broker):
    with Transactor(broker, v2=request.param) as producer:
        assert producer.init() == Error.NONE
        yield producer


def ends(broker, topic):
    """Partition 0's last stable offset and high watermark."""
    with broker.connect() as connection:
        return tuple(
            api.list_offset(connection, topic, api.LATEST, committed=it).offset
            for it in (True, False)
        )


def test_an_open_transaction_holds_back_readers_and_an_aborted_one_is_listed(
    broker, topic, producer
):
    producer.send((topic, 0), b"aborted")
    with broker.connect() as connection:
        api.produce(connection, topic, encode_batch([Record(None, b"plain")]))
        assert api.fetch_committed(connection, topic, 0) == (2, 0, [], b"")
        assert api.list_offset(connection, topic, YESTERDAY, committed=True).offset == -1
        assert ends(broker, topic) == (0, 2)
        assert producer.describe() == (Error.NONE, "Ongoing", 60_000, 0, {(topic, 0)})
        assert producer.state_in((topic, 0)) == (0, 0, 0)

        assert producer.end(commits=False) == Error.NONE
        producer.send((topic, 0), b"committed")
        assert producer.end(commits=True) == Error.NONE
        assert api.fetch_committed(connection, topic, 0)[:3] == (5, 5, [(producer.id, 0)])
        assert api.fetch_committed(connection, topic, 3).aborted == []
    assert producer.describe() == (Error.NONE, "CompleteCommit", 60_000, 2 * producer.v2, set())
    assert read_with_kcat(broker, topic) == ["plain", "committed"]


def test_a_new_holder_aborts_the_transaction_and_fences_the_old_one(broker, topic, producer):
    producer.send((topic, 0))
    with Transactor(broker, v2=producer.v2, name=producer.name) as heir:
        assert (heir.init(), heir.id, heir.epoch) == (Error.NONE, producer.id, 2)
    for index in 0, 1:
        assert producer.write((topic, index)) == Error.INVALID_PRODUCER_EPOCH
    assert producer.commit(Identity(topic), (topic, 0), 1) == Error.INVALID_PRODUCER_EPOCH
    assert producer.add((topic, 0)) == {(topic, 0): Error.PRODUCER_FENCED}
    assert producer.add((topic, 0), version=1) == {(topic, 0): Error.INVALID_PRODUCER_EPOCH}
    assert producer.add_offsets(topic) == Error.PRODUCER_FENCED
    assert producer.end(commits=True) == Error.PRODUCER_FENCED
    assert producer.end(commits=True, version=1) == Error.INVALID_PRODUCER_EPOCH
    assert producer.init(resumes=True) == Error.PRODUCER_FENCED
    assert producer.init(resumes=True, version=3) == Error.INVALID_PRODUCER_EPOCH
    assert (ends(broker, topic), read_with_kcat(broker, topic)) == ((2, 2), [])


def test_writes_outside_a_transaction_store_nothing(broker, topic):
    with Transactor(broker, v2=False) as producer, broker.connect() as connection:
        producer.init()
        for _ in "before its first", "after it":
            assert producer.write((topic, 0), version=10) == Error.INVALID_TXN_STATE
            assert producer.write((topic, 0), version=11) == Error.TRANSACTION_ABORTABLE
            assert (
                producer.commit(Identity(topic), (topic, 0), 1, version=3)
                == Error.INVALID_TXN_STATE
            )
            assert producer.commit(Identity(topic), (topic, 0), 1) == Error.TRANSACTION_ABORTABLE
            producer.send((topic, 0))
            producer.end(commits=True)

        producer.send((topic, 0))
        numbered = Producer(producer.id, producer.epoch, 3)
        plain = encode_batch([Record(None, b"v")], producer=numbered)
        assert api.produce(connection, topic, plain).error == Error.INVALID_TXN_STATE
        nameless = encode_batch(
            [Record(None, b"v")], producer=numbered, attributes=TRANSACTIONAL_BIT
        )
        assert (
            api.produce(connection, topic, nameless).error
            == Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        )
        producer.id += 1000
        assert producer.write((topic, 0)) == Error.INVALID_PRODUCER_ID_MAPPING
        assert producer.end(commits=True) == Error.INVALID_PRODUCER_ID_MAPPING
        assert ends(broker, topic) == (4, 5)
        assert groups_offsets.stored(connection, topic) == {}


def test_bad_ids_timeouts_and_partitions_are_refused(broker, topic, producer):
    for timeout_ms in 0, 900_001:
        assert producer.init(timeout_ms=timeout_ms) == Error.INVALID_TRANSACTION_TIMEOUT
    missing = {
        (topic, 0): Error.OPERATION_NOT_ATTEMPTED,
        (topic, 2): Error.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert producer.add(*missing) == missing
    assert producer.end(commits=True) == Error.INVALID_TXN_STATE
    assert producer.describe().state == "Empty"
    for name, error in ("", Error.INVALID_REQUEST), (topic, Error.TRANSACTIONAL_ID_NOT_FOUND):
        with Transactor(broker, v2=producer.v2, name=name) as nobody:
            wait_for("the coordinator", lambda: nobody.describe().error == error)  # noqa: B023
    with Transactor(broker, v2=producer.v2, name="") as nobody:
        assert nobody.init() == Error.INVALID_REQUEST


def test_under_v2_a_late_end_does_not_end_the_next_transaction(broker, topic):
    with Transactor(broker, v2=True) as producer:
        producer.init()
        producer.send((topic, 0), b"first")
        producer.end(commits=True)
        producer.epoch = 0
        assert (producer.end(commits=True), producer.epoch) == (Error.NONE, 1)
        producer.send((topic, 0), b"second")
        producer.epoch = 0
        for commits in True, False:
            assert producer.end(commits=commits) == Error.PRODUCER_FENCED
        assert (producer.describe().state, ends(broker, topic)) == ("Ongoing", (2, 3))


def test_under_v2_a_first_batch_has_sequence_0(broker, topic):
    with Transactor(broker, v2=True) as producer, broker.connect() as connection:
        producer.init()
        batch = encode_batch(
            [Record(None, b"v")], producer=Producer(producer.id, 0, 1), attributes=TRANSACTIONAL_BIT
        )
        answer = api.produce(connection, topic, batch, version=12, transactional_id=producer.name)
        assert answer.error == Error.OUT_OF_ORDER_SEQUENCE_NUMBER


def test_offsets_count_only_once_their_transaction_has_committed(broker, topic, producer):
    who, partition = Identity(topic), (topic, 0)
    with broker.connect() as connection:

        def offset(version):
            found = groups_offsets.fetch(connection, who, [partition], version=version)
            return found.partitions[partition].offset, found.partitions[partition].error

        for before, value, commits, after in (-1, 5, True, 5), (5, 9, False, 5):
            assert producer.v2 or producer.add_offsets(who.group) == Error.NONE
            assert producer.commit(who, partition, value) == Error.NONE
            assert offset(6) == (before, Error.NONE)
            assert offset(7) == offset(9) == (-1, Error.UNSTABLE_OFFSET_COMMIT)
            assert (
                producer.commit(who._replace(member="nobody", generation=1), partition, 7)
                == Error.UNKNOWN_MEMBER_ID
            )
            assert producer.commit(who, (topic, 2), 7) == Error.UNKNOWN_TOPIC_OR_PARTITION
            producer.end(commits=commits)
            assert offset(9) == (after, Error.NONE)


def test_a_transaction_that_takes_too_long_is_aborted(broker, topic):
    with Transactor(broker, v2=False) as old, Transactor(broker, v2=True) as new:
        for producer in old, new:
            producer.init(timeout_ms=2000)
            producer.send((topic, 0))
        wait_for(
            "the timeouts", lambda: {it.describe().state for it in (old, new)} == {"CompleteAbort"}
        )
        assert [it.write((topic, 0)) for it in (old, new)] == [Error.INVALID_PRODUCER_EPOCH] * 2
        assert [it.end(commits=True) for it in (old, new)] == [
            Error.PRODUCER_FENCED,
            Error.INVALID_TXN_STATE,
        ]
        assert (old.init(resumes=True), new.end(commits=False)) == (Error.NONE, Error.NONE)
        for producer in old, new:
            producer.send((topic, 0), b"again")
            producer.end(commits=True)
    assert read_with_kcat(broker, topic) == ["again"] * 2


def play(broker, seed):
    """Random requests of three producers, sound or not. Gives what the broker says and stores."""
    rng, name, said = random.Random(seed), f"played{seed}", []
    broker.create_topic(partitions=2, name=name)
    with ExitStack() as stack:
        producers = [
            stack.enter_context(Transactor(broker, v2=it > 0, name=f"{name}-{it}"))
            for it in range(3)
        ]
        for producer in producers:
            producer.init()
        for _ in range(150):
            producer, partition = rng.choice(producers), (name, rng.randrange(2))
            step = rng.choice(
                ["write"] * 6 + ["add"] * 2 + ["commit", "abort"] * 2 + ["init", "resume"]
            )
            answer = {
                "write": lambda it, partition: it.write(partition),
                "add": lambda it, partition: it.add(partition),
                "commit": lambda it, _: it.end(commits=True),
                "abort": lambda it, _: it.end(commits=False),
                "init": lambda it, _: it.init(),
                "resume": lambda it, _: it.init(resumes=True),
            }[step](producer, partition)
            said.append((producer.name, step, answer, producer.describe(), ends(broker, name)))
        numbers = {producer.id: number for number, producer in enumerate(producers)}

    def aborted():
        index = b"".join(
            it.read_bytes() for it in segment_files(broker.partition_dir(name), ".txnindex")
        )
        return [(it[0], numbers[it[1]], *it[2:]) for it in struct.iter_unpack(">hqqqq", index)]

    with broker.connect() as connection:
        stable = api.fetch_committed(connection, name, 0)
    batches = [(it.base_offset, it.size, it.records) for it in decode_batches(stable.batches)]
    return said, batches, aborted


@pytest.mark.parametrize("seed", range(3))
def test_random_requests_get_the_same_answers_and_leave_the_same_markers(kafka, sapwood, seed):
    (their_answers, their_batches, theirs), (our_answers, our_batches, ours) = (
        play(it, seed) for it in (kafka, sapwood)
    )
    for our_answer, their_answer in zip(our_answers, their_answers, strict=True):
        assert our_answer == their_answer
    assert our_batches == their_batches
    assert theirs()
    wait_for("the same .txnindex", lambda: ours() == theirs())
