"""ListOffsets finds the largest timestamp among the records that have not been deleted."""

import pytest

from harness import admin, api
from harness.batches import YESTERDAY, encode_batch
from harness.errors import Error
from harness.records import Record

pytestmark = [pytest.mark.quick, pytest.mark.sapwood_only]

MAX_TIMESTAMP = -3


def test_the_largest_that_is_left_is_found(sapwood):
    topic = sapwood.create_topic()
    with sapwood.connect() as connection:
        for delays in ([90], [80, 10, 70], [20]):
            records, times = [Record(None, b"x")] * len(delays), [YESTERDAY + it for it in delays]
            assert api.produce(connection, topic, encode_batch(records, times)).error == Error.NONE
        for start, (delay, offset) in enumerate([(90, 0), (80, 1), (70, 3), (70, 3), (20, 4)]):
            assert admin.delete_records(connection, topic, start) == (Error.NONE, start)
            found = api.list_offset(connection, topic, MAX_TIMESTAMP)
            assert (found.timestamp, found.offset) == (YESTERDAY + delay, offset)
