"""The same group on Kafka and on sapwood, for comparing what a tool says of each."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from harness import api
from harness.batches import YESTERDAY, encode_batch
from harness.broker import Broker
from harness.errors import Error
from harness.groups_consumer import encode_assignment
from harness.groups_members import Consumer, Group, Member, classic_consumer, partitions, settle
from harness.records import Record
from harness.tools import transcript
from harness.wire import HOST

T = TypeVar("T")

TREES = [b"ash", b"birch", b"cedar"]
TIMES = [YESTERDAY, YESTERDAY + 10_000, YESTERDAY + 20_000]
NO_UUID = "?" * 36
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def without_uuids(text: str) -> str:
    """A classic member's id ends in a random one. The width is kept, for the sake of tables."""
    return _UUID.sub(NO_UUID, text)


class Twins:
    """Runs inside a `with` block. The topic has `TREES` in partition 0, and nothing in 1."""

    def __init__(self, kafka: Broker, sapwood: Broker) -> None:
        theirs = Group(kafka)
        self.groups = theirs, Group(sapwood, theirs.name)
        self.name = theirs.name
        self.topic = f"{self.name}.trees"
        batch = encode_batch([Record(None, tree) for tree in TREES], TIMES)
        for group in self.groups:
            group.broker.create_topic(name=self.topic, partitions=2)
            assert api.produce(group.connection, self.topic, batch).error == Error.NONE

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for group in self.groups:
            group.__exit__()

    def same(self, probe: Callable[[Group], T]) -> T:
        with ThreadPoolExecutor() as pool:
            theirs, ours = pool.map(probe, self.groups)
        assert ours == theirs
        return ours

    def printed(self, tool: str, arguments: str) -> str:
        """Stdout and stderr, but for the port and the members' random ids."""

        def output(group: Group) -> str:
            text = transcript(tool, group.broker.bootstrap, arguments)
            return without_uuids(text).replace(group.broker.bootstrap, f"{HOST}:?????")

        return self.same(output)

    def offsets(self) -> dict[int, int]:
        return {index: offset for (_, index), offset in self.same(Group.offsets).items()}

    def commit(self, offset: int) -> None:
        for group in self.groups:
            assert group.commit(group.outsider, (self.topic, 0), offset) == Error.NONE

    def add_member(self, protocol: str) -> list[Member | Consumer]:
        """On each broker it has both partitions, and has committed offset 1 in the first."""
        join = {"classic": self._classic_member, "consumer": self._consumer_member}[protocol]
        members = [join(group) for group in self.groups]
        for member in members:
            assert member.group.commit(member.who, (self.topic, 0), 1) == Error.NONE
        return members

    def _classic_member(self, group: Group) -> Member | Consumer:
        member = classic_consumer(group, self.topic)
        member.join()
        member.sync({member.id: encode_assignment(sorted(partitions(self.topic, 2)))})
        return member

    def _consumer_member(self, group: Group) -> Member | Consumer:
        member = Consumer(group, [self.topic], instance="static", rack="rack")
        member.who = member.who._replace(member="member")
        settle(partitions(self.topic, 2), member.join())
        return member
