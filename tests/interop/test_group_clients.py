"""Each client reads through a group while its members, and the broker, come and go."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness.clients import CLIENTS, CONFLUENT_KAFKA, JAVA
from harness.live_group import CLASSIC, CONSUMER, LiveGroup

pytestmark = pytest.mark.timeout(600)

# With --quick, so that a killed member is not waited for as long. The full run changes nothing.
HURRIED_CLASSIC = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}
HURRIED_BROKER = {
    "group.consumer.session.timeout.ms": 10_000,
    "group.consumer.min.session.timeout.ms": 10_000,
    "group.consumer.heartbeat.interval.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 1000,
}


class Crowd:
    """A group for each client and protocol. They take each step together, to share the waits."""

    def __init__(self, groups: dict[str, LiveGroup]) -> None:
        self._groups = groups
        self.failures: dict[str, BaseException] = {}

    def each(self, step: Callable[[LiveGroup], None]) -> None:
        """A group that fails sits out the later steps."""
        with ThreadPoolExecutor(len(self._groups)) as pool:
            steps = {
                name: pool.submit(step, group)
                for name, group in self._groups.items()
                if name not in self.failures
            }
        for name, done in steps.items():
            if failure := done.exception():
                failure.add_note(f"with {name}, in {step.__name__}")
                self.failures[name] = failure

    def check(self) -> None:
        if self.failures:
            raise BaseExceptionGroup(", ".join(self.failures), list(self.failures.values()))


@pytest.fixture
def private(sapwood_type, tmp_path, pytestconfig):
    with sapwood_type(tmp_path, HURRIED_BROKER if pytestconfig.getoption("quick") else {}) as it:
        yield it


@pytest.fixture
def crowd(private, pytestconfig):
    classic = HURRIED_CLASSIC if pytestconfig.getoption("quick") else CLASSIC
    groups = {it.name: LiveGroup(private, it, classic) for it in CLIENTS if it.joins_groups}
    for client in JAVA, CONFLUENT_KAFKA:
        groups[f"{client.name} (KIP-848)"] = LiveGroup(private, client, CONSUMER)
    with ExitStack() as stack:
        yield Crowd({name: stack.enter_context(group) for name, group in groups.items()})


def hand_over(group):
    """Leaves two members, who took over from one that had read from every partition."""
    group.add_topic()
    first = group.join()
    group.settle()
    group.join()
    group.settle()
    group.leave(first)
    assert len(group.describe().member_ids) == 1, "the broker did not see the member leave"
    group.settle()
    group.join()
    group.settle()
    assert group.repeated() == set()


def kill_a_member(group):
    group.kill(group.members[0])


def take_over(group):
    group.settle()
    assert len(group.describe().member_ids) == 1
    # Only what was not yet committed may come again.
    assert group.repeated().isdisjoint(group.everyone[0].values)
    group.leave(group.members[0])


def test_no_record_is_missed_when_members_join_leave_and_die(crowd):
    crowd.each(hand_over)
    crowd.each(kill_a_member)
    crowd.each(take_over)
    crowd.check()


@pytest.mark.quick
def test_no_record_is_missed_when_the_broker_dies_too(private, crowd):
    """The dead member's commits, and its session, must come back from the broker's log."""
    crowd.each(hand_over)
    crowd.each(kill_a_member)
    private.kill()
    private.start()
    crowd.each(take_over)
    crowd.check()
