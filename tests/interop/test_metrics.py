"""A partition's series agree with its files."""

import pytest

from harness.clients import CONFLUENT_KAFKA
from harness.records import Record
from harness.segments import settled_batches


@pytest.mark.quick
@pytest.mark.sapwood_only
def test_a_real_clients_traffic_is_counted_as_stored(sapwood):
    topic = sapwood.create_topic()
    records = [Record(None, b"record %d" % n * 20) for n in range(500)]
    CONFLUENT_KAFKA.produce(sapwood, topic, records, "zstd")
    CONFLUENT_KAFKA.consume(sapwood, topic, count=len(records))
    (batches,) = settled_batches(sapwood, topic, records=len(records))
    size = sum(batch.size for batch in batches)

    expected = {
        "ingress_bytes_total": size,
        "ingress_records_total": len(records),
        "egress_bytes_total": size,
        "egress_records_total": len(records),
        "size_bytes": size,
        "segments": 1,
    }
    metrics = sapwood.metrics()
    assert expected == {
        name: metrics.value(f"sapwood_partition_{name}", topic=topic, partition=0)
        for name in expected
    }
