"""Traffic that gives every panel something to show."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

from harness import api
from harness.batches import encode_batch
from harness.broker import Broker
from harness.clients import CONFLUENT_KAFKA
from harness.errors import Error
from harness.feed import Feed
from harness.groups_admin import find_coordinator
from harness.groups_classic import Identity
from harness.groups_offsets import Committed, commit
from harness.members import Member, Settings
from harness.records import Record
from harness.wire import Connection

PARTITIONS = 3
BACKLOG = 20_000
STUCK_AT = 1000
SLOW_RECORDS_A_SECOND = 100
_ROUND_SECONDS = 0.25
_READERS: dict[str, Settings] = {
    "live": {"auto.commit.interval.ms": 200},
    "silent": {"enable.auto.commit": "false"},
}


@contextmanager
def load(broker: Broker) -> Iterator[None]:
    """`live` follows the topic `orders`, and so does `silent`, which never commits.

    On `backlog`, `stuck` stands still and `slow` creeps.
    """
    broker.create_topic(name="orders", partitions=PARTITIONS)
    broker.create_topic(name="backlog")
    with broker.connect() as connection:
        batch = encode_batch([Record(None, b"waiting")] * BACKLOG)
        assert api.produce(connection, "backlog", batch).error == Error.NONE
        assert find_coordinator(connection, "stuck")[0] == Error.NONE
        _commit(connection, "stuck", STUCK_AT)

    with ExitStack() as stack:
        stack.callback(Feed(broker, "orders", PARTITIONS).stop)
        members = []
        for group, settings in _READERS.items():
            command = [*CONFLUENT_KAFKA.program, "group", broker.bootstrap, "orders", group]
            members.append(Member(command, settings, broker.home / f"{group}.txt"))
            stack.callback(members[-1].kill)
        stopping = Event()
        rounds = stack.enter_context(ThreadPoolExecutor(1)).submit(_rounds, broker, stopping)
        stack.callback(rounds.result)
        stack.callback(stopping.set)
        yield
        for member in members:
            member.check_running()


def _rounds(broker: Broker, stopping: Event) -> None:
    """Each has a commit, a failure, and an error that is routine."""
    batch = encode_batch([Record(None, b"astray")])
    with broker.connect() as connection:
        began = time.monotonic()
        while True:
            # By the clock, so that the planner finds a steady rate however late a round is.
            _commit(connection, "slow", int((time.monotonic() - began) * SLOW_RECORDS_A_SECOND))
            astray = api.produce(connection, "orders", batch, partition=PARTITIONS)
            assert astray.error == Error.UNKNOWN_TOPIC_OR_PARTITION
            assert api.create_topic(connection, "orders") == Error.TOPIC_ALREADY_EXISTS
            if stopping.wait(_ROUND_SECONDS):
                return


def _commit(connection: Connection, group: str, offset: int) -> None:
    errors = commit(connection, Identity(group), {("backlog", 0): Committed(offset)})
    assert errors == {("backlog", 0): Error.NONE}
