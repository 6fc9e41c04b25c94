"""`kill -9` under an idempotent producer loses, repeats and reorders nothing."""

import random
import time

import pytest

from harness import api
from harness.batches import decode_batches
from harness.errors import Error
from harness.process import wait_for
from harness.sapwood import Sapwood
from harness.segments import read_batches, segment_files
from harness.steady_producer import SteadyProducer, value_of

PARTITIONS = 5
LARGE_BATCH_BYTES = 128 << 10


def kill_and_restart(broker, producer, rng):
    before = producer.acknowledged()
    wait_for("acknowledgements", lambda: producer.acknowledged() > before + 1000)
    time.sleep(rng.uniform(0, 0.3))
    broker.kill()
    if isinstance(broker, Sapwood):
        broker.shards = rng.choice([count for count in (1, 2, 3) if count != broker.shards])
    if rng.random() < 0.3:
        # Recovery has to survive a kill too.
        broker.spawn()
        time.sleep(rng.uniform(0, 0.1))
        broker.kill()
    broker.start()


def fetch_all(broker, topic, partition):
    batches, offset = [], 0
    with broker.connect() as connection:
        while offset < api.list_offset(connection, topic, api.LATEST, partition=partition).offset:
            fetched = api.fetch(connection, topic, offset, partition=partition)
            assert fetched.error == Error.NONE
            assert fetched.batches, f"nothing at offset {offset}, which is below the end"
            batches += decode_batches(fetched.batches, cut_tail=True)
            offset = batches[-1].base_offset + len(batches[-1].records)
    return batches


@pytest.mark.quick
def test_every_record_is_stored_once_at_its_acknowledged_offset(
    sapwood_type, tmp_path, pytestconfig
):
    # Kafka takes seconds to come back from each kill.
    rounds = 3 if pytestconfig.getoption("quick") or pytestconfig.getoption("stand_in") else 50
    seed = random.randrange(2**32)
    print(f"seed {seed}")
    rng = random.Random(seed)

    with sapwood_type(tmp_path) as broker:
        configs = {"segment.bytes": max(512 << 10, broker.MIN_SEGMENT_BYTES)}
        topic = broker.create_topic(configs, partitions=PARTITIONS)
        with SteadyProducer(broker.bootstrap, topic, PARTITIONS, seed) as producer:
            for _ in range(rounds):
                kill_and_restart(broker, producer, rng)
        assert producer.errors == []
        served = [fetch_all(broker, topic, partition) for partition in range(PARTITIONS)]
        broker.stop()

    for partition, (sent, batches) in enumerate(zip(producer.sent, served, strict=True)):
        found = [
            (batch.base_offset + delta, int(record.key), record.value == value_of(int(record.key)))
            for batch in batches
            for delta, record in enumerate(batch.records)
        ]
        assert found == [(offset, number, True) for offset, number in enumerate(sent)]
        assert [producer.offsets[number] for number in sent] == list(range(len(sent)))

        directory = broker.partition_dir(topic, partition)
        files_hold_what_was_served = read_batches(directory) == batches
        assert files_hold_what_was_served, directory
        assert len(segment_files(directory, ".log")) > 1, "no segment rolled"
        assert {batch.size > LARGE_BATCH_BYTES for batch in batches} == {False, True}
